"""Removal of a reward offset by potential-based shaping (Ng, Harada and Russell 1999).

With `t` the step index within the episode, a reward becomes `r - potential[t] + gamma * potential[t + 1]`,
and the potential after a termination is 0. An episode's discounted return then changes only by the constant
`potential[0]`, so the ranking of policies is unchanged for any potential, also if actions end episodes.

`potential[t]` is the mean reward times the expected discounted number of remaining steps, computed from the
observed termination probability at each `t`. If episodes have a fixed length, the result is `r - mean`.
If terminations are unpredictable from `t`, the offset is a survival bonus, and rewards are left unshaped.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from hpo_cli.jit.decorators import kernel
from hpo_cli.protocols import State

MIN_OFFSET_RATIO = 4  # of |mean| to spread. Rewards in {0, 1} have a ratio of at most 2.
MAX_OFFSET_RATIO = 1e13  # above it, the spread is the rounding error of a constant reward
MAX_TRACKED_STEPS = 2**16  # later steps of an episode share one potential
MAX_NOISE_FRACTION = 0.25  # of the spread, for the termination noise at activation
TERMINATION_WINDOW = 32  # episodes in the moving average of a termination probability


@dataclass
class RewardStatistics:
    """The mean of all rewards, and the sums of their absolute and squared deviations from it."""

    count: int = 0
    mean: float = 0.0
    absolute_sum: float = 0.0
    square_sum: float = 0.0

    def update(self, rewards: np.ndarray) -> None:
        """Add `rewards`, of any shape."""
        self.count += rewards.size
        self.mean += float(rewards.sum() - rewards.size * self.mean) / self.count
        deviations = np.abs(rewards - self.mean).ravel()
        self.absolute_sum += float(deviations.sum())
        self.square_sum += float(np.square(deviations).sum())

    def compute_spread(self) -> float:
        """Return a spread that, unlike a standard deviation, does not shrink as a reward becomes sparser."""
        return self.square_sum / self.absolute_sum if self.absolute_sum else 0.0

    def compute_offset_ratio(self) -> float:
        """Return `mean / spread`, or 0 for a constant reward."""
        spread = self.compute_spread()
        return self.mean / spread if abs(self.mean) < MAX_OFFSET_RATIO * spread else 0.0


OffsetCriterion = Callable[[float], bool]  # from the offset ratio to whether to remove the offset


def is_dominant_offset(offset_ratio: float) -> bool:
    """Return True if the mean reward is much larger than what the actions can change."""
    return abs(offset_ratio) > MIN_OFFSET_RATIO


class RewardOffset:
    """The shaping potential, which is 0 unless the rewards satisfy `criterion`."""

    def __init__(self, n_envs: int, gamma: float, criterion: OffsetCriterion) -> None:
        self.is_active = False
        self.potentials = np.zeros(1)  # by step index; the last entry applies to all later steps
        self._gamma, self._criterion = gamma, criterion
        self._statistics = RewardStatistics()
        self._episode_steps = np.zeros(n_envs, np.int64)
        # By step index.
        self._visit_counts = np.zeros(MAX_TRACKED_STEPS, np.int64)
        self._termination_probabilities = np.zeros(MAX_TRACKED_STEPS)
        self._tracked_count = 0

    def update(self, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Update the potential from `[env, step]` arrays, and return the rewards shaped by it."""
        self._statistics.update(rewards)
        step_indices = np.empty(rewards.shape, np.int64)
        tracked_count = _count_terminations(
            terminated,
            truncated,
            self._episode_steps,
            self._visit_counts,
            self._termination_probabilities,
            step_indices,
        )
        self._tracked_count = max(self._tracked_count, tracked_count)
        self.is_active = self._should_be_active()
        self._update_potentials()
        if not self.is_active:
            return rewards
        before, after = (self.potentials.take(step_indices + shift, mode="clip") for shift in (0, 1))
        return rewards + (self._gamma * np.where(terminated, 0, after) - before)

    def restart_episodes(self, env_mask: np.ndarray) -> None:
        """Reset the step index of the environments where `env_mask` is True."""
        self._episode_steps[env_mask] = 0

    def state_dict(self) -> State:
        return {
            "is_active": self.is_active,
            "statistics": asdict(self._statistics),
            "episode_steps": self._episode_steps.copy(),
            "visit_counts": self._visit_counts[: self._tracked_count].copy(),
            "termination_probabilities": self._termination_probabilities[: self._tracked_count].copy(),
        }

    def load_state_dict(self, state: State) -> None:
        self.is_active, self._statistics = state["is_active"], RewardStatistics(**state["statistics"])
        self._episode_steps[...] = state["episode_steps"]
        self._tracked_count = count = len(state["visit_counts"])
        self._visit_counts[count:] = self._termination_probabilities[count:] = 0
        self._visit_counts[:count] = state["visit_counts"]
        self._termination_probabilities[:count] = state["termination_probabilities"]
        self._update_potentials()

    def _should_be_active(self) -> bool:
        """Apply two thresholds with a wide gap, since each switch changes the critic's targets."""
        statistics = self._statistics
        if not (self.is_active or self._criterion(statistics.compute_offset_ratio())):
            return False
        potentials, spread = np.empty(1 + self._tracked_count), statistics.compute_spread()
        noise = _fill_potentials(self._termination_probabilities, statistics.mean, self._gamma, potentials)
        return noise <= (max(abs(statistics.mean), spread) if self.is_active else MAX_NOISE_FRACTION * spread)

    def _update_potentials(self) -> None:
        self.potentials = np.zeros(1 + self.is_active * self._tracked_count)
        if self.is_active:
            mean = self._statistics.mean
            _fill_potentials(self._termination_probabilities, mean, self._gamma, self.potentials)


@kernel
def _count_terminations(
    terminated: np.ndarray,
    truncated: np.ndarray,
    episode_steps: np.ndarray,
    visit_counts: np.ndarray,
    probabilities: np.ndarray,
    step_indices: np.ndarray,
) -> int:
    """Update `probabilities`, fill `step_indices[env, step]`, and return 1 + the highest updated index."""
    tracked_count = 0
    for step in range(terminated.shape[1]):
        for env in range(len(episode_steps)):
            index = step_indices[env, step] = episode_steps[env]
            if index < MAX_TRACKED_STEPS:
                tracked_count = max(tracked_count, index + 1)
                visit_counts[index] = min(visit_counts[index] + 1, TERMINATION_WINDOW)
                probabilities[index] += (terminated[env, step] - probabilities[index]) / visit_counts[index]
            episode_steps[env] = 0 if terminated[env, step] or truncated[env, step] else index + 1
    return tracked_count


@kernel
def _fill_potentials(probabilities: np.ndarray, mean: float, gamma: float, potentials: np.ndarray) -> float:
    """Fill `potentials`, and return the standard deviation that terminations add to a shaped reward."""
    potentials[-1] = mean / (1 - gamma) if gamma < 1 else 0.0
    variance_sum = length = 0.0  # expectations over the rest of the episode
    for index in range(len(potentials) - 2, -1, -1):
        survival, future = 1 - probabilities[index], gamma * potentials[index + 1]
        potentials[index] = mean + survival * future
        variance_sum = survival * (probabilities[index] * future**2 + variance_sum)
        length = 1 + survival * length
    return (variance_sum / max(length, 1.0)) ** 0.5
