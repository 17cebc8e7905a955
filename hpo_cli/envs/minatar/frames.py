"""Bit-packed observations. A frame is `uint16[100]`; bit `c` of cell `row * 10 + column` is channel `c`."""

from functools import cache

import numpy as np

from hpo_cli.envs.minatar.specs import SIZE

CELLS = SIZE * SIZE


def unpack_frames(frames: np.ndarray, channels: int) -> np.ndarray:
    """Unpack `uint16[..., 100]` frames into `bool[..., 10, 10, channel]` observations."""
    return _build_bit_table(channels).take(frames, axis=0).reshape(*frames.shape[:-1], SIZE, SIZE, channels)


@cache
def _build_bit_table(channels: int) -> np.ndarray:
    return (np.arange(2**channels)[:, None] >> np.arange(channels) & 1).astype(bool)
