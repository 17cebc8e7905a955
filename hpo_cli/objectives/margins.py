"""Margins: the value of `label * score` beyond which the hinge has no gradient. Each returns `[batch]`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus
from torch.special import entr

from hpo_cli.objectives.hinge import Classifier, Margin, PerActionEstimates

# An action with a lower log-probability is illegal: its probability is 0 even in float64.
MIN_LEGAL_LOG_PROB = -1000.0


def compute_label_masses(log_probs: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
    """Return `P+` and `P-`, the `[batch]` probability mass of positive and of negative advantages."""
    if log_probs.ndim != 2 or log_probs.shape != advantages.shape:
        raise ValueError(
            "Log-probabilities and advantages must both be [batch, action], "
            f"but are {list(log_probs.shape)} and {list(advantages.shape)}."
        )
    probabilities = log_probs.exp()
    return (probabilities * (advantages > 0)).sum(-1), (probabilities * (advantages < 0)).sum(-1)


@dataclass(frozen=True)
class AdaptiveMargin:
    """Equation 13, `m = alpha * min(1, P- / P+)`, for any classifier.

    The margin is the classifier's score at a ratio of `1 + m` for the state's least likely legal action.
    """

    alpha: float = 0.5

    def __call__(
        self, classifier: Classifier, log_old: Tensor, label: Tensor, per_action: PerActionEstimates | None
    ) -> Tensor:
        if per_action is None:
            raise ValueError("The adaptive margin needs every action's probability and advantage.")
        log_probs, advantages = per_action
        positive, negative = compute_label_masses(log_probs, advantages)
        m = torch.where(positive > 0, self.alpha * (negative / positive).clamp(max=1), 0)
        min_log_prob = torch.threshold(log_probs, MIN_LEGAL_LOG_PROB, 0).amin(
            -1
        )  # illegal actions are ignored
        return classifier(min_log_prob + m.log1p(), min_log_prob)


@dataclass(frozen=True)
class ConstantMargin:
    """`epsilon`, as PPO's clip range, or `epsilon_positive` for positive labels if that is set."""

    epsilon: float = 0.1
    epsilon_positive: float | None = None

    def __call__(
        self, classifier: Classifier, log_old: Tensor, label: Tensor, per_action: PerActionEstimates | None
    ) -> Tensor:
        margin = torch.full_like(log_old, self.epsilon)
        if self.epsilon_positive is None:
            return margin
        return margin.masked_fill(label > 0, self.epsilon_positive)


@dataclass(frozen=True)
class KlMargin:
    """The score at which the state's KL divergence would be `delta`, as in TRGPPO (arXiv:1901.10314).

    The action's probability moves from `p` to `q` in its label's direction, and the others are rescaled:
    `p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)) = delta`. An unlikely action thus has a wider margin.
    """

    delta: float = 0.001

    def __call__(
        self, classifier: Classifier, log_old: Tensor, label: Tensor, per_action: PerActionEstimates | None
    ) -> Tensor:
        p = log_old.double().exp().clamp(0.01, 0.99)  # as in the authors' code
        direction = torch.where(label < 0, -1, 1)
        # In z = logit(q), the divergence is softplus(z) - p * z - entropy(p). That is convex, so Newton's
        # method converges. It starts from the root of the quadratic approximation.
        target = self.delta + entr(p) + entr(1 - p)
        z = p.logit() + direction * (2 * self.delta / (p * (1 - p))).sqrt()
        for _ in range(6):
            z = z - (softplus(z) - p * z - target) / (z.sigmoid() - p)
        log_ratio = (logsigmoid(z) - p.log()).to(log_old.dtype)
        return direction * classifier(log_old + log_ratio, log_old)


MARGINS: dict[str, Callable[..., Margin]] = {
    "adaptive": AdaptiveMargin,
    "constant": ConstantMargin,
    "kl": KlMargin,
}
