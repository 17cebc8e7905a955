"""Rules that classify an array space as an image or a table.

All cells of an image channel share one scale, so a table that is read as an image loses its small columns.
An image that is read as a vector loses nothing. An array is therefore an image only if its space declares it.
"""

from math import prod
from typing import Literal

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from hpo_cli.envs.gym.observations import ObservationPart, Path

MIN_SIDE = 3  # the size of one convolution kernel
MIN_BYTE_SIDE = 16  # for a uint8 array without a channel axis
LARGE_SIDE = 36  # the minimum input of the strided network
MAX_CODE_COUNT = 32  # distinct integers on a game board


def find_image_axes(shape: tuple[int, ...], stacked: bool) -> tuple[int, ...] | None:
    """Return the axes in the order height, width, channels, or None if `shape` cannot be an image.

    With `stacked`, and for any shape with four axes, axis 0 counts frames, which become channels.
    """
    if stacked or len(shape) == 4:
        frame_axes = None if len(shape) > 4 else find_image_axes(shape[1:], False)
        if frame_axes is None:
            return None
        height, width, *channels = (axis + 1 for axis in frame_axes)
        return height, width, 0, *channels
    axes: tuple[int, ...]
    match shape:
        case (first, middle, last) if first != middle and (middle == last or first < last):
            # The sides are the two equal axes, or else the two that are longer than the other end.
            axes = (1, 2, 0)
        case (_, _) | (_, _, _):
            axes = tuple(range(len(shape)))
        case _:
            return None
    return axes if min(shape[axes[0]], shape[axes[1]]) >= MIN_SIDE else None


def declares_image(space: Box | MultiBinary, axes: tuple[int, ...], stacked: bool) -> bool:
    """Return True if the dtype, bounds and shape of `space` declare an image with these `axes`."""
    if isinstance(space, MultiBinary) or space.dtype == bool:
        return True
    if space.low.dtype.kind in "iu" and int(space.high.max()) - int(space.low.min()) < MAX_CODE_COUNT:
        return True
    side = min(space.shape[axes[0]], space.shape[axes[1]])
    has_channels = len(axes) - stacked >= 3
    if get_pixel_type(space) == "uint8":
        return has_channels or side >= MIN_BYTE_SIDE
    if has_pixel_bounds(space):
        return has_channels or side >= LARGE_SIDE
    return has_channels and side >= LARGE_SIDE


def has_pixel_bounds(space: Box) -> bool:
    """Return True if the bounds are 0 and 255, or lie within [-1, 1]."""
    low, high = space.low.min(), space.high.max()
    return bool((low == 0 and high == 255) or (low >= -1 and high <= 1))


def get_pixel_type(space: Box | MultiBinary) -> Literal["bool", "uint8", "float32"]:
    """Return `Part.pixels` for an image in `space`."""
    if isinstance(space, MultiBinary) or space.dtype == bool:
        return "bool"
    # uint8 pixels are divided by 255, which suits no other upper bound.
    return "uint8" if space.dtype == np.uint8 and space.high.max() == 255 else "float32"


def build_image_part(path: Path, space: Box | MultiBinary, axes: tuple[int, ...]) -> ObservationPart:
    """Build the image part at `path`, with `axes` from `find_image_axes`."""
    height, width, *channels = (space.shape[axis] for axis in axes)
    image = height, width, prod(channels)
    return ObservationPart(
        "image", path, space.shape, str(space.dtype), axes=axes, image=image, pixels=get_pixel_type(space)
    )
