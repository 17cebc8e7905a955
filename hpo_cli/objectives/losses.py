"""Alternatives to the hinge loss. Each returns the unweighted loss of each sample.

All arguments are `[batch]`. The formulas use the margin violation `u = margin - label * score`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, softplus

from hpo_cli.objectives.hinge import compute_margin_violation, hinge

_MIN_DIVISOR = 1e-3  # the adaptive margin can be 0


def squared_hinge(score: Tensor, label: Tensor, margin: Tensor) -> Tensor:
    """`max(0, u)^2`, the loss of an L2 support vector machine."""
    return hinge(score, label, margin).square()


def logistic(score: Tensor, label: Tensor, margin: Tensor, temperature: float = 0.1) -> Tensor:
    """`t * log(1 + exp(u / t))`: logistic regression's loss at `t = 1`, and the hinge as `t` approaches 0."""
    return softplus(compute_margin_violation(score, label, margin), beta=1 / temperature)


def quadratic(score: Tensor, label: Tensor, margin: Tensor) -> Tensor:
    """`u^2 / (2 * margin)`, which also penalizes a score beyond the margin.

    With the ratio it is Simple Policy Optimization (arXiv:2401.16025).
    """
    return compute_margin_violation(score, label, margin).square() / (2 * margin.clamp(min=_MIN_DIVISOR))


def leaky_hinge(score: Tensor, label: Tensor, margin: Tensor, slope: float = 0.01) -> Tensor:
    """`max(u, slope * u)`. With the ratio and a negative slope it is PPO with rollback (arXiv:1903.07940)."""
    return leaky_relu(compute_margin_violation(score, label, margin), slope)


def capped_hinge(score: Tensor, label: Tensor, margin: Tensor, cap: float = 2.0) -> Tensor:
    """The hinge, but at most `margin + cap` for a negative label.

    With the ratio it is dual-clip PPO (arXiv:1912.09729), whose `c` is `1 + cap`.
    """
    return hinge(torch.where(label < 0, score.clamp(max=cap), score), label, margin)


def sigmoid(
    score: Tensor, label: Tensor, margin: Tensor, tau: float = 1.05, tau_positive: float | None = None
) -> Tensor:
    """`4 / tau * sigmoid(tau * u)`. With the ratio and a margin of 0 it is SAPO (arXiv:2511.20347)."""
    taus = torch.full_like(margin, tau)
    if tau_positive is not None:
        taus = taus.masked_fill(label > 0, tau_positive)
    return 4 / taus * torch.sigmoid(taus * compute_margin_violation(score, label, margin))


def truncated(score: Tensor, label: Tensor, margin: Tensor) -> Tensor:
    """`-label * score`, where a score above `margin` grows only as `(1 + margin) * log(1 + score)`.

    With the ratio `rho`, its gradient in the log-probability is `-label * min(rho, 1 + margin)`: a policy
    gradient with a truncated importance weight, as in CISPO (arXiv:2506.13585).
    """
    excess = (score - margin).relu()
    return -label * (score - excess + (1 + margin) * torch.log1p(excess / (1 + margin)))


LOSSES: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (hinge, squared_hinge, logistic, quadratic, leaky_hinge, capped_hinge, sigmoid, truncated)
}
