"""`agent.max_kl`: skip the gradient steps of a policy that has moved too far from the old one."""

import numpy as np
from torch import Tensor


def estimate_kl(log_new: np.ndarray, log_old: np.ndarray) -> np.ndarray:
    """Return `ratio - 1 - log(ratio)`, whose mean over the old policy's actions is the KL divergence."""
    log_ratio = log_new - log_old
    return np.expm1(log_ratio.clip(max=20)) - log_ratio


class KlLimit:
    """The limit during one update, whose `[sample]` old log-probabilities are `log_old`."""

    def __init__(self, max_kl: float | None, log_old: Tensor) -> None:
        self._max_kl, self._log_old = max_kl, log_old
        self._initial_kl: float | None = None  # 0, unless a layer such as dropout adds noise

    def is_exceeded(self, indices: np.ndarray, log_new: Tensor) -> bool:
        """Test the KL divergence on the minibatch `indices`. NaN gives False: the optimiser reports it."""
        if self._max_kl is None:
            return False
        kl = float(estimate_kl(log_new.numpy(force=True), self._log_old.numpy(force=True)[indices]).mean())
        if self._initial_kl is None:
            self._initial_kl = kl
        return kl > self._initial_kl + self._max_kl
