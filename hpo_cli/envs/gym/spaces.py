"""The layout of an environment: how its observations, actions and masks are read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation

from hpo_cli.envs.gym import images
from hpo_cli.envs.gym.actions import ActionLayout, build_action_layout, to_flat_tuple
from hpo_cli.envs.gym.layers import is_from_package, list_layers
from hpo_cli.envs.gym.masks import MASK_KEY, MaskSource, check_mask_is_visible, find_mask_source
from hpo_cli.envs.gym.minigrid_codes import MISSION_KEY, has_text_mission, read_minigrid_part
from hpo_cli.envs.gym.observations import ObservationLayout, ObservationPart, Path, format_path, get_at_path
from hpo_cli.errors import UsageError
from hpo_cli.protocols import ImageOrder, Spaces

ObservationType = Literal["auto", "vector", "image"]

_MAX_FLOAT32_INTEGER = 2**24
_MAX_DESCRIBED_PARTS = 6


@dataclass(frozen=True)
class Layout:
    """The conversions between an environment's spaces and an agent, as plain data."""

    observations: ObservationLayout
    actions: ActionLayout
    masks: MaskSource | None = None

    @property
    def spaces(self) -> Spaces:
        """The spaces that the agent is built for."""
        layout, actions = self.observations, self.actions
        first = layout.parts[0]
        mixed_images = [part for part in layout.parts if part.role == "image" and layout.kind == "mixed"]
        channels_first = layout.kind == "image" and first.axes[-1] < first.axes[0]
        # No reshape restores a stack of channels-last colour frames.
        has_own_shape = len(layout.parts) == 1 and first.role != "categories" and first.axes != (1, 2, 0, 3)
        is_reshaped = has_own_shape and (channels_first or first.shape != layout.shape)
        return Spaces(
            layout.kind,
            layout.shape,
            actions.n_actions,
            actions.kind,
            choices=actions.counts if actions.kind == "multi_discrete" else (),
            masked=self.masks is not None,
            images=tuple(part.image for part in mixed_images),
            original_shape=first.shape if is_reshaped else None,
            channels_first=channels_first,
            image_orders=tuple(
                ImageOrder(part.shape, part.axes) for part in mixed_images if layout.restores_image_order
            ),
            dtype=layout.dtype,
            standardize_bytes=layout.standardizes_small_images
            and layout.dtype == "uint8"
            and min(first.image[:2]) < images.LARGE_SIDE,
        )


def build_layout(
    env: gymnasium.Env,
    info: Any = None,
    masks: bool = True,
    observation_type: ObservationType = "auto",
    observation: Any = None,
) -> Layout:
    """Build the layout of `env`, or raise UsageError.

    Args:
        env: The environment, with all its wrappers.
        info: The info of a reset, which may hold an action mask.
        masks: Whether to follow action masks.
        observation_type: `env.observation_type`.
        observation: The observation of a reset. Values wider than the space's dtype keep their precision.
    """
    _check_spaces_exist(env)
    actions, space = build_action_layout(env.action_space), env.observation_space
    follows_masks = masks and actions.kind != "continuous"
    mask_source = find_mask_source(env, info) if follows_masks else None
    if follows_masks and mask_source is None:
        check_mask_is_visible(env)
    stacked = any(
        isinstance(layer, FrameStackObservation) and layer.observation_space.shape == space.shape
        for layer in list_layers(env)
    )
    ignores_mission = has_text_mission(space)
    skipped = [(MASK_KEY,)] * (mask_source == "observation") + [(MISSION_KEY,)] * ignores_mission
    leaves = {path: leaf for path, leaf in iterate_leaves(space) if path[:1] not in skipped}
    parts = [_read_leaf(path, leaf, env, stacked, observation_type) for path, leaf in leaves.items()]
    if is_from_package(env, "minigrid"):
        parts = [read_minigrid_part(part, env, observation_type == "image") for part in parts]
    if observation_type == "image" and not any(part.role == "image" for part in parts):
        raise UsageError(
            f"env.observation_type=image needs an array with two to four axes and at least {images.MIN_SIDE}"
            f" x {images.MIN_SIDE} cells, but the observation space is {space}."
            " Use env.observation_type=auto."
        )
    is_wide = any(_needs_float64(part, leaves[part.path], observation) for part in parts if part.size)
    layout = replace(
        build_observation_layout(space, parts),
        float_dtype="float64" if is_wide else "float32",
        ignores_mission=ignores_mission,
    )
    if mask_source == "observation":
        layout = replace(layout, mask_path=(MASK_KEY, -1) if stacked else (MASK_KEY,))
    return Layout(layout, actions, mask_source)


def describe_layout(layout: Layout) -> str:
    """Return the note that describes how the observation is read."""
    observations = layout.observations
    parts = observations.parts
    if observations.kind == "discrete":
        return f"The observation is read as one of {parts[0].size:,} states."
    if len(parts) == 1:
        note = f"The observation is read as {_describe_part(parts[0])}."
    else:
        items = [f"{format_path(part.path)} as {_describe_part(part)}" for part in parts]
        if (omitted_count := len(items) - _MAX_DESCRIBED_PARTS) > 1:
            items[_MAX_DESCRIBED_PARTS:] = [f"and {omitted_count:,} more parts"]
        note = f"The observation is read in parts: {'; '.join(items)}."
    if any(part.role == "image" for part in parts):
        note += " For a table of numbers, set env.observation_type=vector."
    elif any(part.role == "numbers" and images.find_image_axes(part.shape, False) for part in parts):
        note += " For convolutions, set env.observation_type=image."
    return note + " MiniGrid's mission text is not shown to the agent." * observations.ignores_mission


def check_layout_fits(layout: Layout, env: gymnasium.Env, info: Any = None, masks: bool = True) -> None:
    """Raise UsageError unless a stored `layout` fits the shapes, category counts and masks of `env`."""
    _check_spaces_exist(env)
    actions = build_action_layout(env.action_space)
    mask_source = find_mask_source(env, info) if masks and actions.kind != "continuous" else None
    if actions != layout.actions:
        difference = f"the action space is now {env.action_space}"
    elif mask_source != layout.masks:
        difference = f"the source of the action mask was {layout.masks} and is now {mask_source}"
    elif (path := _find_changed_path(layout, env)) is not None:
        difference = f"the space of observation{format_path(path)} has changed"
    else:
        return
    raise UsageError(
        f"The environment's spaces or masks are not those that this run was trained on: {difference}."
        " Restore the environment, or start a new run."
    )


def build_spaces(env: gymnasium.Env) -> Spaces:
    """Return the spaces that an agent for `env` is built for."""
    return build_layout(env).spaces


def build_plain_layout(observations: gymnasium.Space, actions: gymnasium.Space) -> Layout:
    """Build the layout of a `Discrete` or `MultiBinary` space that has no Gymnasium environment."""
    return Layout(
        build_observation_layout(observations, [build_part((), observations)]), build_action_layout(actions)
    )


def iterate_leaves(space: gymnasium.Space, path: Path = ()) -> Iterator[tuple[Path, gymnasium.Space]]:
    """Yield the path and the space of each array in nested Dicts and Tuples."""
    if isinstance(space, Dict | Tuple):
        for key, inner in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from iterate_leaves(inner, (*path, key))
    else:
        yield path, space


def build_part(path: Path, space: gymnasium.Space) -> ObservationPart:
    """Build the part at `path` from its shape alone: any array that can be an image is one."""
    dtype = str(space.dtype)
    if isinstance(space, Discrete):
        return ObservationPart("categories", path, (), dtype, (int(space.start),), (int(space.n),))
    if isinstance(space, MultiDiscrete):
        return ObservationPart(
            "categories", path, space.shape, dtype, to_flat_tuple(space.start), to_flat_tuple(space.nvec)
        )
    if not isinstance(space, Box | MultiBinary):
        raise _make_unsupported_error(space)
    axes = images.find_image_axes(space.shape, stacked=False)
    return (
        images.build_image_part(path, space, axes)
        if axes
        else ObservationPart("numbers", path, space.shape, dtype)
    )


def build_observation_layout(space: gymnasium.Space, parts: list[ObservationPart]) -> ObservationLayout:
    """Build the layout of `space` from its parts, with the images first."""
    parts = sorted((part for part in parts if part.size), key=lambda part: part.role != "image")
    if not parts:
        raise _make_unsupported_error(space)
    if parts[0].role == "image":
        return ObservationLayout("image" if len(parts) == 1 else "mixed", tuple(parts))
    return ObservationLayout("discrete" if isinstance(space, Discrete) else "vector", tuple(parts))


def _read_leaf(
    path: Path, space: gymnasium.Space, env: gymnasium.Env, stacked: bool, observation_type: ObservationType
) -> ObservationPart:
    if not isinstance(space, Box | MultiBinary) or 0 in space.shape:
        return build_part(path, space)
    axes = images.find_image_axes(space.shape, stacked)
    if observation_type == "image":
        axes = axes or images.find_image_axes(space.shape, stacked=False)
    elif observation_type == "vector" or (axes and not _declares_image(space, env, axes, stacked)):
        axes = None
    if axes is None:
        return ObservationPart("numbers", path, space.shape, str(space.dtype))
    return images.build_image_part(path, space, axes)


def _declares_image(
    space: Box | MultiBinary, env: gymnasium.Env, axes: tuple[int, ...], stacked: bool
) -> bool:
    """NormalizeObservation replaces the dtype and bounds, so the space beneath it counts too."""
    inner_spaces = [
        layer.env.observation_space for layer in list_layers(env) if isinstance(layer, NormalizeObservation)
    ]
    return images.declares_image(space, axes, stacked) or any(
        images.declares_image(inner, inner_axes, stacked=False)
        for inner in inner_spaces
        if isinstance(inner, Box) and inner.shape in (space.shape, space.shape[1:])
        if (inner_axes := images.find_image_axes(inner.shape, stacked=False))
    )


def _needs_float64(part: ObservationPart, space: gymnasium.Space, observation: Any) -> bool:
    if not isinstance(space, Box) or part.role == "categories":
        return False
    if part.role == "image" and images.has_pixel_bounds(space):
        return False
    if space.low.dtype.kind != "f":
        return max(-int(space.low.min()), int(space.high.max())) > _MAX_FLOAT32_INTEGER
    if not np.can_cast(space.low.dtype, np.float32):
        return True
    try:
        dtype = np.asarray(get_at_path(observation, part.path)).dtype
    except LookupError, TypeError, ValueError:  # `convert` reports a malformed observation
        return False
    return dtype.kind in "fiu" and not np.can_cast(dtype, np.float32)


def _find_changed_path(layout: Layout, env: gymnasium.Env) -> Path | None:
    leaves = dict(iterate_leaves(env.observation_space))
    for part in layout.observations.parts:
        space = leaves.pop(part.path, None)
        if space is None or space.shape != part.shape:
            return part.path
        if isinstance(space, Discrete | MultiDiscrete):
            actual = build_part(part.path, space)
            if (actual.starts, actual.counts) != (part.starts, part.counts):
                return part.path
        elif part.role == "categories" and not is_from_package(env, "minigrid"):
            return part.path
    skipped = [(MASK_KEY,)] * (layout.masks == "observation") + [(MISSION_KEY,)] * is_from_package(
        env, "minigrid"
    )
    added = (
        path for path, space in leaves.items() if path[:1] not in skipped and 0 not in (space.shape or ())
    )
    return next(added, None)


def _describe_part(part: ObservationPart) -> str:
    if part.role == "categories":
        return f"a one-hot vector of {part.size:,}"
    if part.role == "numbers":
        source = f" (from {' x '.join(map(str, part.shape))})" if len(part.shape) > 1 else ""
        return f"a vector of {part.size:,} number{'s' * (part.size > 1)}{source}"
    height, width, channels = part.image
    scale = ", divided by 255" if part.pixels == "uint8" else ""
    return f"an image of {height} x {width} with {channels} channel{'s' * (channels > 1)}{scale}"


def _check_spaces_exist(env: gymnasium.Env) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, name, None), gymnasium.Space):
            raise UsageError(f"The environment's {name} is {space!r}. Set it to one of gymnasium.spaces.")


def _make_unsupported_error(space: gymnasium.Space) -> UsageError:
    return UsageError(
        f"The environment's observations hold {space}, and hpo needs images, numbers or categories of a fixed"
        " size. Wrap it in a gymnasium.ObservationWrapper that gives those."
    )
