"""The conversion of Gymnasium observations to an agent's input, described as plain data.

Training, `load_policy` and an exported policy all follow this one description.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import getitem
from typing import Any, Literal

import numpy as np

Path = tuple[str | int, ...]  # the keys that lead to an array through Dicts and Tuples
FloatDtype = Literal["float32", "float64"]

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class SpaceMismatchError(Exception):
    """An observation, reward or mask is not what its space allows. The text finishes a sentence."""


@dataclass(frozen=True)
class ObservationPart:
    """One array of an observation.

    | `role` | Becomes |
    |---|---|
    | `numbers` | Floats, flattened |
    | `categories` | Each entry less its start, one-hot over its count; a lone `Discrete` stays a number |
    | `image` | `transpose(axes).reshape(image)`, which is `[height, width, channel]`, as `pixels` |
    """

    role: Literal["numbers", "categories", "image"]
    path: Path
    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    image: tuple[int, int, int] = (0, 0, 0)
    pixels: Literal["bool", "uint8", "float32"] = "float32"  # uint8 stands for 0 to 1; float32 for floats
    # A NormalizeObservation wrapper's statistics, flattened. If given, `(x - mean) / std` comes first.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(self.counts) if self.role == "categories" else prod(self.shape)

    def gather_batch(self, observations: Sequence[Any]) -> np.ndarray:
        """Return this part of each observation as a new array `[batch, *shape]`."""
        try:
            parts = [get_at_path(row, self.path) for row in observations] if self.path else observations
            batch = np.array(parts)
        except (LookupError, TypeError, ValueError) as error:
            raise SpaceMismatchError(
                f"{self._name} cannot be read ({type(error).__name__}: {error})"
            ) from None
        if batch.shape[1:] != self.shape:
            raise SpaceMismatchError(
                f"{self._name} has shape {batch.shape[1:]}, and its space has {self.shape}"
            )
        if batch.dtype.kind not in "fiub":
            raise SpaceMismatchError(f"{self._name} is {parts[0]!r:.60}, and its space holds numbers")
        if self.mean:
            mean, std = self._statistics
            return (batch - mean) / std
        return batch

    def to_floats(self, batch: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Cast `batch` to `dtype`. Raises `SpaceMismatchError` for a value outside the range of float32."""
        if batch.dtype != dtype:
            with np.errstate(over="ignore"):
                batch = batch.astype(dtype)
        # One dot product is the fastest test, and NaN fails it. Large valid values need the second test.
        is_small = float(np.vdot(batch, batch)) <= _FLOAT32_MAX
        if not is_small and not (valid := np.abs(batch) <= _FLOAT32_MAX).all():
            index = np.argwhere(~valid)[0]
            at = f" at {index[1:].tolist()}"
            raise SpaceMismatchError(
                f"{self._name} holds {batch[tuple(index)]}{at}, and must be finite in float32"
            )
        return batch

    def to_indices(self, batch: np.ndarray) -> np.ndarray:
        """Return the categories counted from 0, `[batch, entry]`."""
        starts, counts = self._categories
        flat = batch.reshape(len(batch), -1)
        indices = (flat if np.can_cast(flat.dtype, np.int64) else self._cast_exactly(flat, np.int64)) - starts
        if (wrong := indices.view(np.uint64) >= counts).any():  # a negative index becomes a huge one
            row, entry = np.argwhere(wrong)[0]
            first, last = self.starts[entry], self.starts[entry] + self.counts[entry] - 1
            raise SpaceMismatchError(
                f"{self._name} holds {flat[row, entry]}, outside its space of {first} to {last}"
            )
        return indices

    def to_image(self, batch: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return `[batch, height, width, channel]` of bools, bytes, or floats of `dtype`."""
        if self.pixels == "uint8" and batch.dtype.kind == "f" and 0 < batch.max() <= 1:
            raise SpaceMismatchError(
                f"{self._name} holds floats from 0 to 1, and its space declares uint8 from 0 to 255"
            )
        is_float = self.pixels == "float32"
        batch = self.to_floats(batch, dtype) if is_float else self._cast_exactly(batch, self.pixels)
        moved = batch.transpose(0, *(axis + 1 for axis in self.axes))
        if moved.flags.c_contiguous:
            return moved.reshape(len(batch), *self.image)
        # A channel at a time, since NumPy is slow to copy along a short last axis.
        arranged = np.empty(moved.shape, moved.dtype)
        for channel in range(moved.shape[-1]):
            arranged[..., channel] = moved[..., channel]
        return arranged.reshape(len(batch), *self.image)

    def to_vector(self, batch: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return `[batch, size]` floats of `dtype`."""
        if self.role == "numbers":
            return self.to_floats(batch if batch.ndim == 2 else batch.reshape(len(batch), -1), dtype)
        if self.role == "image":
            flat = self.to_image(batch, dtype).reshape(len(batch), -1).astype(dtype, copy=False)
            return flat / np.float32(255) if self.pixels == "uint8" else flat
        one_hot = np.zeros((len(batch), self.size), dtype)
        rows = np.arange(0, one_hot.size, self.size)[:, None]
        one_hot.ravel()[self.to_indices(batch) + self._offsets + rows] = 1
        return one_hot

    def _cast_exactly(self, batch: np.ndarray, dtype: Any) -> np.ndarray:
        if batch.dtype == dtype:
            return batch
        with np.errstate(invalid="ignore"):
            cast = batch.astype(dtype)
        if (changed := cast != batch).any():
            raise SpaceMismatchError(
                f"{self._name} holds {batch[changed][0]!s}, outside its space of {self.dtype}"
            )
        return cast

    @cached_property
    def _name(self) -> str:
        return f"the observation{format_path(self.path)}"

    @cached_property
    def _categories(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.starts, np.int64), np.array(self.counts, np.uint64)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def _statistics(self) -> tuple[np.ndarray, np.ndarray]:
        return np.reshape(self.mean, self.shape), np.reshape(self.std, self.shape)


@dataclass(frozen=True)
class ObservationLayout:
    """`kind` is as in `Spaces`. A vector or a mixed observation is its `parts` side by side, images first."""

    kind: Literal["discrete", "vector", "image", "mixed"]
    parts: tuple[ObservationPart, ...]
    mask_path: Path | None = None  # where the observation holds the action mask
    float_dtype: FloatDtype = "float32"  # the network casts to float32 after it has subtracted the mean
    ignores_mission: bool = False  # the observation also holds MiniGrid's mission text
    restores_image_order: bool = True  # see `Spaces.image_orders`
    standardizes_small_images: bool = True  # see `Spaces.standardize_bytes`

    @property
    def dtype(self) -> str:
        """The dtype of what `convert` returns."""
        if self.kind == "discrete":
            return "int64"
        pixels = self.parts[0].pixels
        return pixels if self.kind == "image" and pixels != "float32" else self.float_dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].image if self.kind == "image" else (sum(part.size for part in self.parts),)

    def convert(self, observations: Sequence[Any]) -> np.ndarray:
        """Return the agent's input `[batch, *shape]` as a new array. Raises `SpaceMismatchError`."""
        first, dtype = self.parts[0], self._numpy_float_dtype
        if len(self.parts) > 1:
            return np.concatenate(
                [part.to_vector(part.gather_batch(observations), dtype) for part in self.parts], 1
            )
        if self.kind == "vector":
            return first.to_vector(first.gather_batch(observations), dtype)
        if self.kind == "image":
            return first.to_image(first.gather_batch(observations), dtype)
        return first.to_indices(first.gather_batch(observations))[:, 0]

    @cached_property
    def _numpy_float_dtype(self) -> np.dtype:
        return np.dtype(self.float_dtype)


def format_path(path: Path) -> str:
    """Format `path` as subscripts, such as `['arm'][0]`."""
    return "".join(f"[{key!r}]" for key in path)


def get_at_path(observation: Any, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, observation)
