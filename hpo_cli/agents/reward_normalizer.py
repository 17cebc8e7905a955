"""`agent.normalize_rewards`: remove an offset, and estimate the scale of what remains."""

import numpy as np

from hpo_cli.agents.episodes import DiscountedSums
from hpo_cli.agents.reward_offset import OffsetCriterion, RewardOffset, is_dominant_offset
from hpo_cli.networks.reward_scale import RewardScale
from hpo_cli.protocols import State


class RewardNormalizer:
    """Maintains `scale`, which belongs to the network, and `offset`. With `scale=None` it is the identity."""

    def __init__(
        self,
        scale: RewardScale | None,
        n_envs: int,
        gamma: float,
        criterion: OffsetCriterion = is_dominant_offset,
    ) -> None:
        self.offset = RewardOffset(n_envs, gamma, criterion)
        self._scale = scale
        self._discounted = DiscountedSums(n_envs, gamma)

    def update(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Update the statistics from `[env, step]` arrays, and return the normalised rewards."""
        if self._scale is None:
            return rewards
        was_active = self.offset.is_active
        rewards = self.offset.update(rewards, terminated, truncated)
        if self.offset.is_active != was_active:  # the earlier sums are of other rewards
            self._scale.load_state_dict(RewardScale().state_dict())
            self._discounted.sums[...] = 0
        self._scale.update(self._discounted.update(rewards, terminated | truncated))
        return rewards / self._scale.compute_divisor()

    def restart_episodes(self, env_mask: np.ndarray) -> None:
        """Discard the running episodes of the environments where `env_mask` is True."""
        self._discounted.sums[env_mask] = 0
        self.offset.restart_episodes(env_mask)

    def state_dict(self) -> State:
        return {"discounted_sums": self._discounted.sums.copy(), "offset": self.offset.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._discounted.sums[...] = state["discounted_sums"]
        self.offset.load_state_dict(state["offset"])
