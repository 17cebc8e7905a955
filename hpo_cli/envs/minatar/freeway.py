"""Freeway: move a chicken across eight lanes of traffic."""

import numpy as np

from hpo_cli.envs.minatar.board import (
    LANE_COUNT,
    LAST_INDEX,
    SIZE,
    decrement_to_zero,
    get_row_delta,
    make_record_dtype,
    set_channel,
)
from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_integer, sample_uniform

CHICKEN, CAR = range(2)  # followed by one trail channel per delay
CHICKEN_COLUMN = 4
MOVE_COOLDOWN = 3
MAX_DELAY = 5
EPISODE_STEPS = 2501

LANE = make_record_dtype(column=np.int8, direction=np.int8, delay=np.int8, move_countdown=np.int8)
STATE = make_record_dtype(terminated=bool, row=int, move_cooldown=int, cars=(LANE, LANE_COUNT), steps=int)


@subroutine
def reset(game: np.record, rng_states: np.ndarray, env: int) -> None:
    game.row = LAST_INDEX
    game.move_cooldown = MOVE_COOLDOWN
    _randomize_cars(game, rng_states, env)


@subroutine
def step(game: np.record, action: int, rng_states: np.ndarray, env: int) -> int:
    if game.move_cooldown == 0 and get_row_delta(action) != 0:
        game.row = min(game.row + get_row_delta(action), LAST_INDEX)
        game.move_cooldown = MOVE_COOLDOWN

    crossed = game.row == 0
    if crossed:
        game.row = LAST_INDEX
        _randomize_cars(game, rng_states, env)

    _handle_collision(game)
    for index in range(LANE_COUNT):
        car = game.cars[index]
        if car.move_countdown == 0:
            car.column = _wrap_column(car.column + car.direction)
            car.move_countdown = car.delay
        else:
            car.move_countdown -= 1
    _handle_collision(game)

    game.move_cooldown = decrement_to_zero(game.move_cooldown)
    game.steps += 1
    game.terminated = game.steps == EPISODE_STEPS
    return 1 if crossed else 0


@subroutine
def _randomize_cars(game: np.record, rng_states: np.ndarray, env: int) -> None:
    for index in range(LANE_COUNT):
        car = game.cars[index]
        car.delay = car.move_countdown = 1 + sample_integer(rng_states, env, MAX_DELAY)
    for index in range(LANE_COUNT):
        game.cars[index].direction = 1 if sample_uniform(rng_states, env) > 1 / 2 else -1


@inline
def _handle_collision(game: np.record) -> None:
    if game.row < LAST_INDEX and game.cars[game.row - 1].column == CHICKEN_COLUMN:
        game.row = LAST_INDEX


@inline
def _wrap_column(column: int) -> int:
    return LAST_INDEX if column < 0 else 0 if column == SIZE else column


@subroutine
def render(game: np.record, frame: np.ndarray) -> None:
    set_channel(frame, game.row, CHICKEN_COLUMN, CHICKEN)
    for index in range(LANE_COUNT):
        car = game.cars[index]
        set_channel(frame, index + 1, car.column, CAR)
        set_channel(frame, index + 1, _wrap_column(car.column - car.direction), CAR + car.delay)
