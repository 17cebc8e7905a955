"""Detecting a wrapper that changes actions but leaves the action mask as it was."""

from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.gym.actions import build_action_layout
from hpo_cli.envs.gym.adapters import get_adapter
from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.masks import MASK_KEY, flatten_mask
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.errors import UsageError


class MaskGuard(gymnasium.Wrapper):
    """Checks the first action that arrives in each of the agent's steps against the mask of its own layer."""

    def __init__(self, env: gymnasium.Env, source: str, wrapper_names: list[str]) -> None:
        super().__init__(env)
        self._source, self._wrapper_names = source, wrapper_names
        self._layout = build_action_layout(env.action_space)
        self._mask: Any = None
        self.is_armed = False  # A wrapper may repeat an action, which can then be illegal by design.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.is_armed = False
        observation, info = self.env.reset(seed=seed, options=options)
        self._store_mask(observation, info)
        return observation, info

    def step(self, action: Any) -> Any:
        if self.is_armed:
            self.is_armed = False
            self._check_action(action)
        result = self.env.step(action)
        self._store_mask(result[0], result[4])
        return result

    def _store_mask(self, observation: Any, info: Any) -> None:
        holder = info if self._source == "info" else observation
        self._mask = holder.get(MASK_KEY) if isinstance(holder, dict) else None

    def _check_action(self, action: Any) -> None:
        mask = self.env.action_masks if self._source == "method" else self._mask  # type: ignore[attr-defined]
        mask, layout = np.asarray(flatten_mask(mask() if callable(mask) else mask)), self._layout
        indices = np.ravel(action).astype(np.int64) - layout.starts + layout.offsets
        if mask.shape == (layout.n_actions,) and not mask.take(indices, mode="clip").all():
            raise UsageError(
                f"A wrapper ({' or '.join(self._wrapper_names)}) turned a legal action into {action}, which"
                " the environment's action mask forbids. Give the wrapper an action_masks() method for its"
                " own actions, or set env.masks=false."
            )


def insert_mask_guard(env: gymnasium.Env, layout: Layout) -> MaskGuard | None:
    """Return a guard around the layer that provides the mask, if a wrapper of the user's lies outside it."""
    layers = list_layers(env)
    if guards := [layer for layer in layers if isinstance(layer, MaskGuard)]:
        return guards[0]
    has_mask = [layout.masks == "method" and hasattr(layer, "action_masks") for layer in layers]
    index = has_mask.index(True) if any(has_mask) else len(layers) - 1
    transparent_types = gymnasium.ObservationWrapper | gymnasium.RewardWrapper
    names = [
        type(layer).__name__
        for layer in layers[:index]
        if get_adapter(layer) is None and not isinstance(layer, transparent_types)
    ]
    is_discrete = isinstance(
        layers[index].action_space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete
    )
    if not (layout.masks and names and is_discrete):
        return None
    layers[index - 1].env = guard = MaskGuard(layers[index], layout.masks, names)
    return guard
