"""HPO's policy loss: label each action taken by the sign of its advantage, and classify with a margin.

With the default objective (see `objectives/hinge.py`), a sample's loss is

    abs(advantage) * max(0, margin - sign(advantage) * (pi_new / pi_old - 1))

The critic differs from PPO's. It learns Q(s, a) for every action, by regressing the taken action's Q on the
lambda-return (`estimates.returns`). A state's value is then `V = sum pi * Q` (`estimates.values`). So `Q - V`
is an advantage for every action, taken or not, which the adaptive margin needs (`estimates.per_action`).
The Gymnasium default has no Q head: its margin is constant, its labels come from GAE and its critic is V.
"""

from dataclasses import dataclass

from torch import Tensor

from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.networks.actor_critic import Prediction
from hpo_cli.objectives.hinge import Objective, Targets
from hpo_cli.settings.agents.on_policy import HpoSettings


@dataclass(frozen=True)
class HpoLoss:
    """A `PolicyLoss` that applies `objective` to the advantages."""

    settings: HpoSettings
    objective: Objective

    def compute_advantages(self, estimates: Estimates) -> Tensor:
        """Return the `[sample]` advantages. Unlike PPO's they are not centred, which would flip labels."""
        # The paper uses the critic's Q(s, a). `agent.labels=gae` uses the return instead, which gives GAE.
        action_values = estimates.critic if self.settings.labels == "q" else estimates.returns
        advantages = action_values - estimates.values
        if self.settings.scale_advantages:
            advantages = advantages / (advantages.square().mean().sqrt() + 1e-12)
        return advantages

    def compute_targets(self, estimates: Estimates, progress: float) -> Targets:
        """Return each sample's old log-probability, label, margin and weight."""
        advantages = self.compute_advantages(estimates)
        return self.objective.compute_targets(estimates.log_old, advantages, estimates.per_action, progress)

    def compute_loss(self, prediction: Prediction, targets: Targets) -> Tensor:
        return self.objective.compute_losses(prediction.log_prob, targets)

    def collect_metrics(self, log_new: Tensor, targets: Targets) -> dict[str, Tensor]:
        past_margin = self.objective.is_past_margin(log_new, targets)
        return {
            "policy/past_margin": past_margin,
            "hinge/active_share": ~past_margin & (targets.label != 0),
            "hinge/mean_margin": targets.margin,
            "hinge/positive_labels": targets.label > 0,
        }

    def compute_profile(self) -> dict[str, list[float]]:
        return self.objective.compute_profile()
