"""Space Invaders: shoot waves of aliens.

Aliens, shots and bombs are each stored as one bit mask per row, in which bit `c` is column `c`.
"""

import numpy as np

from hpo_cli.envs.minatar.board import (
    LAST_INDEX,
    SIZE,
    clamp,
    decrement_to_zero,
    get_column_delta,
    get_entry_column,
    make_record_dtype,
    set_channel,
)
from hpo_cli.envs.minatar.specs import FIRE
from hpo_cli.jit.decorators import inline, subroutine

CANNON, ALIEN, MOVING_LEFT, MOVING_RIGHT, SHOT, BOMB = range(6)
WAVE_ROWS, WAVE_COLUMNS = 4, 0b0011111100
WAVE_SIZE = WAVE_ROWS * WAVE_COLUMNS.bit_count()
FIRE_COOLDOWN = 5
BOMB_INTERVAL = 10
MIN_MOVE_INTERVAL = 6

ROWS = (np.int16, SIZE)
STATE = make_record_dtype(
    terminated=bool,
    cannon=int,
    fire_cooldown=int,
    aliens=ROWS,
    shots=ROWS,
    bombs=ROWS,
    alien_count=int,
    direction=int,
    move_interval=int,
    move_countdown=int,
    bomb_countdown=int,
)


@subroutine
def reset(game: np.record) -> None:
    game.cannon = 5
    game.direction = -1
    game.move_interval = game.move_countdown = 12
    game.bomb_countdown = BOMB_INTERVAL
    _spawn_wave(game)


@subroutine
def step(game: np.record, action: int, ramping: bool) -> int:
    game.cannon = clamp(game.cannon + get_column_delta(action), 0, LAST_INDEX)
    if action == FIRE and game.fire_cooldown == 0:
        game.shots[LAST_INDEX] |= 1 << game.cannon
        game.fire_cooldown = FIRE_COOLDOWN

    for row in range(LAST_INDEX):
        game.shots[row] = game.shots[row + 1]
    game.shots[LAST_INDEX] = 0
    _shift_down(game.bombs)
    game.terminated = _test_bit(game.bombs[LAST_INDEX] | game.aliens[LAST_INDEX], game.cannon)

    if game.move_countdown == 0:
        game.move_countdown = min(game.move_interval, game.alien_count)
        _move_aliens(game)
    if game.bomb_countdown == 0:
        game.bomb_countdown = BOMB_INTERVAL
        _release_bomb(game)

    reward = 0
    for row in range(SIZE):
        hit = game.shots[row] & game.aliens[row]
        game.shots[row] ^= hit
        game.aliens[row] ^= hit
        reward += hit != 0  # a row never holds two shots
    game.alien_count -= reward

    game.move_countdown -= 1
    game.bomb_countdown -= 1
    game.fire_cooldown = decrement_to_zero(game.fire_cooldown)
    if game.alien_count == 0:
        _spawn_wave(game)
        if ramping:
            game.move_interval = max(game.move_interval - 1, MIN_MOVE_INTERVAL)
    return reward


@inline
def _test_bit(row_bits: int, column: int) -> bool:
    return row_bits >> column & 1 != 0


@inline
def _shift_down(rows: np.ndarray) -> int:
    """Shift every row down by one, and return the previous bottom row."""
    bottom_row = rows[LAST_INDEX]
    for row in range(LAST_INDEX):
        rows[LAST_INDEX - row] = rows[LAST_INDEX - row - 1]
    rows[0] = 0
    return bottom_row


@inline
def _spawn_wave(game: np.record) -> None:
    for row in range(WAVE_ROWS):
        game.aliens[row] = WAVE_COLUMNS
    game.alien_count = WAVE_SIZE


@inline
def _move_aliens(game: np.record) -> None:
    at_edge = False
    for row in range(SIZE):
        at_edge |= _test_bit(game.aliens[row], get_entry_column(-game.direction))
    if at_edge:
        game.direction = -game.direction
        game.aliens[0] = landed = _shift_down(game.aliens)
        game.terminated |= landed != 0
    else:
        for row in range(SIZE):
            game.aliens[row] = game.aliens[row] << 1 if game.direction > 0 else game.aliens[row] >> 1
    game.terminated |= _test_bit(game.aliens[LAST_INDEX], game.cannon)


@inline
def _release_bomb(game: np.record) -> None:
    nearest_column, lowest_row, min_distance = 0, 0, SIZE
    for column in range(SIZE):
        distance = abs(column - game.cannon)
        if distance < min_distance:
            for row in range(SIZE):
                if _test_bit(game.aliens[row], column):
                    nearest_column, lowest_row, min_distance = column, row, distance
    game.bombs[lowest_row] |= 1 << nearest_column


@subroutine
def render(game: np.record, frame: np.ndarray) -> None:
    alien = 1 << ALIEN | 1 << (MOVING_RIGHT if game.direction > 0 else MOVING_LEFT)
    for row in range(SIZE):
        _render_row(frame, row, game.aliens[row], alien)
        _render_row(frame, row, game.shots[row], 1 << SHOT)
        _render_row(frame, row, game.bombs[row], 1 << BOMB)
    set_channel(frame, LAST_INDEX, game.cannon, CANNON)


@inline
def _render_row(frame: np.ndarray, row: int, row_bits: int, channels: int) -> None:
    if row_bits != 0:
        for column in range(SIZE):
            frame[row * SIZE + column] |= channels * _test_bit(row_bits, column)
