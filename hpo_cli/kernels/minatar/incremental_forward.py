"""The layers of `sparse_conv.py` on one frame at a time, for action selection.

While the weights are constant, `z` is updated only for the positions whose patch changed since the previous
frame.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import subroutine
from hpo_cli.kernels.matmul import LONG_ROW_LANES, strip_mine
from hpo_cli.kernels.minatar.patches import (
    EMPTY_PATCH,
    POSITIONS,
    WORD_BITS,
    PatchHashTable,
    clear_hash_table,
    convolve_patch,
    make_active_masks,
    read_frame,
)
from hpo_cli.kernels.simd import LANES, aligned_zeros, count_trailing_zeros, load, load_scalar, store, zeros


class ActivationCache(NamedTuple):
    """The first linear layer's output for the previous frame, and the features of all known patches."""

    z: np.ndarray  # [1, unit]
    features: np.ndarray  # [patch, filter], and a last row that stays zero
    active: np.ndarray  # [patch, word] a bit for each filter
    cached_patches: np.ndarray  # [position] the patch indices that z was computed from


def make_activation_cache(n_patches: int, filters: int, units: int) -> ActivationCache:
    return ActivationCache(
        z=aligned_zeros(1, units),
        features=aligned_zeros(n_patches + 1, filters),
        active=make_active_masks(n_patches + 1, filters),
        cached_patches=np.zeros(POSITIONS, np.uint32),
    )


@subroutine
def reset_cache(
    cache: ActivationCache, hash_table: PatchHashTable, conv: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> None:
    """Clear `hash_table` and reset `cache` to the empty frame. Call whenever the weights have changed."""
    clear_hash_table(hash_table)
    convolve_patch(hash_table, EMPTY_PATCH, conv, cache.features, cache.active)
    for column in range(0, bias.shape[1], LANES):
        store(cache.z, 0, column, load(bias, 0, column, LANES))
    cache.cached_patches[:] = len(cache.features) - 1
    _update_positions(cache, hash_table.patches, -1, weight)  # -1 sets every bit


@subroutine
def update_cache(
    cache: ActivationCache,
    hash_table: PatchHashTable,
    frame: np.ndarray,
    conv: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Update `cache.z` and `hash_table.patches` for `frame`, which is `uint16[100]`."""
    previous_size = hash_table.size[0]
    changed = read_frame(hash_table, frame)
    for patch in range(previous_size, hash_table.size[0]):
        convolve_patch(hash_table, patch, conv, cache.features, cache.active)
    _update_positions(cache, hash_table.patches, changed, weight)


@subroutine
def _update_positions(cache: ActivationCache, patches: np.ndarray, changed: int, weight: np.ndarray) -> None:
    """Update `cache.z` at the positions in the bit mask `changed`."""
    _add_deltas(weight.shape[1], cache, patches, changed, weight)
    for position in range(POSITIONS):
        cache.cached_patches[position] = patches[position]


@strip_mine(LONG_ROW_LANES)
def _add_deltas(lanes: int) -> Callable[..., None]:
    def process_strip(
        column: int, cache: ActivationCache, patches: np.ndarray, changed: int, weight: np.ndarray
    ) -> None:
        features, sums = cache.features, zeros(lanes)
        while changed:
            position = count_trailing_zeros(changed)
            changed &= changed - 1
            old, new = cache.cached_patches[position], np.uint32(patches[position])
            for word in range(cache.active.shape[1]):
                bits = np.int64(cache.active[old, word] | cache.active[new, word])
                while bits:
                    channel = word * WORD_BITS + count_trailing_zeros(bits)
                    bits &= bits - 1
                    delta = load_scalar(features, new, channel) - load_scalar(features, old, channel)
                    sums += delta * load(weight, position * features.shape[1] + channel, column, lanes)
        store(cache.z, 0, column, load(cache.z, 0, column, lanes) + sums)

    return process_strip
