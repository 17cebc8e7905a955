"""A convolution, a ReLU and a linear layer on a batch of frames, computed exactly by exploiting sparsity.

The linear layer's input at a position depends only on the patch at that position, so

    z[frame] = bias + sum over positions of relu(conv(patch)) @ weight[position]

Each distinct (position, patch) *pair* is computed once. Consecutive frames are similar, so the patches at a
position are run-length encoded. The forward pass adds the difference at the start of each *run* and takes a
prefix sum over frames; the backward pass is its transpose. Both skip the features that the ReLU sets to zero,
which are about half.

Layouts: `conv[row, filter]` as in `patches.py`, `weight[position * filters + filter, unit]`, `bias[1, unit]`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.kernels.matmul import LONG_ROW_LANES, strip_mine
from hpo_cli.kernels.minatar.patches import (
    BIAS_ROW,
    POSITIONS,
    WORD_BITS,
    ZERO_ROW,
    PatchHashTable,
    convolve_patch,
    make_active_masks,
)
from hpo_cli.kernels.simd import (
    LANES,
    aligned_zeros,
    count_trailing_zeros,
    load,
    load_scalar,
    prefetch,
    reduce_sum,
    select_positive,
    store,
    zeros,
)


class RunTable(NamedTuple):
    """The runs and pairs of one batch, with scratch buffers."""

    run_counts: np.ndarray  # [position]
    run_starts: np.ndarray  # [position, run] the first frame of each run, followed by the batch size
    run_pairs: np.ndarray  # [position, run] an index into the position's pairs
    pair_counts: np.ndarray  # [position]
    pair_patches: np.ndarray  # [position, pair]
    unique_count: np.ndarray  # [1]
    unique_patches: np.ndarray  # the distinct patches of the batch
    last_pair: np.ndarray  # [patch] scratch, -1 between batches
    features: np.ndarray  # [patch, filter]
    active: np.ndarray  # [patch, word] a bit for each filter
    feature_gradients: np.ndarray  # [patch, filter]
    partials: np.ndarray  # [pair, unit] for the current position and strip: its term of z, or its gradient
    filter_pairs: np.ndarray  # [word, filter] a bit for each of the position's pairs where it is active


def make_run_table(batch_size: int, n_patches: int, filters: int) -> RunTable:
    """Allocate a table for up to `batch_size` frames and `n_patches` distinct patches."""
    return RunTable(
        run_counts=np.zeros(POSITIONS, np.int64),
        run_starts=np.zeros((POSITIONS, batch_size + 1), np.uint32),
        run_pairs=np.zeros((POSITIONS, batch_size + 1), np.uint32),
        pair_counts=np.zeros(POSITIONS, np.int64),
        pair_patches=np.zeros((POSITIONS, batch_size + 1), np.uint32),
        unique_count=np.zeros(1, np.int64),
        unique_patches=np.zeros(batch_size * POSITIONS + 1, np.uint32),
        last_pair=np.full(n_patches, -1, np.int32),
        features=aligned_zeros(n_patches, filters),
        active=make_active_masks(n_patches, filters),
        feature_gradients=aligned_zeros(n_patches, filters),
        partials=aligned_zeros(batch_size, LONG_ROW_LANES),
        filter_pairs=np.zeros((batch_size // WORD_BITS + 1, filters), np.uint64),
    )


@subroutine
def encode_runs(table: RunTable, patches: np.ndarray, rows: np.ndarray) -> None:
    """Find the runs and pairs of the batch `patches[:, rows]`. Sorted `rows` give longer runs.

    The loops are branchless, to avoid mispredictions: they always write, and advance conditionally.
    """
    n_pairs = n_unique = 0
    for position in range(POSITIONS):
        starts, runs = table.run_starts[position], table.run_pairs[position]
        pairs = table.pair_patches[position]
        n_runs, previous = np.uint64(0), -1
        for index in range(len(rows)):
            patch = patches[position, np.uint64(rows[index])]
            starts[n_runs], runs[n_runs] = index, patch
            n_runs += np.uint64(patch != previous)
            previous = patch
        starts[n_runs] = len(rows)

        first_pair = n_pairs
        for run in range(n_runs):
            run_patch = runs[run]
            last_pair = table.last_pair[run_patch]
            is_new = last_pair < first_pair
            pair = n_pairs if is_new else last_pair
            table.last_pair[run_patch], runs[run] = pair, pair - first_pair
            pairs[np.uint64(n_pairs - first_pair)] = table.unique_patches[np.uint64(n_unique)] = run_patch
            n_pairs += is_new
            n_unique += last_pair < 0
        table.run_counts[position], table.pair_counts[position] = n_runs, n_pairs - first_pair
    table.unique_count[0] = n_unique
    for patch in table.unique_patches[:n_unique]:
        table.last_pair[patch] = -1


@subroutine
def _begin_forward(table: RunTable, hash_table: PatchHashTable, conv: np.ndarray, z: np.ndarray) -> None:
    for patch in table.unique_patches[: table.unique_count[0]]:
        convolve_patch(hash_table, patch, conv, table.features, table.active)
    for row in range(len(z)):
        for column in range(0, z.shape[1], LANES):
            store(z, row, column, zeros(LANES))


@strip_mine(LONG_ROW_LANES)
def _forward_position(lanes: int) -> Callable[..., None]:
    """Add one position's frame-to-frame differences to `z`. `weight` is its `[filter, unit]` slice.

    The partial sums of a strip are consumed immediately, while they are in the L1 cache.
    """

    def process_strip(column: int, table: RunTable, position: int, weight: np.ndarray, z: np.ndarray) -> None:
        partials, runs, starts = table.partials, table.run_pairs[position], table.run_starts[position]
        for word in range(table.active.shape[1]):
            for pair in range(table.pair_counts[position]):
                patch = table.pair_patches[position, pair]
                partial = load(partials, pair, 0, lanes) if word else zeros(lanes)
                bits = np.int64(table.active[patch, word])
                while bits:
                    channel = word * WORD_BITS + count_trailing_zeros(bits)
                    bits &= bits - 1
                    feature = load_scalar(table.features, patch, channel)
                    partial += feature * load(weight, channel, column, lanes)
                store(partials, pair, 0, partial)

        previous = zeros(lanes)
        for run in range(table.run_counts[position]):
            current = load(partials, runs[run], 0, lanes)
            store(z, starts[run], column, load(z, starts[run], column, lanes) + (current - previous))
            previous = current

    return process_strip


@strip_mine(LONG_ROW_LANES)
def _accumulate_rows(lanes: int) -> Callable[..., None]:
    """Compute `z = start[0] + z.cumsum(0)`."""

    def process_strip(column: int, z: np.ndarray, start: np.ndarray) -> None:
        sums = load(start, 0, column, lanes)
        for row in range(len(z)):
            sums += load(z, row, column, lanes)
            store(z, row, column, sums)

    return process_strip


@inline
def _prefetch_rows(matrix: np.ndarray, first: int, last: int) -> None:
    """Prefetch `matrix[first:last]`, because the optimizer step evicts the weights from the cache."""
    for row in range(first, last):
        for column in range(0, matrix.shape[1], LANES):
            prefetch(matrix, row, column)


@subroutine
def forward(
    table: RunTable,
    hash_table: PatchHashTable,
    conv: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    z: np.ndarray,
) -> None:
    """Compute `z[frame, unit]` for the batch that `encode_runs` stored in `table`."""
    filters = conv.shape[1]
    _begin_forward(table, hash_table, conv, z)
    for position in range(POSITIONS):
        first, last = position * filters, (position + 1) * filters
        _forward_position(z.shape[1], table, position, weight[first:last], z)
        _prefetch_rows(weight, last, last + filters)
    _accumulate_rows(z.shape[1], z, bias)


@subroutine
def _begin_backward(table: RunTable, padded_dz: np.ndarray, bias_gradient: np.ndarray) -> None:
    """Replace `padded_dz` by its prefix sums, compute `bias_gradient`, and zero the feature gradients."""
    _accumulate_rows(padded_dz.shape[1], padded_dz[1:], padded_dz)
    for column in range(0, padded_dz.shape[1], LANES):
        store(bias_gradient, 0, column, load(padded_dz, len(padded_dz) - 1, column, LANES))
    for column in range(0, table.features.shape[1], LANES):
        for patch in table.unique_patches[: table.unique_count[0]]:
            store(table.feature_gradients, patch, column, zeros(LANES))


@inline
def _list_pairs_by_filter(table: RunTable, position: int) -> None:
    table.filter_pairs[: table.pair_counts[position] // WORD_BITS + 1] = 0
    for first in range(0, table.features.shape[1], LANES):
        word, shift = np.uint64(first // WORD_BITS), np.uint64(first % WORD_BITS)
        for pair in range(table.pair_counts[position]):
            bits = table.active[table.pair_patches[position, pair], word] >> shift
            pair_masks = table.filter_pairs[pair // WORD_BITS, first:]
            for lane in range(LANES):
                pair_masks[lane] |= ((bits >> np.uint64(lane)) & np.uint64(1)) << np.uint64(pair % WORD_BITS)


@strip_mine(LONG_ROW_LANES)
def _backward_position(lanes: int) -> Callable[..., None]:
    """Compute one position's weight `gradient[filter, unit]`, and accumulate its feature gradients."""

    def process_strip(
        column: int,
        table: RunTable,
        position: int,
        prefix_sums: np.ndarray,
        weight: np.ndarray,
        gradient: np.ndarray,
    ) -> None:
        partials, runs, starts = table.partials, table.run_pairs[position], table.run_starts[position]
        for index in range(table.pair_counts[position]):
            store(partials, index, 0, zeros(lanes))
        previous = zeros(lanes)
        for run in range(table.run_counts[position]):
            current = load(prefix_sums, starts[run + 1], column, lanes)
            store(partials, runs[run], 0, load(partials, runs[run], 0, lanes) + (current - previous))
            previous = current

        # One word's partials stay in the L1 cache; a filter's gradient, then its weights, in registers.
        patches = table.pair_patches[position]
        n_words = (table.pair_counts[position] + WORD_BITS - 1) // WORD_BITS
        for word in range(n_words):
            for channel in range(len(gradient)):
                row = load(gradient, channel, column, lanes) if word else zeros(lanes)
                bits = np.int64(table.filter_pairs[word, channel])
                while bits:
                    pair = np.uint64(word * WORD_BITS + count_trailing_zeros(bits))
                    bits &= bits - 1
                    feature = load_scalar(table.features, patches[pair], channel)
                    row += feature * load(partials, pair, 0, lanes)
                store(gradient, channel, column, row)
                weights = load(weight, channel, column, lanes)
                bits = np.int64(table.filter_pairs[word, channel])
                while bits:
                    pair = np.uint64(word * WORD_BITS + count_trailing_zeros(bits))
                    bits &= bits - 1
                    d_feature = reduce_sum(weights * load(partials, pair, 0, lanes))
                    table.feature_gradients[patches[pair], np.uint64(channel)] += d_feature

    return process_strip


@subroutine
def _end_backward(table: RunTable, hash_table: PatchHashTable, conv_gradient: np.ndarray) -> None:
    conv_gradient[:] = 0
    for column in range(0, conv_gradient.shape[1], LANES):
        bias_gradient = zeros(LANES)
        for patch in table.unique_patches[: table.unique_count[0]]:
            features = load(table.features, patch, column, LANES)
            gradient = select_positive(features, load(table.feature_gradients, patch, column, LANES))
            bias_gradient += gradient
            for tap in hash_table.taps[patch, : hash_table.tap_counts[patch]]:
                store(conv_gradient, tap, column, load(conv_gradient, tap, column, LANES) + gradient)
        store(conv_gradient, BIAS_ROW, column, bias_gradient)
        store(conv_gradient, ZERO_ROW, column, zeros(LANES))


@subroutine
def backward(
    table: RunTable,
    hash_table: PatchHashTable,
    padded_dz: np.ndarray,
    weight: np.ndarray,
    conv_gradient: np.ndarray,
    weight_gradient: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """Compute the three gradients. Call after `forward`.

    Overwrites `padded_dz[1 + frame, unit]`: a zero row, then the gradient of `z`.
    """
    filters = conv_gradient.shape[1]
    _begin_backward(table, padded_dz, bias_gradient)
    for position in range(POSITIONS):
        first, last = position * filters, (position + 1) * filters
        _prefetch_rows(weight, last, last + filters)
        _list_pairs_by_filter(table, position)
        _backward_position(
            padded_dz.shape[1], table, position, padded_dz, weight[first:last], weight_gradient[first:last]
        )
    _end_backward(table, hash_table, conv_gradient)
