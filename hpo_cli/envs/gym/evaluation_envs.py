"""Turning an instance that has been through training into one that plays evaluation episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.wrappers import TimeLimit

from hpo_cli.envs.gym.env_state import Assignment, assign_attributes, freeze_statistics
from hpo_cli.envs.gym.sub_env import SubEnv
from hpo_cli.envs.gym.validation import sample_actions
from hpo_cli.envs.gym.vector_env import GymVectorEnv, generate_env_seeds

_MAX_FINISHING_STEPS = 1_000_000


@dataclass(frozen=True)
class EvaluationSetup:
    seed: np.random.SeedSequence
    step_limit: int | None  # on an episode, for an environment without a time limit
    attributes: Sequence[Assignment]  # the normalizers' moments, pooled over all of training

    def apply(self, envs: GymVectorEnv) -> GymVectorEnv:
        """End the running episode of `envs`, freeze its normalizers, and start episodes from `seed`."""
        finish_episode(envs, self.step_limit)
        sub_envs = []
        for env in (sub_env.env for sub_env in envs.sub_envs):
            assign_attributes(env, self.attributes)
            freeze_statistics(env)
            sub_envs.append(SubEnv(TimeLimit(env, self.step_limit) if self.step_limit else env))
        envs.start(sub_envs, generate_env_seeds(self.seed, envs.n_envs), envs.layout, is_first=False)
        envs.step_limit = self.step_limit
        return envs


def finish_episode(envs: GymVectorEnv, step_limit: int | None) -> None:
    """Play the running episode of a single sub-environment to its end, with random actions.

    A `reset` in mid-episode would carry over whatever a wrapper clears only at an episode's last step.
    """
    episode_length = envs.get_episode_length(0)
    may_be_endless = step_limit and episode_length == envs.step_count  # No episode has ever ended.
    if not episode_length or may_be_endless:
        return
    generator = np.random.default_rng(0)
    for _ in range(step_limit or _MAX_FINISHING_STEPS):
        step = envs.step(
            sample_actions(envs.layout.actions, envs.get_action_masks(), generator), autoreset=False
        )
        if step.terminated[0] or step.truncated[0]:
            return
