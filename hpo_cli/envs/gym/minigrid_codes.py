"""MiniGrid's observations, whose space declares pixels from 0 to 255 but holds category codes."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.gym.actions import to_flat_tuple
from hpo_cli.envs.gym.layers import get_package_name, list_layers
from hpo_cli.envs.gym.observations import ObservationPart

MISSION_KEY = "mission"
_STATE_COUNT = 4  # a door has three states, and the agent has four directions


def has_text_mission(space: gymnasium.Space) -> bool:
    """Return True if `space` is a Dict whose mission is MiniGrid's text, and not a numeric encoding of it."""
    mission = space.spaces.get(MISSION_KEY) if isinstance(space, gymnasium.spaces.Dict) else None
    return any(get_package_name(base) == "minigrid" for base in type(mission).__mro__)


def read_minigrid_part(part: ObservationPart, env: gymnasium.Env, as_image: bool) -> ObservationPart:
    """Return `part` with its codes one-hot, or unscaled if `as_image`. Other parts are unchanged."""
    from minigrid import wrappers
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    stack = list_layers(env)
    if part.dtype != "uint8" or any(
        isinstance(layer, wrappers.RGBImgObsWrapper | wrappers.RGBImgPartialObsWrapper) for layer in stack
    ):
        return part
    core: Any = env.unwrapped
    views = [core, *(layer for layer in stack if isinstance(layer, wrappers.ViewSizeWrapper))]
    grids = [(core.width, core.height), *((view.agent_view_size,) * 2 for view in views)]
    is_one_hot = any(isinstance(layer, wrappers.OneHotPartialObsWrapper) for layer in stack)
    cell_size = len(OBJECT_TO_IDX) + len(COLOR_TO_IDX) + len(STATE_TO_IDX) if is_one_hot else 3
    if part.shape[-3:] not in [(*grid, cell_size) for grid in grids]:
        return part
    if as_image:
        return replace(part, pixels="float32")
    if is_one_hot:
        return ObservationPart("numbers", part.path, part.shape, part.dtype)
    counts = to_flat_tuple(np.broadcast_to([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _STATE_COUNT], part.shape))
    return ObservationPart("categories", part.path, part.shape, part.dtype, (0,) * len(counts), counts)
