"""The interface that `hpo.py`, `ppo.py` and `a2c.py` implement."""

from typing import Any, Protocol

from torch import Tensor

from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.networks.actor_critic import Prediction


class PolicyLoss(Protocol):
    """The part of an on-policy algorithm that differs between HPO, PPO and A2C."""

    def compute_advantages(self, estimates: Estimates) -> Tensor:
        """Return the `[sample]` advantages of the actions taken."""

    def compute_targets(self, estimates: Estimates, progress: float) -> Any:
        """Return what the loss holds constant during an update, such as the old log-probabilities.

        Args:
            estimates: The rollout's values and returns.
            progress: The fraction of the step budget that has been used.

        Returns:
            A named tuple of scalars and `[sample]` tensors.
        """

    def compute_loss(self, prediction: Prediction, targets: Any) -> Tensor:
        """Return the `[batch]` losses of a minibatch, whose part of the targets is `targets`."""

    def collect_metrics(self, log_new: Tensor, targets: Any) -> dict[str, Tensor]:
        """Return `[sample]` values by TensorBoard tag. Their means are logged."""

    def compute_profile(self) -> dict[str, list[float]]:
        """Return the loss as a function of the probability ratio, which reports plot."""
