"""Validation and conversion of the sub-environments' rewards, observations and masks, in batches."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.mask_guard import insert_mask_guard
from hpo_cli.envs.gym.masks import MASK_KEY, convert_masks, flatten_mask
from hpo_cli.envs.gym.observations import SpaceMismatchError, get_at_path
from hpo_cli.envs.gym.spaces import Layout

_MAX_REWARD = 1e100  # the variance of returns must fit in float64


def convert_rewards(rewards: Sequence[Any]) -> np.ndarray:
    """Return `float64[batch]`. Raises `SpaceMismatchError` unless each reward is one finite number."""
    try:
        batch = np.array(rewards, np.float64)
        if batch.ndim != 1:
            batch = batch.reshape(len(rewards))
    except TypeError, ValueError:
        if any(np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "fiub" for reward in rewards):
            raise SpaceMismatchError(f"the reward is {rewards[0]!r:.60}, and must be one number") from None
        batch = np.array([np.asarray(reward).item() for reward in rewards], np.float64)
    # One dot product is the fastest test, and NaN fails both comparisons.
    if not np.vdot(batch, batch) <= _MAX_REWARD and not np.abs(batch).max() <= _MAX_REWARD:
        raise SpaceMismatchError(
            f"the reward is {rewards[0]}, and must be a finite number within {_MAX_REWARD:g} of 0"
        )
    return batch


class MaskReader:
    """Reads one sub-environment's mask from the source that the layout names."""

    def __init__(self, env: gymnasium.Env, layout: Layout) -> None:
        self._source, self._path = layout.masks, layout.observations.mask_path or ()
        self._all_legal = np.ones(layout.actions.n_actions, bool)
        self._guard = insert_mask_guard(env, layout)
        if layout.masks == "method":
            self._owner = next(layer for layer in list_layers(env) if hasattr(layer, "action_masks"))

    def __call__(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Any:
        if self._guard:
            self._guard.is_armed = True
        if terminated:
            return self._all_legal
        if self._source == "method":
            mask = self._owner.action_masks
            mask = mask() if callable(mask) else mask
        elif self._source == "info":
            mask = info.get(MASK_KEY)
        else:
            mask = get_at_path(observation, self._path) if MASK_KEY in observation else None
        if mask is None and truncated:
            return self._all_legal
        return flatten_mask(mask)


def convert_observations(
    layout: Layout, observations: Sequence[Any], masks: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the agent's input `[batch, ...]` and masks `[batch, n_actions]`. Raises `SpaceMismatchError`."""
    batch = layout.observations.convert(observations)
    return batch, None if masks is None else convert_masks(masks, layout.actions)
