"""Helpers shared by the games. Each game's module defines:

- `STATE`, the record dtype of the game's state;
- `reset(game, ...)`, which initializes a zeroed record for a new episode;
- `step(game, action, ...)`, which returns the reward and sets `game.terminated`;
- `render(game, frame)`, which sets the channel bits of a zeroed `uint16[100]` frame.

A direction is +1 for right or down, and -1 for left or up.
"""

import numpy as np
from numpy.typing import DTypeLike

from hpo_cli.envs.minatar import specs
from hpo_cli.jit.decorators import inline
from hpo_cli.jit.random_streams import sample_uniform

SIZE = specs.SIZE
LAST_INDEX = SIZE - 1  # the bottom row and the right column
LANE_COUNT = 8  # rows 1 to 8


def make_record_dtype(**fields: DTypeLike) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


@inline
def get_column_delta(action: int) -> int:
    return (action == specs.RIGHT) - (action == specs.LEFT)


@inline
def get_row_delta(action: int) -> int:
    return (action == specs.DOWN) - (action == specs.UP)


@inline
def clamp(value: int, low: int, high: int) -> int:
    return low if value < low else high if value > high else value


@inline
def decrement_to_zero(count: int) -> int:
    return count - (count > 0)


@inline
def is_on_board(column: int) -> bool:
    return 0 <= column < SIZE


@inline
def sample_direction(rng_states: np.ndarray, env: int) -> int:
    return 1 if sample_uniform(rng_states, env) < 1 / 2 else -1


@inline
def get_entry_column(direction: int) -> int:
    """Return the column at which an entity that moves in `direction` enters the board."""
    return 0 if direction > 0 else LAST_INDEX


@inline
def set_channel(frame: np.ndarray, row: int, column: int, channel: int) -> None:
    """Set the `channel` bit of a cell, unless `column` is off the board."""
    if is_on_board(column):
        frame[row * SIZE + column] |= 1 << channel
