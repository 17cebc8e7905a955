"""Operations on float32 matrices that are too small to amortize the overhead of a BLAS call.

Products process tiles of four rows, with the accumulators in registers. Widths are multiples of `LANES`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.kernels.simd import (
    LANES,
    REGISTER_LANES,
    TILE_LANES,
    TILE_REGISTERS,
    load,
    load_scalar,
    load_stacked,
    reduce_registers,
    select_positive,
    store,
    zeros,
)

ROW_LANES = 2 * TILE_LANES
LONG_ROW_LANES = 8 * REGISTER_LANES  # eight independent accumulators hide the latency of a multiply-add


def strip_mine(lanes: int) -> Callable[[Callable[[int], Callable[..., None]]], Callable[..., None]]:
    """Return a decorator that splits a loop over columns into strips of `lanes`, then of `LANES`.

    The decorated function takes a constant strip width and returns a function of `(column, *arguments)`. The
    result is a compiled function of `(width, *arguments)`.
    """

    def decorate(make_strip_function: Callable[[int], Callable[..., None]]) -> Callable[..., None]:
        wide, narrow = inline(make_strip_function(lanes)), inline(make_strip_function(LANES))

        @inline
        def process_columns(width: int, *arguments: Any) -> None:
            wide_end = width - width % lanes
            for column in range(0, wide_end, lanes):
                wide(column, *arguments)
            for column in range(wide_end, width, LANES):
                narrow(column, *arguments)

        return process_columns

    return decorate


@inline
def _get_tile_rows(first_row: int, row_count: int) -> tuple[int, int, int, int]:
    """Return the four row indices of a tile. A partial tile repeats its last row, which avoids padding."""
    return (
        first_row,
        min(first_row + 1, row_count - 1),
        min(first_row + 2, row_count - 1),
        min(first_row + 3, row_count - 1),
    )


@strip_mine(TILE_LANES)
def _multiply_strips(lanes: int) -> Callable[..., None]:
    def process_strip(column: int, out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        for row in range(0, len(left), 4):
            a, b, c, d = _get_tile_rows(row, len(left))
            sum_a = sum_b = sum_c = sum_d = zeros(lanes)
            for k in range(len(right)):
                right_vector = load(right, k, column, lanes)
                sum_a += load_scalar(left, a, k) * right_vector
                sum_b += load_scalar(left, b, k) * right_vector
                sum_c += load_scalar(left, c, k) * right_vector
                sum_d += load_scalar(left, d, k) * right_vector
            store(out, a, column, sum_a)
            store(out, b, column, sum_b)
            store(out, c, column, sum_c)
            store(out, d, column, sum_d)

    return process_strip


@subroutine
def matmul(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Compute `out[:len(left)] = left @ right`. `left` may be a transposed view."""
    _multiply_strips(right.shape[1], out, left, right)


@subroutine
def matmul_transposed(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Compute `out[:len(left)] = left @ right.T`. `len(right)` is a multiple of `TILE_REGISTERS`."""
    for row in range(0, len(left), 4):
        a, b, c, d = _get_tile_rows(row, len(left))
        for column in range(0, len(right), TILE_REGISTERS):
            sum_a = sum_b = sum_c = sum_d = zeros(TILE_LANES)
            for k in range(0, right.shape[1], REGISTER_LANES):
                right_vector = load_stacked(right, column, k, 1)
                sum_a += load_stacked(left, a, k, 0) * right_vector
                sum_b += load_stacked(left, b, k, 0) * right_vector
                sum_c += load_stacked(left, c, k, 0) * right_vector
                sum_d += load_stacked(left, d, k, 0) * right_vector
            row_sums = reduce_registers(sum_a, sum_b, sum_c, sum_d)
            store(out, a, column, row_sums[0])
            store(out, b, column, row_sums[1])
            store(out, c, column, row_sums[2])
            store(out, d, column, row_sums[3])


@subroutine
def transpose_matrix(out: np.ndarray, matrix: np.ndarray) -> None:
    """Compute `out = matrix.T`, writing one cache line of `out` at a time."""
    for first_row in range(0, len(matrix), LANES):
        for column in range(matrix.shape[1]):
            for row in range(first_row, first_row + LANES):
                out[column, np.uint64(row)] = load_scalar(matrix, row, column)


@subroutine
def add_to_rows(out: np.ndarray, bias: np.ndarray) -> None:
    """Compute `out += bias[0]`."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(out, row, column, LANES) + load(bias, 0, column, LANES))


@subroutine
def sum_rows(out: np.ndarray, matrix: np.ndarray) -> None:
    """Compute `out[0] = matrix.sum(0)`."""
    for column in range(0, matrix.shape[1], LANES):
        sums = zeros(LANES)
        for row in range(len(matrix)):
            sums += load(matrix, row, column, LANES)
        store(out, 0, column, sums)


@subroutine
def apply_relu_mask(out: np.ndarray, gate: np.ndarray) -> None:
    """Compute `out *= gate > 0`."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            masked = select_positive(load(gate, row, column, LANES), load(out, row, column, LANES))
            store(out, row, column, masked)
