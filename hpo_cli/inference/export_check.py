"""Comparison of an exported file with its policy, on generated inputs."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from hpo_cli.envs.gym.actions import ActionLayout
from hpo_cli.envs.gym.observations import SpaceMismatchError
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.errors import UsageError
from hpo_cli.inference.export_module import InputSpec, has_stacked_mask
from hpo_cli.protocols import Actor

RunFile = Callable[[Sequence[np.ndarray]], np.ndarray]

# Each pair is a batch size and a spread: in standard deviations, or in raw units without statistics.
_BATCHES = ((1, 0.0), (32, 0.1), (64, 1.0), (48, 3.0), (32, 30.0))
_CONTINUOUS_TOLERANCE = 1e-3  # of the distance between the action's bounds
_WEIGHT_NOISE = 1e-5  # relative; above the rounding error of float32 sums
_PERTURBATION_COUNT = 16


class Sample(NamedTuple):
    """A batch of the file's `inputs`, the same batch as the actor takes it, and the policy's actions."""

    inputs: list[np.ndarray]
    observations: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray


def generate_samples(layout: Layout, actor: Actor, specs: Sequence[InputSpec]) -> list[Sample]:
    """Generate batches of varied inputs, and compute the policy's actions as `load_policy` does."""
    rng, samples = np.random.default_rng(0), []
    for batch_size, input_scale in _BATCHES:
        inputs = [_generate_input(spec, layout.actions, batch_size, input_scale, rng) for spec in specs]
        masks = None
        if layout.masks:
            masks = (inputs[-1][:, -1] if has_stacked_mask(layout) else inputs[-1]) != 0
        try:
            rows = [_build_observation(layout, inputs, row) for row in range(batch_size)]
            observations = layout.observations.convert(rows)
            actions = layout.actions.convert(actor.act(observations, masks, None))
        except SpaceMismatchError, UsageError, IndexError, RuntimeError, ValueError, AssertionError:
            if input_scale <= 1:
                raise
            continue  # outside the domain of a custom network, such as the size of its embedding
        samples.append(Sample(inputs, observations, masks, actions))
    return samples


def check_export(run_file: RunFile, samples: Sequence[Sample], layout: Layout, actor: Actor) -> None:
    """Raise UsageError unless `run_file` returns the policy's action for each row of `samples`."""
    for sample in samples:
        actual = run_file(sample.inputs)
        if (actual.shape, actual.dtype) != (sample.actions.shape, sample.actions.dtype):
            difference = f"{actual.dtype} {actual.shape} for {sample.actions.dtype} {sample.actions.shape}"
        else:
            matches = _match_actions(actual, sample.actions, layout.actions)
            if not matches.all() and layout.actions.kind != "continuous":
                matches |= _match_ties(actual, sample, layout.actions, actor)
            if matches.all():
                continue
            row = np.argwhere(~matches)[0, 0]
            difference = f"{actual[row]} where the policy gives {sample.actions[row]}"
        raise UsageError(
            f"The exported file does not act as the policy does: it gives {difference}. Nothing was written."
            " A custom network must be deterministic in evaluation mode. Try the other format (.pt2 or"
            " .onnx), or use load_policy."
        )


def _match_actions(actual: np.ndarray, expected: np.ndarray, layout: ActionLayout) -> np.ndarray:
    """Return `bool[batch, entry]`."""
    actual, expected = actual.reshape(len(actual), -1), expected.reshape(len(actual), -1)
    if layout.kind != "continuous":
        return actual == expected
    tolerance = _CONTINUOUS_TOLERANCE * np.subtract(layout.high, layout.low)
    return np.isclose(actual, expected, rtol=np.finfo(layout.dtype).eps, atol=tolerance, equal_nan=True)


@torch.no_grad()
def _match_ties(actual: np.ndarray, sample: Sample, layout: ActionLayout, actor: Actor) -> np.ndarray:
    """Mark the entries that the policy also chooses when its weights change by a rounding error."""
    generator, matches = torch.Generator().manual_seed(0), []
    masks = None if sample.masks is None else torch.from_numpy(sample.masks)
    for _ in range(_PERTURBATION_COUNT):
        module = deepcopy(actor.create_greedy_module())
        for parameter in module.parameters():
            if parameter.is_floating_point():
                parameter.mul_(1 + _WEIGHT_NOISE * torch.randn(parameter.shape, generator=generator))
        actions = module(torch.from_numpy(sample.observations), masks).numpy()
        matches.append(_match_actions(actual, layout.convert(actions), layout))
    return np.logical_or.reduce(matches)


def _generate_input(
    spec: InputSpec, actions: ActionLayout, batch_size: int, input_scale: float, rng: np.random.Generator
) -> np.ndarray:
    shape, part = (batch_size, *spec.shape), spec.part
    if part is None:
        mask = rng.random(shape) < 0.7
        for offset, count in zip(actions.offsets, actions.counts, strict=True):
            np.put_along_axis(mask, offset + rng.integers(count, size=(*shape[:-1], 1)), True, -1)
        return mask.astype(spec.dtype)
    if part.role == "categories":
        categories = part.starts + rng.integers(part.counts, size=(batch_size, len(part.counts)))
        return categories.reshape(shape).astype(spec.dtype)
    if spec.dtype == "bool":
        return rng.random(shape) < input_scale / (input_scale + 2)
    if part.role == "image" and part.pixels == "uint8":
        brightness = rng.random((batch_size, *(1,) * len(spec.shape)))
        return (256 * brightness * rng.random(shape) ** (1 / (input_scale + 0.1))).astype(np.uint8)
    is_float = np.dtype(spec.dtype).kind == "f"
    if spec.moments:
        # The largest spread also moves the inputs that were constant in training.
        std = np.where(spec.moments.std > 0, spec.moments.std, float(input_scale == _BATCHES[-1][1]))
        values = spec.moments.mean + input_scale * std * rng.standard_normal(shape)
    else:
        values = input_scale * (
            rng.standard_normal(shape) if is_float and input_scale > 1 else rng.random(shape)
        )
    limits: Any = np.finfo(spec.dtype) if is_float else np.iinfo(spec.dtype)
    # float64 rounds the largest 64-bit integers up, beyond their dtype.
    values = values.clip(limits.min, np.nextafter(float(limits.max), 0))
    return (values if is_float else values.round()).astype(spec.dtype)


def _build_observation(layout: Layout, inputs: Sequence[np.ndarray], row: int) -> Any:
    """Build one observation as nested dicts, which `Part.path` indexes as it does Tuples."""
    root: dict[Any, Any] = {}
    for part, array in zip(layout.observations.parts, inputs, strict=False):
        *parents, key = (None, *part.path)
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = array[row]
    return root[None]
