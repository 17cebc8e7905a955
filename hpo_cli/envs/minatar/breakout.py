"""Breakout: bounce a ball into a wall of bricks."""

import numpy as np

from hpo_cli.envs.minatar.board import (
    LAST_INDEX,
    SIZE,
    clamp,
    get_column_delta,
    get_entry_column,
    is_on_board,
    make_record_dtype,
    set_channel,
)
from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_integer

PADDLE, BALL, TRAIL, BRICK = range(4)
WALL_START, WALL_END = 1 * SIZE, 4 * SIZE  # the cells of rows 1 to 3

STATE = make_record_dtype(
    terminated=bool,
    paddle=int,
    row=int,
    column=int,
    row_direction=int,
    column_direction=int,
    trail_row=int,
    trail_column=int,
    was_at_brick=bool,
    bricks=(np.int8, SIZE * SIZE),
    brick_count=int,
)


@subroutine
def reset(game: np.record, rng_states: np.ndarray, env: int) -> None:
    game.paddle = 4
    game.row_direction = 1
    game.column_direction = 1 if sample_integer(rng_states, env, 2) == 0 else -1
    game.row = game.trail_row = 3
    game.column = game.trail_column = get_entry_column(game.column_direction)
    _build_wall(game)


@subroutine
def step(game: np.record, action: int) -> int:
    game.paddle = clamp(game.paddle + get_column_delta(action), 0, LAST_INDEX)
    game.trail_row, game.trail_column = game.row, game.column
    if is_on_board(game.column + game.column_direction):
        game.column += game.column_direction
    else:
        game.column_direction = -game.column_direction

    next_row = game.row + game.row_direction
    at_brick = next_row >= 0 and game.bricks[next_row * SIZE + game.column] == 1
    breaks_brick = at_brick and not game.was_at_brick
    game.was_at_brick = at_brick
    if breaks_brick:
        game.bricks[next_row * SIZE + game.column] = 0
        game.brick_count -= 1
    if next_row == LAST_INDEX and game.brick_count == 0:
        _build_wall(game)

    if breaks_brick or next_row < 0 or (next_row == LAST_INDEX and game.paddle == game.trail_column):
        game.row_direction = -game.row_direction
    elif next_row == LAST_INDEX and game.paddle == game.column:
        game.row_direction = -game.row_direction
        game.column_direction = -game.column_direction
    else:
        game.row = next_row
        game.terminated = next_row == LAST_INDEX
    return 1 if breaks_brick else 0


@inline
def _build_wall(game: np.record) -> None:
    for cell in range(WALL_START, WALL_END):
        game.bricks[cell] = 1
    game.brick_count = WALL_END - WALL_START


@subroutine
def render(game: np.record, frame: np.ndarray) -> None:
    for cell in range(WALL_START, WALL_END):
        frame[cell] = game.bricks[cell] << BRICK
    set_channel(frame, LAST_INDEX, game.paddle, PADDLE)
    set_channel(frame, game.row, game.column, BALL)
    set_channel(frame, game.trail_row, game.trail_column, TRAIL)
