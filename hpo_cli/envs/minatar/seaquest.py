"""Seaquest: shoot fish and submarines, rescue divers, and surface for air."""

import numpy as np

from hpo_cli.envs.minatar.board import (
    LANE_COUNT,
    LAST_INDEX,
    clamp,
    decrement_to_zero,
    get_column_delta,
    get_entry_column,
    get_row_delta,
    is_on_board,
    make_record_dtype,
    sample_direction,
    set_channel,
)
from hpo_cli.envs.minatar.entity_list import (
    ENTITY_LIST,
    NONE,
    advance_entity,
    append_entity,
    find_entity,
    has_opposing_entity,
    remove_entity,
)
from hpo_cli.envs.minatar.specs import FIRE
from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_integer, sample_uniform

PLAYER_FRONT, PLAYER_BACK, TORPEDO, TRAIL, SHOT, FISH, SUBMARINE, OXYGEN_GAUGE, DIVER_GAUGE, DIVER = range(10)
MAX_OXYGEN, OXYGEN_UNIT = 200, 20
MAX_DIVERS = 6
DIVER_INTERVAL, DIVER_DELAY = 30, 5
MIN_ENEMY_DELAY = 2
FIRE_COOLDOWN = 5
ENEMY_FIRE_DELAY = 10

STATE = make_record_dtype(
    terminated=bool,
    submerged=bool,
    row=int,
    column=int,
    direction=int,
    oxygen=int,
    diver_count=int,
    fire_cooldown=int,
    surfacing_count=int,
    enemy_delay=int,
    enemy_interval=int,
    enemy_countdown=int,
    diver_countdown=int,
    torpedoes=ENTITY_LIST,
    divers=ENTITY_LIST,
    submarines=ENTITY_LIST,
    shots=ENTITY_LIST,
    fish=ENTITY_LIST,
)


@subroutine
def reset(game: np.record) -> None:
    game.column = 5
    game.direction = -1
    game.oxygen = MAX_OXYGEN
    game.enemy_delay = 5
    game.enemy_interval = game.enemy_countdown = 20
    game.diver_countdown = DIVER_INTERVAL


@subroutine
def step(game: np.record, action: int, ramping: bool, rng_states: np.ndarray, env: int) -> int:
    _spawn_entities(game, rng_states, env)
    _apply_action(game, action)
    reward = _move_torpedoes(game)
    _move_divers(game)
    reward += _move_enemies(game, game.submarines)
    _move_shots(game)
    reward += _move_enemies(game, game.fish)

    game.enemy_countdown -= 1
    game.diver_countdown -= 1
    game.fire_cooldown = decrement_to_zero(game.fire_cooldown)
    game.terminated |= game.oxygen <= 0
    if game.row > 0:
        game.oxygen -= 1
    elif game.submerged:
        reward += _handle_surfacing(game, ramping)
    game.submerged = game.row > 0
    return reward


@inline
def _spawn_entities(game: np.record, rng_states: np.ndarray, env: int) -> None:
    if game.enemy_countdown == 0:
        game.enemy_countdown = game.enemy_interval
        direction = sample_direction(rng_states, env)
        enemies, fire_countdown = (
            (game.submarines, ENEMY_FIRE_DELAY)
            if sample_uniform(rng_states, env) < 1 / 3
            else (game.fish, NONE)
        )
        row = 1 + sample_integer(rng_states, env, LANE_COUNT)
        if not (
            has_opposing_entity(game.submarines, row, direction)
            or has_opposing_entity(game.fish, row, direction)
        ):
            append_entity(
                enemies, row, get_entry_column(direction), direction, game.enemy_delay, fire_countdown
            )
    if game.diver_countdown == 0:
        game.diver_countdown = DIVER_INTERVAL
        direction = sample_direction(rng_states, env)
        append_entity(
            game.divers,
            1 + sample_integer(rng_states, env, LANE_COUNT),
            get_entry_column(direction),
            direction,
            DIVER_DELAY,
            NONE,
        )


@inline
def _apply_action(game: np.record, action: int) -> None:
    game.row = clamp(game.row + get_row_delta(action), 0, LANE_COUNT)
    if get_column_delta(action) != 0:
        game.direction = get_column_delta(action)
        game.column = clamp(game.column + game.direction, 0, LAST_INDEX)
    if action == FIRE and game.fire_cooldown == 0:
        append_entity(game.torpedoes, game.row, game.column, game.direction, 0, NONE)
        game.fire_cooldown = FIRE_COOLDOWN


@inline
def _overlaps_player(game: np.record, entity: np.record) -> bool:
    return entity.row == game.row and entity.column == game.column


@subroutine
def _destroy_target(targets: np.record, entity: np.record) -> bool:
    """Remove the oldest of `targets` in the cell of `entity`, and return True if there was one."""
    target = find_entity(targets, entity.row, entity.column)
    if target != NONE:
        remove_entity(targets, target)
    return target != NONE


@inline
def _move_torpedoes(game: np.record) -> int:
    reward = 0
    for index in range(game.torpedoes.count - 1, -1, -1):
        torpedo = game.torpedoes.items[index]
        torpedo.column += torpedo.direction
        hit = _destroy_target(game.fish, torpedo) or _destroy_target(game.submarines, torpedo)
        if hit or not is_on_board(torpedo.column):
            remove_entity(game.torpedoes, index)
        reward += hit
    return reward


@inline
def _move_divers(game: np.record) -> None:
    for index in range(game.divers.count - 1, -1, -1):
        diver = game.divers.items[index]
        has_capacity = game.diver_count < MAX_DIVERS
        if not (has_capacity and _overlaps_player(game, diver)):
            advance_entity(diver, DIVER_DELAY)
        rescued = has_capacity and _overlaps_player(game, diver)
        if rescued or not is_on_board(diver.column):
            remove_entity(game.divers, index)
        game.diver_count += rescued


@subroutine
def _move_enemies(game: np.record, enemies: np.record) -> int:
    reward = 0
    for index in range(enemies.count - 1, -1, -1):
        enemy = enemies.items[index]
        game.terminated |= _overlaps_player(game, enemy)
        moved = advance_entity(enemy, game.enemy_delay)
        game.terminated |= _overlaps_player(game, enemy)
        hit = moved and not _overlaps_player(game, enemy) and _destroy_target(game.torpedoes, enemy)
        if enemy.fire_countdown == 0:
            enemy.fire_countdown = ENEMY_FIRE_DELAY
            append_entity(game.shots, enemy.row, enemy.column, enemy.direction, 0, NONE)
        elif enemy.fire_countdown != NONE:
            enemy.fire_countdown -= 1
        if hit or not is_on_board(enemy.column):
            remove_entity(enemies, index)
        reward += hit
    return reward


@inline
def _move_shots(game: np.record) -> None:
    for index in range(game.shots.count - 1, -1, -1):
        shot = game.shots.items[index]
        game.terminated |= _overlaps_player(game, shot)
        shot.column += shot.direction
        game.terminated |= _overlaps_player(game, shot)
        if not is_on_board(shot.column):
            remove_entity(game.shots, index)


@inline
def _handle_surfacing(game: np.record, ramping: bool) -> int:
    if game.diver_count == 0:
        game.terminated = True
        return 0
    reward = 0
    if game.diver_count == MAX_DIVERS:
        reward = game.oxygen // OXYGEN_UNIT
        game.diver_count = 0
    game.oxygen = MAX_OXYGEN
    game.diver_count -= 1
    game.surfacing_count += 1
    if ramping:
        game.enemy_interval = max(game.enemy_interval - 1, 1)
        if game.surfacing_count % 2 == 0:
            game.enemy_delay = max(game.enemy_delay - 1, MIN_ENEMY_DELAY)
    return reward


@subroutine
def render(game: np.record, frame: np.ndarray) -> None:
    set_channel(frame, game.row, game.column, PLAYER_FRONT)
    set_channel(frame, game.row, game.column - game.direction, PLAYER_BACK)
    for column in range(game.oxygen // OXYGEN_UNIT):
        set_channel(frame, LAST_INDEX, column, OXYGEN_GAUGE)
    for column in range(LAST_INDEX - game.diver_count, LAST_INDEX):
        set_channel(frame, LAST_INDEX, column, DIVER_GAUGE)
    _render_entities(frame, game.torpedoes, TORPEDO, has_trail=False)
    _render_entities(frame, game.shots, SHOT, has_trail=False)
    _render_entities(frame, game.fish, FISH, has_trail=True)
    _render_entities(frame, game.submarines, SUBMARINE, has_trail=True)
    _render_entities(frame, game.divers, DIVER, has_trail=True)


@inline
def _render_entities(frame: np.ndarray, entities: np.record, channel: int, has_trail: bool) -> None:
    for index in range(entities.count):
        entity = entities.items[index]
        set_channel(frame, entity.row, entity.column, channel)
        if has_trail:
            set_channel(frame, entity.row, entity.column - entity.direction, TRAIL)
