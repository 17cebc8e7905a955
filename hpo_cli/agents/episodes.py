"""Per-episode accumulators of rewards."""

import numpy as np
import torch
from torch import Tensor

from hpo_cli.jit.decorators import kernel
from hpo_cli.protocols import Episodes, State


def _allocate_episodes(count: int) -> Episodes:
    dtypes = (np.int64, np.int64, np.float64, np.int64, np.bool_)
    return Episodes(*[np.empty(count, dtype) for dtype in dtypes])


NO_EPISODES = _allocate_episodes(0)


class EpisodeStatistics:
    """The return and length of each sub-environment's running episode."""

    def __init__(self, n_envs: int) -> None:
        self._returns = np.zeros(n_envs, np.float64)
        self._lengths = np.zeros(n_envs, np.int64)

    def add(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> Episodes:
        """Accumulate `[env, step]` arrays, and return the episodes that ended in them."""
        ended = terminated | truncated
        count = int(np.count_nonzero(ended))
        episodes = _allocate_episodes(count) if count else NO_EPISODES
        _accumulate_episodes(self._returns, self._lengths, rewards, ended, truncated, episodes)
        return episodes

    def restart_episodes(self, env_mask: np.ndarray) -> None:
        """Discard the running episodes of the environments where `env_mask` is True."""
        self._returns[env_mask] = self._lengths[env_mask] = 0

    def state_dict(self) -> State:
        return {"returns": self._returns.copy(), "lengths": self._lengths.copy()}

    def load_state_dict(self, state: State) -> None:
        self._returns[...] = state["returns"]
        self._lengths[...] = state["lengths"]


class DiscountedSums:
    """The discounted reward sum of each sub-environment's running episode, for reward normalisation."""

    def __init__(self, n_envs: int, gamma: float) -> None:
        self.sums, self._gamma = np.zeros(n_envs), gamma

    def update(self, rewards: np.ndarray, ended: np.ndarray) -> Tensor:
        """Accumulate `[env, step]` arrays, and return the sum after each step."""
        history = np.empty(rewards.shape)
        _accumulate_discounted_sums(self.sums, rewards, ended, self._gamma, history)
        return torch.from_numpy(history)


@kernel
def _accumulate_discounted_sums(
    sums: np.ndarray, rewards: np.ndarray, ended: np.ndarray, gamma: float, history: np.ndarray
) -> None:
    for env in range(len(sums)):
        for step in range(rewards.shape[1]):
            history[env, step] = gamma * sums[env] + rewards[env, step]
            sums[env] = 0.0 if ended[env, step] else history[env, step]


@kernel
def _accumulate_episodes(
    returns: np.ndarray,
    lengths: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
    truncated: np.ndarray,
    episodes: Episodes,
) -> None:
    n_envs, n_steps = rewards.shape
    count = 0
    for step in range(n_steps):
        for env in range(n_envs):
            returns[env] += rewards[env, step]
            lengths[env] += 1
            if ended[env, step]:
                episodes.steps[count], episodes.envs[count] = (step + 1) * n_envs, env
                episodes.returns[count], episodes.lengths[count] = returns[env], lengths[env]
                episodes.truncated[count] = truncated[env, step]
                returns[env] = lengths[env] = 0
                count += 1
