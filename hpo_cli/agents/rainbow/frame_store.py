"""The replay buffer's observations, with each frame stored once.

An observation is a row of bytes: `plane_count` interleaved planes, such as the frames of a stack, followed
by a suffix. A plane is stored only if its bytes differ from those of every plane of the preceding
observation, so the result is exact for any environment, whether or not it stacks frames.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, kernel, subroutine
from hpo_cli.protocols import State

CURRENT, NEXT = 0, 1  # a transition's two observations
GROWTH_FACTOR = 1.125


class RowLayout(NamedTuple):
    """Byte `i` of plane `p` is `row[i * plane_count + p]`, and the suffix follows the planes."""

    plane_bytes: int
    plane_count: int = 1
    suffix_bytes: int = 0

    @property
    def row_bytes(self) -> int:
        return self.plane_bytes * self.plane_count + self.suffix_bytes


class FramePool(NamedTuple):
    """Reference-counted frames. Frame 0 is all zeros, is never freed, and fills the unused slots."""

    frames: np.ndarray  # uint8 [frame, byte]
    reference_counts: np.ndarray  # [frame]
    free_frames: np.ndarray  # a stack of frame indices, of height `free_count[0]`
    free_count: np.ndarray
    frame_indices: np.ndarray  # [slot, CURRENT or NEXT, plane]
    suffixes: np.ndarray  # uint8 [slot, CURRENT or NEXT, byte]
    evicted_indices: np.ndarray  # scratch space, the shape of `frame_indices[0]`


class FrameStore:
    """Owns a `FramePool` and grows it on demand, since kernels cannot allocate."""

    def __init__(self, slot_count: int, n_envs: int, layout: RowLayout) -> None:
        self._slot_count, self._n_envs, self._layout = slot_count, n_envs, layout
        self._clear_pool()

    def reserve_frames(self, transition_count: int) -> None:
        """Ensure that `transition_count` transitions can be stored even if they share no frame."""
        pool = self.pool
        missing_count = 2 * transition_count * self._layout.plane_count - pool.free_count[0]
        if missing_count > 0:
            self._grow_pool(max(len(pool.frames) + missing_count, int(GROWTH_FACTOR * len(pool.frames))))

    def export_slots(self, slot_count: int) -> State:
        """Return the first `slot_count` slots, with frames in order of first use, so equal contents match."""
        indices = self.pool.frame_indices[:slot_count]
        used, first_uses, inverse = np.unique(indices.ravel(), return_index=True, return_inverse=True)
        order = first_uses.argsort()
        return {
            "frames": self.pool.frames[used[order]],
            "frame_indices": order.argsort()[inverse].reshape(indices.shape).astype(np.int32),
            "suffixes": self.pool.suffixes[:slot_count].copy(),
        }

    def import_slots(self, state: State) -> None:
        """Replace the contents by a result of `export_slots`, which may split the same rows differently."""
        frames, indices, suffixes = (
            np.asarray(state[key]) for key in ("frames", "frame_indices", "suffixes")
        )
        layout = RowLayout(frames.shape[1], indices.shape[2], suffixes.shape[2])
        if layout.row_bytes != self._layout.row_bytes:
            raise ValueError(
                f"stored observations have {layout.row_bytes} bytes, not {self._layout.row_bytes}"
            )
        self._clear_pool()
        if layout == self._layout:
            self._grow_pool(1 + len(frames))
            pool = self.pool
            pool.frames[1:], pool.free_count[0] = frames, 0
            pool.frame_indices[: len(indices)], pool.suffixes[: len(indices)] = indices + 1, suffixes
            pool.reference_counts[1:] = np.bincount(indices.ravel(), minlength=len(frames))
            return
        source = self.pool._replace(frames=frames, frame_indices=indices, suffixes=suffixes)
        rows = np.empty((2, layout.row_bytes), np.uint8)
        for slot in range(len(indices)):
            self.reserve_frames(1)
            _copy_slot(source, self.pool, slot, (slot - self._n_envs) % self._slot_count, rows)

    def _clear_pool(self) -> None:
        plane_bytes, plane_count, suffix_bytes = self._layout
        self.pool = FramePool(
            frames=np.zeros((1, plane_bytes), np.uint8),
            reference_counts=np.array([2**62]),
            free_frames=np.zeros(1, np.int64),
            free_count=np.zeros(1, np.int64),
            frame_indices=np.zeros((self._slot_count, 2, plane_count), np.int32),
            suffixes=np.zeros((self._slot_count, 2, suffix_bytes), np.uint8),
            evicted_indices=np.zeros((2, plane_count), np.int32),
        )

    def _grow_pool(self, capacity: int) -> None:
        pool, old_capacity = self.pool, len(self.pool.frames)
        # In place, which avoids a second copy of the frames. No view of these arrays outlives a call.
        for array in (pool.frames, pool.reference_counts, pool.free_frames):
            array.resize((capacity, *array.shape[1:]), refcheck=False)
        start = pool.free_count[0]
        pool.free_count[0] += capacity - old_capacity
        pool.free_frames[start : pool.free_count[0]] = np.arange(capacity - 1, old_capacity - 1, -1)


@subroutine
def store_transition(
    pool: FramePool, slot: int, previous_slot: int, row: np.ndarray, next_row: np.ndarray
) -> None:
    """Overwrite `slot` with two observations. `previous_slot` holds the environment's preceding step."""
    evicted, indices = pool.evicted_indices, pool.frame_indices[slot]
    for side in range(2):
        for plane in range(indices.shape[1]):
            evicted[side, plane] = indices[side, plane]
    previous = pool.frame_indices[previous_slot, NEXT]
    _store_row(pool, row, previous, indices[CURRENT], pool.suffixes[slot, CURRENT])
    _store_row(pool, next_row, indices[CURRENT], indices[NEXT], pool.suffixes[slot, NEXT])
    for side in range(2):
        for frame in evicted[side]:
            pool.reference_counts[frame] -= 1
            if pool.reference_counts[frame] == 0:
                pool.free_frames[pool.free_count[0]] = frame
                pool.free_count[0] += 1


@subroutine
def load_row(pool: FramePool, slot: int, side: int, row: np.ndarray) -> None:
    """Fill `row` with the `CURRENT` or `NEXT` observation of `slot`."""
    plane_bytes, plane_count = pool.frames.shape[1], pool.frame_indices.shape[2]
    for plane in range(plane_count):
        frame = pool.frames[pool.frame_indices[slot, side, plane]]
        if plane_count == 1:  # a contiguous copy is vectorised
            copy_bytes(frame, row)
        else:
            copy_bytes(frame, row[plane::plane_count])
    copy_bytes(pool.suffixes[slot, side], row[plane_bytes * plane_count :])


@inline
def copy_bytes(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy `source` to the start of `destination`."""
    for index in range(len(source)):
        destination[index] = source[index]


@subroutine
def _store_row(
    pool: FramePool, row: np.ndarray, candidates: np.ndarray, indices: np.ndarray, suffix: np.ndarray
) -> None:
    """Fill `indices[plane]` with frames that equal the planes of `row`, reusing `candidates` if possible."""
    plane_count = len(indices)
    suffix_start = plane_count * pool.frames.shape[1]
    position = 0  # in a frame stack, the match of the next plane follows the last match
    for plane in range(plane_count):
        free_frame = frame = pool.free_frames[pool.free_count[0] - 1]
        if plane_count == 1:
            copy_bytes(row[:suffix_start], pool.frames[frame])
        else:
            copy_bytes(row[plane:suffix_start:plane_count], pool.frames[frame])
        for _ in range(plane_count):
            candidate, position = candidates[position], (position + 1) % plane_count
            if _are_equal(pool.frames[candidate], pool.frames[free_frame]):
                frame = candidate
                break
        # A stack is padded with copies of one frame after a reset.
        if frame == free_frame and plane and _are_equal(pool.frames[indices[plane - 1]], pool.frames[frame]):
            frame = indices[plane - 1]
        pool.free_count[0] -= frame == free_frame
        pool.reference_counts[frame] += 1
        indices[plane] = frame
    copy_bytes(row[suffix_start:], suffix)


@inline
def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    difference = np.uint8(0)
    for index in range(len(first)):  # without an early exit, so that it is vectorised
        difference = np.uint8(difference | (first[index] ^ second[index]))
    return bool(difference == 0)


@kernel
def _copy_slot(source: FramePool, pool: FramePool, slot: int, previous_slot: int, rows: np.ndarray) -> None:
    for side in range(2):
        load_row(source, slot, side, rows[side])
    store_transition(pool, slot, previous_slot, rows[CURRENT], rows[NEXT])
