"""MinAtar frames as indices of their distinct 3x3 patches.

A frame is 100 cells of channel bits, with one patch at each of 64 output positions. A *tap* is a set bit of a
patch, with index `(row * 3 + column) * CELL_BITS + channel`. The convolution of a patch is the sum of the
weight rows of its taps.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, kernel, subroutine
from hpo_cli.kernels.parameters import Block
from hpo_cli.kernels.simd import (
    LANES,
    count_trailing_zeros,
    get_positive_mask,
    load,
    round_up,
    select_positive,
    store,
)

POSITIONS = 64
CELL_BITS = 10
# The rows of `conv`: one per tap, the bias, and a zero row that pads tap lists to a multiple of four.
BIAS_ROW = 9 * CELL_BITS
ZERO_ROW = BIAS_ROW + 1
EMPTY_PATCH = 0  # the patch without taps
WORD_BITS = 64  # a loop over set bits ends in a branch misprediction, so fewer, longer words are faster


class PatchHashTable(NamedTuple):
    """The distinct patches since the last `clear_hash_table`, and the most recently read frame."""

    size: np.ndarray  # [1]
    slots: np.ndarray  # [slot] patch indices, or -1 if free; open addressing with linear probing
    slot_indices: np.ndarray  # [patch]
    bits: np.ndarray  # [patch, 2] the top two rows of cells, and the bottom one
    taps: np.ndarray  # [patch, tap]
    tap_counts: np.ndarray  # [patch], padding included
    frame: np.ndarray  # [100]
    patches: np.ndarray  # [position] the patch indices of `frame`


class PatchedFrames(NamedTuple):
    """Frames as indices into a patch hash table."""

    hash_table: PatchHashTable
    patches: np.ndarray  # int32[position, frame]


def make_conv_block(channels: int, filters: int) -> Block:
    """Return the block that stores the parameters of `Torso.conv` as `conv[row, filter]`."""
    views = {
        "torso.conv.weight": lambda block: (
            block[:BIAS_ROW].view(3, 3, CELL_BITS, -1)[:, :, :channels].permute(3, 2, 0, 1)
        ),
        "torso.conv.bias": lambda block: block[BIAS_ROW],
    }
    return Block((ZERO_ROW + 1, filters), views)


def count_max_frames(n_envs: int, n_steps: int, max_episode_steps: int) -> int:
    """Return an upper bound on a rollout's frames: one per step, one per truncation, and the final one."""
    return n_envs * (n_steps + n_steps // max_episode_steps + 2)


def pack_frames(observations: np.ndarray) -> np.ndarray:
    """Pack `bool[..., 10, 10, channel]` observations into `uint16[..., 100]` frames."""
    *batch, _, _, channels = observations.shape
    return observations.reshape(*batch, 100, channels).astype(np.uint16) @ (
        1 << np.arange(channels, dtype=np.uint16)
    )


def extract_patches(frames: np.ndarray) -> PatchedFrames:
    """Convert `uint16[frame, 100]` to patch indices in a new hash table."""
    result = PatchedFrames(make_hash_table(len(frames)), np.zeros((POSITIONS, len(frames)), np.int32))
    _read_frames(result.hash_table, frames, result.patches)
    return result


def make_hash_table(n_frames: int) -> PatchHashTable:
    """Allocate a hash table for `n_frames` frames whose patches are all distinct."""
    capacity = n_frames * POSITIONS + 1
    return PatchHashTable(
        size=np.zeros(1, np.int64),
        slots=np.full(1 << capacity.bit_length(), -1, np.int32),
        slot_indices=np.zeros(capacity, np.int32),
        bits=np.zeros((capacity, 2), np.uint64),
        taps=np.zeros((capacity, BIAS_ROW + 2), np.uint8),
        tap_counts=np.zeros(capacity, np.uint8),
        frame=np.zeros(100, np.uint16),
        patches=np.zeros(POSITIONS, np.int32),
    )


def make_active_masks(n_patches: int, filters: int) -> np.ndarray:
    """Allocate `uint64[patch, word]` bit masks with one bit per filter."""
    return np.zeros((n_patches, round_up(filters, WORD_BITS) // WORD_BITS), np.uint64)


@subroutine
def clear_hash_table(hash_table: PatchHashTable) -> None:
    """Remove all patches except the empty one, and set the previous frame to empty."""
    for patch in range(hash_table.size[0]):
        hash_table.slots[hash_table.slot_indices[patch]] = -1
    hash_table.size[0] = 0
    _get_or_insert(hash_table, np.uint64(0), np.uint64(0))
    hash_table.frame[:] = 0
    hash_table.patches[:] = EMPTY_PATCH


@inline
def _append_taps(taps: np.ndarray, count: int, bits: np.uint64, first_tap: int) -> int:
    while bits:
        taps[count] = first_tap + count_trailing_zeros(bits)
        bits &= bits - np.uint64(1)
        count += 1
    return count


@inline
def _get_or_insert(hash_table: PatchHashTable, upper: np.uint64, lower: np.uint64) -> int:
    """Return the index of the patch with the bits `upper` and `lower`, inserting it if it is new."""
    mask = np.uint64(len(hash_table.slots) - 1)
    hash_value = upper * np.uint64(0x9E3779B97F4A7C15) + lower * np.uint64(0xC2B2AE3D27D4EB4F)
    hash_value = (hash_value ^ (hash_value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    slot = (hash_value >> np.uint64(32)) & mask
    while hash_table.slots[slot] >= 0:
        candidate = hash_table.slots[slot]
        if hash_table.bits[candidate, 0] == upper and hash_table.bits[candidate, 1] == lower:
            return candidate
        slot = (slot + np.uint64(1)) & mask

    patch = hash_table.size[0]
    hash_table.size[0] += 1
    hash_table.slots[slot], hash_table.slot_indices[patch] = patch, slot
    hash_table.bits[patch, 0], hash_table.bits[patch, 1] = upper, lower
    count = _append_taps(hash_table.taps[patch], 0, upper, 0)
    count = _append_taps(hash_table.taps[patch], count, lower, 6 * CELL_BITS)
    hash_table.taps[patch, count : count + 3] = ZERO_ROW
    hash_table.tap_counts[patch] = (count + 3) & ~3
    return patch


@inline
def _pack_three_cells(frame: np.ndarray, first: int) -> np.uint64:
    return np.uint64(frame[first] | frame[first + 1] << CELL_BITS | frame[first + 2] << 2 * CELL_BITS)


@subroutine
def read_frame(hash_table: PatchHashTable, frame: np.ndarray) -> int:
    """Update `hash_table.patches` for `frame`, and return a bit mask of the positions that changed."""
    changed = previous_row = second_previous_row = 0
    for row in range(10):
        cells = 0
        for column in range(10):
            cells |= (frame[row * 10 + column] != hash_table.frame[row * 10 + column]) << column
        columns = (cells | cells >> 1 | cells >> 2) & 0xFF
        if row >= 2:
            changed |= (columns | previous_row | second_previous_row) << 8 * (row - 2)
        previous_row, second_previous_row = columns, previous_row
    for cell in range(100):
        hash_table.frame[cell] = frame[cell]

    remaining = changed
    while remaining:
        position = count_trailing_zeros(remaining)
        remaining &= remaining - 1
        first_cell = (position >> 3) * 10 + (position & 7)
        upper = _pack_three_cells(frame, first_cell) | _pack_three_cells(frame, first_cell + 10) << np.uint64(
            3 * CELL_BITS
        )
        hash_table.patches[position] = _get_or_insert(
            hash_table, upper, _pack_three_cells(frame, first_cell + 20)
        )
    return changed


@inline
def convolve_patch(
    hash_table: PatchHashTable, patch: int, conv: np.ndarray, features: np.ndarray, active: np.ndarray
) -> None:
    """Compute `features[patch]`, the ReLU of the convolution, and `active[patch]`, its nonzero mask."""
    taps, bits = hash_table.taps[patch], np.int64(0)
    for column in range(0, conv.shape[1], LANES):
        sums = load(conv, BIAS_ROW, column, LANES)
        for i in range(0, hash_table.tap_counts[patch], 4):
            first = load(conv, taps[i], column, LANES) + load(conv, taps[i + 1], column, LANES)
            second = load(conv, taps[i + 2], column, LANES) + load(conv, taps[i + 3], column, LANES)
            sums += first + second
        store(features, patch, column, select_positive(sums, sums))
        bits = (bits if column % WORD_BITS else 0) | np.int64(get_positive_mask(sums)) << column % WORD_BITS
        active[patch, column // WORD_BITS] = bits


@kernel
def _read_frames(hash_table: PatchHashTable, frames: np.ndarray, patches: np.ndarray) -> None:
    clear_hash_table(hash_table)
    for index in range(len(frames)):
        read_frame(hash_table, frames[index])
        for position in range(POSITIONS):
            patches[position, index] = hash_table.patches[position]
