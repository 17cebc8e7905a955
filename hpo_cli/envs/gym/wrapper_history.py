"""Checking whether a run's wrappers have learned something that a policy's observations depend on.

A positive result only makes a loaded policy insist on `make_env()`. It never decides what is saved.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from hpo_cli.envs.gym.adapters import get_adapter
from hpo_cli.envs.gym.env_state import assign_attributes, freeze_statistics, pool_statistics
from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.envs.gym.sub_env import SubEnv
from hpo_cli.envs.gym.validation import check_first_reset, check_first_steps
from hpo_cli.envs.gym.worker import call_in_fork
from hpo_cli.errors import UsageError, WorkerError


class ObservationRecorder(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observations: list[Any] = []

    def observation(self, observation: Any) -> Any:
        self.observations.append(deepcopy(observation))
        return observation


def depends_on_history(env: gymnasium.Env, create_env: Callable[[], gymnasium.Env], layout: Layout) -> bool:
    """Return True if the wrappers of `env` and of a new instance map equal observations to different ones.

    The comparison runs in a fork, so `env` is unchanged.
    """
    transparent_types = gymnasium.RewardWrapper | gymnasium.ActionWrapper
    if all(
        get_adapter(layer) is not None or isinstance(layer, transparent_types)
        for layer in list_layers(env)[:-1]
    ):
        return False

    def compare_wrappers() -> bool:
        new_env = create_env()
        assign_attributes(
            new_env, pool_statistics([env])
        )  # The policy applies Gymnasium's statistics itself.
        (used_inputs, used_outputs), (new_inputs, new_outputs) = (
            _record_trial(stack, create_env().unwrapped, layout) for stack in (env, new_env)
        )
        has_equal_inputs = data_equivalence(used_inputs, new_inputs, exact=True)
        return has_equal_inputs and not all(map(np.allclose, used_outputs, new_outputs, strict=True))

    with suppress(WorkerError, UsageError):
        return call_in_fork(compare_wrappers)
    return False


def _record_trial(env: gymnasium.Env, base_env: gymnasium.Env, layout: Layout) -> tuple[list, list]:
    """Put the wrappers of `env` around `base_env`, and return what goes into them and what comes out."""
    list_layers(env)[-2].env = recorder = ObservationRecorder(base_env)
    freeze_statistics(env)
    sub_env = SubEnv(env)
    return recorder.observations, check_first_steps(
        sub_env, check_first_reset(sub_env), layout, expects_masks=False
    )
