"""A layout's conversions on tensors, around the greedy network, and the inputs of the resulting module."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.envs.gym.actions import ActionLayout
from hpo_cli.envs.gym.observations import ObservationPart
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.networks.torso import BaseTorso

OUTPUT_NAME = "actions"
_MAX_ROUNDING_ERROR = 1e-3  # of a float32 input, in standard deviations


class Moments(NamedTuple):
    """The mean and standard deviation of a raw input during training, both in the input's shape."""

    mean: np.ndarray
    std: np.ndarray


class InputSpec(NamedTuple):
    """One input of an exported file. `shape` excludes the batch axis, and `part` is None for the mask."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    part: ObservationPart | None = None
    moments: Moments | None = None


class ExportedPolicy(nn.Module):
    """Takes a tensor for each of `list_inputs`, and returns greedy actions in the environment's space."""

    def __init__(self, layout: Layout, greedy: nn.Module) -> None:
        super().__init__()
        self.layout, self.greedy = layout, greedy

    def forward(self, *inputs: Tensor) -> Tensor:
        layout = self.layout.observations
        parts, dtype = layout.parts, getattr(torch, layout.float_dtype)
        arrays = [_standardize_part(part, x) for part, x in zip(parts, inputs, strict=False)]
        if layout.kind == "discrete":
            observations = _to_indices(parts[0], arrays[0])[:, 0]
        elif layout.kind == "image":
            observations = _to_image(parts[0], arrays[0], dtype)
        else:
            vectors = [_to_vector(part, x, dtype) for part, x in zip(parts, arrays, strict=True)]
            observations = torch.cat(vectors, 1)
        masks = None
        if self.layout.masks:
            masks = (inputs[-1][:, -1] if has_stacked_mask(self.layout) else inputs[-1]) != 0
        return _to_env_actions(self.layout.actions, self.greedy(observations, masks))


def has_stacked_mask(layout: Layout) -> bool:
    """Return True if the observation holds a mask for each frame, of which the last one counts."""
    return len(layout.observations.mask_path or ()) > 1


def list_inputs(layout: Layout, greedy: nn.Module) -> list[InputSpec]:
    """List the inputs of the exported file in order, with distinct names: the parts, then any mask."""
    parts, n_actions = layout.observations.parts, layout.actions.n_actions
    mask_inputs = []
    if mask_path := layout.observations.mask_path:
        frames = parts[0].shape[:1] if has_stacked_mask(layout) else ()
        mask_inputs.append(InputSpec(str(mask_path[0]), (*frames, n_actions), "int8"))
    elif layout.masks:
        mask_inputs.append(InputSpec("mask", (n_actions,), "bool"))
    inputs, used_names = [], {OUTPUT_NAME, *(spec.name for spec in mask_inputs)}
    for part, moments in zip(parts, _find_moments(layout, greedy), strict=True):
        name = ".".join(map(str, part.path)) or "observations"
        while name in used_names:
            name = f"observations.{name}"
        used_names.add(name)
        inputs.append(InputSpec(name, part.shape, _select_dtype(layout, part, moments), part, moments))
    return inputs + mask_inputs


def _select_dtype(layout: Layout, part: ObservationPart, moments: Moments | None) -> str:
    """The space's dtype, unless the environment gave wider values that it would round noticeably."""
    if part.role == "image" and part.pixels == "bool":
        return "bool"
    is_wide = layout.observations.float_dtype == "float64" or part.mean
    if is_wide and moments and part.dtype in ("float16", "float32"):
        rounding_error = np.abs(moments.mean) * np.finfo(part.dtype).eps
        if ((moments.std > 0) & (rounding_error > _MAX_ROUNDING_ERROR * moments.std)).any():
            return "float64"
    return part.dtype


def _find_moments(layout: Layout, greedy: nn.Module) -> list[Moments | None]:
    """Return the moments of each part of floats, from NormalizeObservation or the network's statistics."""
    torso = next((module for module in greedy.modules() if isinstance(module, BaseTorso)), None)
    standardizers = list(torso.standardizers) if torso else []
    moments: list[Moments | None] = []
    vector_offset = 0
    for index, part in enumerate(layout.observations.parts):
        statistics: Sequence[Any] = ()
        if part.mean:
            statistics = [np.reshape(values, part.shape) for values in (part.mean, part.std)]
        elif standardizers and part.role == "numbers":
            columns, source = slice(vector_offset, vector_offset + part.size), standardizers[-1]
            statistics = [
                x[columns].numpy().reshape(part.shape) for x in (source.mean, source.variance.sqrt())
            ]
        elif standardizers and part.role == "image" and part.pixels == "float32":
            source = standardizers[index]
            statistics = [_expand_channels(part, x.numpy()) for x in (source.mean, source.variance.sqrt())]
        moments.append(Moments(*statistics) if statistics else None)
        vector_offset += 0 if part.role == "image" else part.size
    return moments


def _expand_channels(part: ObservationPart, values: np.ndarray) -> np.ndarray:
    """Convert `[channel]` to `part.shape`."""
    transposed = np.broadcast_to(values, part.image).reshape([part.shape[axis] for axis in part.axes])
    return transposed.transpose(np.argsort(part.axes))


def _standardize_part(part: ObservationPart, x: Tensor) -> Tensor:
    if not part.mean:
        return x
    mean, std = (
        torch.tensor(values, dtype=torch.float64).view(part.shape) for values in (part.mean, part.std)
    )
    return (x - mean) / std


def _to_indices(part: ObservationPart, x: Tensor) -> Tensor:
    return x.reshape(-1, len(part.starts)).long() - torch.tensor(part.starts)


def _to_image(part: ObservationPart, x: Tensor, dtype: torch.dtype) -> Tensor:
    x = x.to(dtype if part.pixels == "float32" else getattr(torch, part.pixels))
    return x.permute(0, *(axis + 1 for axis in part.axes)).reshape(-1, *part.image)


def _to_vector(part: ObservationPart, x: Tensor, dtype: torch.dtype) -> Tensor:
    if part.role == "numbers":
        return x.to(dtype).reshape(-1, part.size)
    if part.role == "image":
        return _to_image(part, x, dtype).flatten(1).to(dtype) / (255 if part.pixels == "uint8" else 1)
    entries = torch.tensor(np.repeat(range(len(part.counts)), part.counts))
    categories = torch.tensor(np.concatenate([np.arange(count) for count in part.counts]))
    return (_to_indices(part, x).index_select(1, entries) == categories).to(dtype)


def _to_env_actions(layout: ActionLayout, actions: Tensor) -> Tensor:
    if layout.kind == "continuous":
        low, high = (torch.tensor(bounds, dtype=torch.float64) for bounds in (layout.low, layout.high))
        actions = ((high + low) / 2 + (high - low) / 2 * actions).maximum(low).minimum(high)
    else:
        actions = actions + torch.tensor(layout.starts)
    return actions.to(getattr(torch, layout.dtype)).reshape(-1, *layout.shape)
