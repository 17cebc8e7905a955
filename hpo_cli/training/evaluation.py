"""Evaluation of a policy on environments that are separate from the training environments."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from hpo_cli.protocols import Actor, VectorEnv

EnvOpener = Callable[[int, np.random.SeedSequence], VectorEnv]

# Training spawns the seed's children from index 0, so it never reaches this spawn key.
_EVALUATION_SPAWN_KEY = 2**31
_MAX_ENVS = 32


class EvaluatedEpisodes(NamedTuple):
    """The `[episode]` results of an evaluation, and the environment steps that it took."""

    returns: np.ndarray
    lengths: np.ndarray
    truncated: np.ndarray
    steps: int
    is_complete: bool  # false if the evaluation was stopped
    step_limit_count: int  # the number of episodes truncated at the step limit that evaluation adds

    @property
    def note(self) -> str | None:
        if not self.step_limit_count:
            return None
        return (
            f"Evaluation truncated {self.step_limit_count} of its {len(self.returns)} episodes at"
            f" {self.lengths.max():,.0f} steps, since the environment has no time limit, and counted their"
            " returns so far. To choose the limit, set env.max_episode_steps."
        )


def spawn_evaluation_seeds(seed: int) -> list[np.random.SeedSequence]:
    """Return the seed of the evaluation environments and the seed of the policy's action sampling."""
    return np.random.SeedSequence(seed, spawn_key=(_EVALUATION_SPAWN_KEY,)).spawn(2)


def evaluate_policy(
    actor: Actor,
    open_envs: EnvOpener,
    episodes: int,
    seed: int,
    greedy: bool,
    should_stop: Callable[[], bool] = lambda: False,
) -> EvaluatedEpisodes:
    """Open evaluation environments with `open_envs`, and call `play_episodes` on them."""
    with closing(open_envs(count_evaluation_envs(episodes), spawn_evaluation_seeds(seed)[0])) as envs:
        return play_episodes(actor, envs, episodes, seed, greedy, should_stop)


def count_evaluation_envs(episode_count: int) -> int:
    """Return about `sqrt(episode_count)`: batching saves time, but all step until the slowest finishes."""
    return min(math.isqrt(episode_count - 1) + 1, _MAX_ENVS)


def play_episodes(
    actor: Actor,
    envs: VectorEnv,
    episode_count: int,
    seed: int,
    greedy: bool,
    should_stop: Callable[[], bool],
) -> EvaluatedEpisodes:
    """Play `episode_count` episodes, or fewer on `should_stop()` or if one reaches `envs.step_limit`.

    Each sub-environment plays a fixed number. Taking the first episodes to end would favor short ones.
    """
    remaining = np.bincount(np.arange(episode_count) % envs.n_envs)
    runner = actor.create_episode_runner(envs, spawn_evaluation_seeds(seed)[1], greedy)
    step_limit = getattr(envs, "step_limit", None)
    outcomes, step_count, step_limit_count = [], 0, 0
    while remaining.any() and not should_stop():
        chunk_steps = min(max(step_count // 4, 32), 512)
        episodes = runner.run_steps(chunk_steps)
        step_count += chunk_steps
        for env_index, episode_return, length, truncated in zip(*episodes[1:], strict=True):
            if not remaining[env_index]:
                continue
            remaining[env_index] -= 1
            outcomes.append((episode_return, length, truncated))
            if truncated and length == step_limit:  # at most one such episode per sub-environment
                remaining[env_index], step_limit_count = 0, step_limit_count + 1
    returns, lengths, truncations = np.array(outcomes, dtype=np.float64).reshape(-1, 3).T
    total_steps = step_count * envs.n_envs + getattr(envs, "setup_steps", 0)
    return EvaluatedEpisodes(
        returns, lengths, truncations.astype(bool), total_steps, not remaining.any(), step_limit_count
    )
