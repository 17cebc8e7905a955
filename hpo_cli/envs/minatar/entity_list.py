"""Seaquest's fixed-capacity lists of entities that move along rows, in order of creation."""

import numpy as np

from hpo_cli.envs.minatar.board import make_record_dtype
from hpo_cli.jit.decorators import inline, subroutine

# At most one enemy spawns per step, and it leaves within 10 cells x 6 steps: at most 60 enemies. A shot
# lasts at most 10 steps, in which at most 70 submarines exist, each firing once in 11 steps. There are
# at most 3 divers and 3 torpedoes.
CAPACITY = 70
NONE = -1

ENTITY = make_record_dtype(
    row=np.int8, column=np.int8, direction=np.int8, move_countdown=np.int8, fire_countdown=np.int8
)
ENTITY_LIST = make_record_dtype(count=int, items=(ENTITY, CAPACITY))


@inline
def append_entity(
    entities: np.record, row: int, column: int, direction: int, move_countdown: int, fire_countdown: int
) -> None:
    entity = entities.items[entities.count]
    entity.row, entity.column, entity.direction = row, column, direction
    entity.move_countdown, entity.fire_countdown = move_countdown, fire_countdown
    entities.count += 1


@subroutine
def find_entity(entities: np.record, row: int, column: int) -> int:
    """Return the index of the oldest entity in the cell, or `NONE`."""
    for index in range(entities.count):
        if entities.items[index].row == row and entities.items[index].column == column:
            return index
    return NONE


@inline
def has_opposing_entity(entities: np.record, row: int, direction: int) -> bool:
    """Return True if an entity in `row` moves against `direction`."""
    for index in range(entities.count):
        if entities.items[index].row == row and entities.items[index].direction != direction:
            return True
    return False


@subroutine
def remove_entity(entities: np.record, index: int) -> None:
    entities.count -= 1
    for position in range(index, entities.count):
        entities.items[position] = entities.items[position + 1]


@inline
def advance_entity(entity: np.record, move_delay: int) -> bool:
    """Move `entity` if its countdown has expired, and return True if it moved."""
    if entity.move_countdown > 0:
        entity.move_countdown -= 1
        return False
    entity.move_countdown = move_delay
    entity.column += entity.direction
    return True
