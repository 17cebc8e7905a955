"""An additional divisor of normalised rewards, which keeps Rainbow's values inside its support."""

import numpy as np

from hpo_cli.protocols import State

MAX_SUPPORT_FRACTION = 0.8  # for a target's mean; the remainder is for its distribution's tails


class SupportScale:
    """A factor that starts at 1 and grows when a target's mean approaches `v_min` or `v_max`.

    The standard deviation of observed returns does not bound the values: after a truncation they include
    steps that no episode takes, and a rare reward is many standard deviations large.

    The target network's outputs are in units of the factor at its last synchronisation, so targets are
    converted to the current units, as in PopArt (van Hasselt et al. 2016).
    """

    def __init__(self, v_min: float, v_max: float) -> None:
        # A positive factor cannot move a value towards a bound that has the other sign.
        self._lower = MAX_SUPPORT_FRACTION * v_min if v_min < 0 else -np.inf
        self._upper = MAX_SUPPORT_FRACTION * v_max if v_max > 0 else np.inf
        self.factor = self._target_factor = 1.0

    def rescale_targets(
        self, returns: np.ndarray, discounts: np.ndarray, next_values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Grow the factor to fit the targets `returns + discounts * next_values`, each `[sample]`.

        Returns:
            The returns and discounts that give those targets in the current units.
        """
        means = returns + discounts * self._target_factor * next_values
        self.factor = max(self.factor, float(means.max()) / self._upper, float(means.min()) / self._lower)
        return returns / self.factor, discounts * (self._target_factor / self.factor)

    def synchronize_target(self) -> None:
        """Record that the online network has been copied to the target network."""
        self._target_factor = self.factor

    def reset_factor(self, factor: float = 1.0) -> None:
        """Set the factor of both networks."""
        self.factor = self._target_factor = factor

    def state_dict(self) -> State:
        return {"factor": self.factor, "target_factor": self._target_factor}

    def load_state_dict(self, state: State) -> None:
        self.factor, self._target_factor = state["factor"], state["target_factor"]
