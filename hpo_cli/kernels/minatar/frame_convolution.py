"""The 3x3 convolution and ReLU of a single frame and their gradient, iterating over the set bits.

This suits uncorrelated frames, as in a replay batch. `sparse_conv.py` is faster on consecutive frames.

`conv` has the layout of `patches.py`. `features` is `[row, position * filters + filter]`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import subroutine
from hpo_cli.kernels.minatar.patches import BIAS_ROW, CELL_BITS
from hpo_cli.kernels.simd import LANES, count_trailing_zeros, load, select_positive, store


class ReceptiveFields(NamedTuple):
    """For each input cell, the output positions whose receptive field contains it."""

    position_count: int
    counts: np.ndarray  # [cell]
    targets: np.ndarray  # [cell, index, 2] the position, and the row of `conv` for the cell's channel 0


def make_receptive_fields(padding: bool) -> ReceptiveFields:
    output_size = 8 + 2 * padding
    counts, targets = np.zeros(100, np.int64), np.zeros((100, 9, 2), np.int64)
    for position, offset in product(range(output_size**2), range(9)):
        row = position // output_size + offset // 3 - padding
        column = position % output_size + offset % 3 - padding
        if 0 <= row < 10 and 0 <= column < 10:
            cell = row * 10 + column
            targets[cell, counts[cell]] = position, offset * CELL_BITS
            counts[cell] += 1
    return ReceptiveFields(output_size**2, counts, targets)


@subroutine
def convolve_frame(
    frame: np.ndarray, fields: ReceptiveFields, conv: np.ndarray, features: np.ndarray, row: int
) -> None:
    """Compute `features[row]` from `frame`, which is `uint16[100]`."""
    filters = conv.shape[1]
    for first_filter in range(0, filters, LANES):
        for column in range(first_filter, fields.position_count * filters, filters):
            store(features, row, column, load(conv, BIAS_ROW, first_filter, LANES))
        for cell in range(len(frame)):
            bits = np.int64(frame[cell])
            while bits:
                channel = count_trailing_zeros(bits)
                bits &= bits - 1
                for index in range(fields.counts[cell]):
                    column = fields.targets[cell, index, 0] * filters + first_filter
                    weights = load(conv, fields.targets[cell, index, 1] + channel, first_filter, LANES)
                    store(features, row, column, load(features, row, column, LANES) + weights)
    for column in range(0, fields.position_count * filters, LANES):
        sums = load(features, row, column, LANES)
        store(features, row, column, select_positive(sums, sums))


@subroutine
def add_conv_gradient(
    frame: np.ndarray,
    fields: ReceptiveFields,
    gradient: np.ndarray,
    features: np.ndarray,
    d_out: np.ndarray,
    row: int,
) -> None:
    """Add the gradient of `conv` to `gradient`. Overwrites `d_out[row]`, the gradient of `features[row]`."""
    filters = gradient.shape[1]
    for first_filter in range(0, filters, LANES):
        bias = load(gradient, BIAS_ROW, first_filter, LANES)
        for column in range(first_filter, fields.position_count * filters, filters):
            dx = select_positive(load(features, row, column, LANES), load(d_out, row, column, LANES))
            store(d_out, row, column, dx)
            bias += dx
        store(gradient, BIAS_ROW, first_filter, bias)
        for cell in range(len(frame)):
            bits = np.int64(frame[cell])
            while bits:
                channel = count_trailing_zeros(bits)
                bits &= bits - 1
                for index in range(fields.counts[cell]):
                    tap = fields.targets[cell, index, 1] + channel
                    dx = load(d_out, row, fields.targets[cell, index, 0] * filters + first_filter, LANES)
                    store(gradient, tap, first_filter, load(gradient, tap, first_filter, LANES) + dx)
