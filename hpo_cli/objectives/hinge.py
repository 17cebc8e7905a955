"""HPO's objective: a policy update as classification (Equation 12 of the paper).

    loss = weight * max(0, margin - label * score)

The label is the sign of the action's advantage. The score, from a classifier, says how far the action's
probability has moved: with PPO's, it is `pi_new / pi_old - 1`. Each sample's gradient moves its probability
in the direction of its label until `label * score` exceeds the margin.

With that score, `abs(advantage)` as the weight and the clip range as the margin, this is PPO-clip's loss plus
a constant. The paper's own margin is adaptive: `alpha * min(1, P- / P+)`, where `P+` and `P-` are the old
policy's probability of the state's actions with positive and with negative advantage. `P+` can increase by at
most `P-`, so the margin is small where `P-` is. It needs every action's advantage, which is why HPO's critic
is a Q head.

`classifiers.py`, `margins.py`, `weights.py` and `losses.py` define the options for each part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hpo_cli.objectives.profile import compute_loss_profile


class PerActionEstimates(NamedTuple):
    """Estimates under the old policy, both `[batch, action]`. Illegal actions have probability 0."""

    log_probs: Tensor
    advantages: Tensor


class Targets(NamedTuple):
    """The per-sample values that are constant during an update, all `[batch]`."""

    log_old: Tensor
    label: Tensor
    margin: Tensor
    weight: Tensor


# Each part returns one value per sample.
Classifier = Callable[[Tensor, Tensor], Tensor]  # of (log_new, log_old)
# Of (classifier, log_old, label, per_action). The classifier converts a probability change to a score.
Margin = Callable[[Classifier, Tensor, Tensor, PerActionEstimates | None], Tensor]
Weight = Callable[[Tensor], Tensor]  # of the advantages
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of (score, label, margin)


def compute_margin_violation(score: Tensor, label: Tensor, margin: Tensor) -> Tensor:
    """Return `margin - label * score`, which is negative for a sample beyond its margin."""
    return torch.addcmul(margin, label, score, value=-1)  # as one operation, for speed


def hinge(score: Tensor, label: Tensor, margin: Tensor) -> Tensor:
    """`max(0, margin - label * score)`."""
    return compute_margin_violation(score, label, margin).relu()


@dataclass(frozen=True)
class Objective:
    """One member of the HPO family: `weight * loss(classifier(log_new, log_old), label, margin)`."""

    classifier: Classifier
    margin: Margin
    weight: Weight
    loss: Loss = hinge
    margin_decays: bool = False  # whether the margin decays linearly to 0 over the budget

    def compute_targets(
        self, log_old: Tensor, advantages: Tensor, per_action: PerActionEstimates | None, progress: float
    ) -> Targets:
        """Compute the label, margin and weight of each sample. Call this once per rollout.

        Args:
            log_old: The old policy's log-probabilities of the actions taken, `[batch]`.
            advantages: The advantages of the actions taken, `[batch]`.
            per_action: The estimates for all actions. Only the adaptive margin reads them.
            progress: The fraction of the budget that has been spent.
        """
        label = advantages.sign()
        margin = self.margin(self.classifier, log_old, label, per_action)
        if self.margin_decays:
            margin = margin * self.get_margin_scale(progress)
        targets = Targets(log_old, label, margin, self.weight(advantages))
        if any(tensor.shape != (len(log_old),) for tensor in targets):  # they would broadcast silently
            shapes = [list(tensor.shape) for tensor in targets]
            raise ValueError(f"Targets must all be [batch], but are {shapes}.")
        return targets

    def compute_losses(self, log_new: Tensor, targets: Targets) -> Tensor:
        """Return the `[batch]` weighted losses, given the current policy's `[batch]` log-probabilities."""
        log_old, label, margin, weight = targets
        return weight * self.loss(self.classifier(log_new, log_old), label, margin)

    def is_past_margin(self, log_new: Tensor, targets: Targets) -> Tensor:
        """Return whether `label * score` exceeds the margin, `bool[batch]`."""
        return targets.label * self.classifier(log_new, targets.log_old) > targets.margin

    def get_margin_scale(self, progress: float) -> float:
        """Return the factor on the margin at `progress`, the fraction of the budget that has been spent."""
        return 1 - progress if self.margin_decays else 1.0

    def compute_profile(self) -> dict[str, list[float]]:
        """Return the loss against the probability ratio, for the plot in reports."""

        def compute_reference_losses(log_new: Tensor, log_old: Tensor, advantage: Tensor) -> Tensor:
            log_other = torch.log1p(-log_old.exp())
            per_action = PerActionEstimates(
                torch.stack([log_old, log_other], 1), torch.stack([advantage, -advantage], 1)
            )
            return self.compute_losses(
                log_new, self.compute_targets(log_old, advantage, per_action, progress=0)
            )

        return compute_loss_profile(compute_reference_losses)
