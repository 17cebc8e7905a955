"""A2C's policy loss: the vanilla policy gradient (Mnih et al. 2016)."""

from typing import NamedTuple

from torch import Tensor

from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.networks.actor_critic import Prediction
from hpo_cli.objectives.profile import compute_loss_profile


class A2cTargets(NamedTuple):
    advantages: Tensor


class A2cLoss:
    """A `PolicyLoss`: `-advantage * log pi(action)`."""

    def compute_advantages(self, estimates: Estimates) -> Tensor:
        return estimates.returns - estimates.values

    def compute_targets(self, estimates: Estimates, progress: float) -> A2cTargets:
        return A2cTargets(self.compute_advantages(estimates))

    def compute_loss(self, prediction: Prediction, targets: A2cTargets) -> Tensor:
        return -targets.advantages * prediction.log_prob

    def collect_metrics(self, log_new: Tensor, targets: A2cTargets) -> dict[str, Tensor]:
        return {}

    def compute_profile(self) -> dict[str, list[float]]:
        return compute_loss_profile(lambda log_new, log_old, advantages: -advantages * (log_new - log_old))
