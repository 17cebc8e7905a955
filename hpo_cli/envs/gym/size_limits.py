"""Limits on the size of an environment's spaces, checked before any array of that size is allocated."""

from math import prod

import gymnasium
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple

from hpo_cli.errors import UsageError

MAX_ACTION_SIZE = 1_000_000
MAX_OBSERVATION_SIZE = 20_000_000


def check_space_sizes(env: gymnasium.Env, frame_count: int = 1) -> None:
    """Raise `UsageError` if a space of `env` exceeds its limit with `frame_count` stacked frames."""
    action_size = _count_values(getattr(env, "action_space", None))
    if action_size > MAX_ACTION_SIZE:
        raise UsageError(
            f"The environment's action_space has {action_size:,} actions, and the limit is"
            f" {MAX_ACTION_SIZE:,}. Factor it into a MultiDiscrete space, whose sizes add up, or reduce it"
            " with a gymnasium.ActionWrapper."
        )
    frame_size = _count_values(getattr(env, "observation_space", None))
    if frame_size * frame_count > MAX_OBSERVATION_SIZE:
        stack = f" ({frame_count:,} stacked frames of {frame_size:,})" if frame_count > 1 else ""
        fix = "Stack fewer frames (env.frame_stack), or reduce it" if frame_count > 1 else "Reduce it"
        raise UsageError(
            f"An observation has {frame_size * frame_count:,} values{stack}, and the limit is"
            f" {MAX_OBSERVATION_SIZE:,}. {fix} with a gymnasium.ObservationWrapper."
        )


def _count_values(space: object) -> int:
    """Return the size of a flattened sample, with categories one-hot, or 0 if `space` has no fixed shape."""
    if isinstance(space, Dict):
        return sum(map(_count_values, space.spaces.values()))
    if isinstance(space, Tuple):
        return sum(map(_count_values, space.spaces))
    if isinstance(space, Discrete):
        return int(space.n)
    if isinstance(space, MultiDiscrete):
        return int(space.nvec.sum(dtype=float))  # An integer sum could overflow.
    shape = getattr(space, "shape", None)
    return 0 if shape is None else prod(shape)
