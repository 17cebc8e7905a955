"""Action masks: where an environment provides them, and their validation."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import gymnasium
import numpy as np

from hpo_cli.envs.gym.actions import ActionLayout
from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.observations import SpaceMismatchError
from hpo_cli.errors import UsageError

MASK_KEY = "action_mask"

MaskSource = Literal["observation", "info", "method"]


def find_mask_source(env: gymnasium.Env, info: Any) -> MaskSource | None:
    """Return where `env` provides its action mask, or None. `info` is from a reset."""
    if _observes_mask(env):
        return "observation"
    # The method precedes `info`, since a wrapper that changes the actions defines its own.
    if any(hasattr(layer, "action_masks") for layer in list_layers(env)):
        return "method"
    return "info" if isinstance(info, dict) and MASK_KEY in info else None


def check_mask_is_visible(env: gymnasium.Env) -> None:
    """Raise UsageError if a wrapper removes the action mask from a Dict observation."""
    for wrapper, inner in pairwise(list_layers(env)):
        if _observes_mask(inner) and not _observes_mask(wrapper):
            raise UsageError(
                f"The wrapper {type(wrapper).__name__} hides observation['{MASK_KEY}'], so illegal actions"
                " would be taken. Remove the wrapper (env.observation_type=vector flattens a Dict and keeps"
                " its mask), or give the environment an action_masks() method. To ignore the mask, set"
                " env.masks=false."
            )


def flatten_mask(mask: Any) -> Any:
    """Concatenate a list or tuple with one mask for each choice, and flatten an array with several axes."""
    if isinstance(mask, list | tuple) and mask and hasattr(mask[0], "__len__"):
        try:
            return np.concatenate(mask, axis=None)
        except TypeError, ValueError:  # `convert_masks` reports it
            return mask
    return np.ravel(mask) if getattr(mask, "ndim", 1) > 1 else mask


def convert_masks(masks: Sequence[Any], actions: ActionLayout) -> np.ndarray:
    """Return one mask for each observation as `bool[batch, n_actions]`. Raises `SpaceMismatchError`.

    The masks of several choices are concatenated, as in sb3-contrib.
    """
    try:
        rows = masks if actions.kind == "discrete" else [flatten_mask(mask) for mask in masks]
        batch = np.array(rows).reshape(len(masks), -1)
    except ValueError:
        batch = np.empty((0, 0))
    if batch.shape[1] != actions.n_actions or batch.dtype.kind not in "fiub":
        order = "one for each action"
        if actions.kind != "discrete":
            lengths = f"{list(actions.counts)!s:.80}"
            order = f"one mask for each choice, of lengths {lengths}, concatenated or in a list"
        raise SpaceMismatchError(
            f"the action mask is {masks[0]!r:.80}, and must be {actions.n_actions} flags, {order}"
        )
    legal = batch.astype(bool, copy=False)
    if legal is not batch and (legal != batch).any():
        raise SpaceMismatchError(
            f"the action mask holds {batch[legal != batch][0]}, and must hold 1 (legal) or 0"
        )
    if not (possible := np.logical_or.reduceat(legal, actions.offsets, axis=1)).all():
        choice = f" for choice {np.argwhere(~possible)[0, 1]}" if len(actions.counts) > 1 else ""
        raise SpaceMismatchError(
            f"the action mask leaves no legal action{choice}, though the episode has not terminated"
        )
    return legal


def _observes_mask(env: gymnasium.Env) -> bool:
    space = getattr(env, "observation_space", None)
    return isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces
