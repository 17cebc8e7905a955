"""Asterix: collect gold and dodge enemies."""

import numpy as np

from hpo_cli.envs.minatar.board import (
    LANE_COUNT,
    LAST_INDEX,
    clamp,
    get_column_delta,
    get_entry_column,
    get_row_delta,
    is_on_board,
    make_record_dtype,
    sample_direction,
    set_channel,
)
from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_integer, sample_uniform

PLAYER, ENEMY, TRAIL, GOLD = range(4)
RAMP_STEPS = 102

LANE = make_record_dtype(occupied=bool, gold=bool, column=np.int8, direction=np.int8)
STATE = make_record_dtype(
    terminated=bool,
    row=int,
    column=int,
    lanes=(LANE, LANE_COUNT),
    spawn_interval=int,
    spawn_countdown=int,
    move_interval=int,
    move_countdown=int,
    steps=int,
)


@subroutine
def reset(game: np.record) -> None:
    game.row = game.column = 5
    game.spawn_interval = game.spawn_countdown = 10
    game.move_interval = game.move_countdown = 5


@subroutine
def step(game: np.record, action: int, ramping: bool, rng_states: np.ndarray, env: int) -> int:
    if game.spawn_countdown == 0:
        game.spawn_countdown = game.spawn_interval
        _spawn_entities(game, rng_states, env)

    game.column = clamp(game.column + get_column_delta(action), 0, LAST_INDEX)
    game.row = clamp(game.row + get_row_delta(action), 1, LANE_COUNT)
    reward = _handle_collision(game)

    if game.move_countdown == 0:
        game.move_countdown = game.move_interval
        for index in range(LANE_COUNT):
            lane = game.lanes[index]
            if lane.occupied:
                lane.column += lane.direction
                lane.occupied = is_on_board(lane.column)
        reward += _handle_collision(game)

    game.spawn_countdown -= 1
    game.move_countdown -= 1
    game.steps += 1
    if ramping and game.steps % RAMP_STEPS == 0:
        game.spawn_interval = max(game.spawn_interval - 1, 1)
        if game.steps % (2 * RAMP_STEPS) == 0:
            game.move_interval = max(game.move_interval - 1, 1)
    return reward


@inline
def _spawn_entities(game: np.record, rng_states: np.ndarray, env: int) -> None:
    direction = sample_direction(rng_states, env)
    is_gold = sample_uniform(rng_states, env) < 1 / 3
    free_count = 0
    for index in range(LANE_COUNT):
        free_count += not game.lanes[index].occupied
    if free_count == 0:
        return
    skip_count = sample_integer(rng_states, env, free_count)
    for index in range(LANE_COUNT):
        lane = game.lanes[index]
        if not lane.occupied:
            if skip_count == 0:
                lane.occupied, lane.gold, lane.column, lane.direction = (
                    True,
                    is_gold,
                    get_entry_column(direction),
                    direction,
                )
            skip_count -= 1


@inline
def _handle_collision(game: np.record) -> int:
    lane = game.lanes[game.row - 1]
    if lane.occupied and lane.column == game.column:
        if lane.gold:
            lane.occupied = False
            return 1
        game.terminated = True
    return 0


@subroutine
def render(game: np.record, frame: np.ndarray) -> None:
    set_channel(frame, game.row, game.column, PLAYER)
    for index in range(LANE_COUNT):
        lane = game.lanes[index]
        if lane.occupied:
            set_channel(frame, index + 1, lane.column, GOLD if lane.gold else ENEMY)
            set_channel(frame, index + 1, lane.column - lane.direction, TRAIL)
