"""PPO's policy loss (Schulman et al. 2017) in its usual form, as a reference for the hinge."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.networks.actor_critic import Prediction
from hpo_cli.objectives.profile import compute_loss_profile
from hpo_cli.settings.agents.on_policy import PpoSettings


class PpoTargets(NamedTuple):
    log_old: Tensor
    advantages: Tensor
    clip: float


def compute_clipped_loss(log_new: Tensor, log_old: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Return `-min(ratio * A, clip(ratio) * A)`. The clipped term has no gradient where it is smaller."""
    ratio = torch.exp(log_new - log_old)
    unclipped, clipped = ratio * advantages, ratio.detach().clamp(1 - clip, 1 + clip) * advantages
    # Inside the clip range the terms are equal, and there `minimum` and `clamp` would halve the gradient.
    return -torch.where(unclipped <= clipped, unclipped, clipped)


@dataclass(frozen=True)
class PpoLoss:
    """A `PolicyLoss`: the clipped surrogate objective."""

    settings: PpoSettings

    def compute_advantages(self, estimates: Estimates) -> Tensor:
        return estimates.returns - estimates.values

    def compute_targets(self, estimates: Estimates, progress: float) -> PpoTargets:
        clip_scale = 1 - progress if self.settings.clip_schedule == "linear" else 1
        return PpoTargets(
            estimates.log_old, self.compute_advantages(estimates), self.settings.clip_range * clip_scale
        )

    def compute_loss(self, prediction: Prediction, targets: PpoTargets) -> Tensor:
        log_old, advantages, clip = targets
        if self.settings.normalize_advantage and len(advantages) > 1:  # one sample has no standard deviation
            std, mean = torch.std_mean(advantages)
            advantages = (advantages - mean) / (std + 1e-8)
        return compute_clipped_loss(prediction.log_prob, log_old, advantages, clip)

    def collect_metrics(self, log_new: Tensor, targets: PpoTargets) -> dict[str, Tensor]:
        ratio_change = torch.expm1(log_new - targets.log_old)
        return {
            "policy/past_margin": targets.advantages.sign() * ratio_change > targets.clip,
            "ppo/clipped_share": ratio_change.abs() > targets.clip,
        }

    def compute_profile(self) -> dict[str, list[float]]:
        return compute_loss_profile(partial(compute_clipped_loss, clip=self.settings.clip_range))
