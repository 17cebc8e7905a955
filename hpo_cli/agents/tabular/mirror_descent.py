"""Algorithm 2: entropic mirror descent on the loss, independently for each state, in one batch.

Log-probabilities and advantages are float64, `[state, action]`. The objective's samples are the labelled
pairs: those whose advantage is not 0.
"""

from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from hpo_cli.errors import DivergedError
from hpo_cli.objectives.hinge import Objective, PerActionEstimates, Targets, compute_margin_violation
from hpo_cli.objectives.margins import MIN_LEGAL_LOG_PROB, AdaptiveMargin, compute_label_masses

LOG_FLOOR = -500.0  # keeps every legal action's probability positive in float64, however long the run


class Improvement(NamedTuple):
    """The result of `improve_policy`. `[pair]` tensors have an element for each labelled pair."""

    log_new: Tensor  # [state, action]
    margin: Tensor  # [pair]
    margin_violation: Tensor  # [pair] the remaining distance to the margin
    loss: Tensor  # [pair] the remaining weighted loss
    has_both_labels: (
        Tensor  # [state] True if it has labels of both signs, so that there is a problem to solve
    )
    is_capped: Tensor  # [state] True if mirror descent did not solve it
    step_count: int


def improve_policy(
    objective: Objective,
    log_old: Tensor,
    advantage: Tensor,
    progress: float,
    *,
    zeta: float,
    step_size: float,
    max_steps: int,
) -> Improvement:
    """Find a policy in which each labelled action has moved by `zeta` of its margin (Lemma 5).

    Args:
        objective: The classifier, margin, weight and loss.
        log_old: The current log-probabilities.
        advantage: The advantages, whose signs are the labels.
        progress: The used fraction of the step budget, for the margin's schedule.
        zeta: The fraction of the margin at which a state counts as solved.
        step_size: The size of the first mirror descent step, which decays as `1 / sqrt(step)`.
        max_steps: The limit on mirror descent steps.
    """
    pairs = advantage.flatten().nonzero()[:, 0]
    states = pairs // advantage.shape[1]

    def sum_by_state(pair_values: Tensor) -> Tensor:
        return log_old.new_zeros(len(log_old)).index_add_(0, states, pair_values.detach().double())

    targets = _compute_targets(objective, log_old, advantage, pairs, progress)
    _, label, margin, weight = targets
    positive, negative = compute_label_masses(log_old, advantage)
    has_both_labels = (positive > 0) & (negative > 0)
    no_margin = has_both_labels & (sum_by_state(margin) == 0)  # such a state has no stopping criterion

    log_new = best = log_old
    best_loss = torch.full_like(positive, torch.inf)
    gain_per_ratio = log_old.exp() * advantage
    is_adaptive = isinstance(objective.margin, AdaptiveMargin)
    for step in range(max_steps + 1):
        variable = log_new.detach().requires_grad_()
        score = objective.classifier(variable.take(pairs), targets.log_old)
        losses = weight * objective.loss(score, label, margin)
        if not losses.isfinite().all():
            raise DivergedError("The loss is not finite. Try a smaller agent.step_size.")
        unsolved = has_both_labels & (
            sum_by_state(compute_margin_violation(score, label, margin) > (1 - zeta) * margin) > 0
        )
        if not is_adaptive:
            unsolved |= no_margin

        # Line 9, among the iterates that Proposition 1 shows to be no worse than the old policy.
        loss, gain = sum_by_state(losses), (gain_per_ratio * torch.expm1(log_new - log_old)).sum(-1)
        is_better = (loss <= best_loss) & (gain >= 0)
        best, best_loss = (
            torch.where(is_better[:, None], log_new, best),
            torch.where(is_better, loss, best_loss),
        )
        if step == max_steps or not unsolved.any():
            break
        (gradient,) = torch.autograd.grad(losses.sum(), variable)
        next_iterate = _precise_log_softmax(
            log_new - step_size / sqrt(step + 1) * _compute_direction(gradient, log_new)
        )
        log_new = torch.where(unsolved[:, None], next_iterate, log_new)

    if isinstance(objective.margin, AdaptiveMargin):
        best = compute_closed_form_update(
            log_old, advantage, objective.margin.alpha * objective.get_margin_scale(progress)
        )
        unsolved |= no_margin  # the margin underflowed, but there is probability mass to move
    log_new = torch.where(unsolved[:, None], best, log_new).clamp(min=LOG_FLOOR)
    log_new = torch.where(log_old > MIN_LEGAL_LOG_PROB, log_new, log_old)
    score = objective.classifier(log_new.take(pairs), targets.log_old)
    losses = weight * objective.loss(score, label, margin)
    return Improvement(
        log_new,
        margin,
        compute_margin_violation(score, label, margin),
        losses,
        has_both_labels,
        unsolved,
        step,
    )


def _compute_targets(
    objective: Objective, log_old: Tensor, advantage: Tensor, pairs: Tensor, progress: float
) -> Targets:
    """Compute the objective's targets with one row of `PerActionEstimates` per state, to save memory."""
    log_taken, advantages = log_old.take(pairs), advantage.take(pairs)
    label = advantages.sign()
    margin = objective.margin(objective.classifier, log_taken, label, PerActionEstimates(log_old, advantage))
    if isinstance(objective.margin, AdaptiveMargin):
        margin = margin[pairs // advantage.shape[1]]
    return Targets(
        log_taken, label, margin * objective.get_margin_scale(progress), objective.weight(advantages)
    )


def compute_closed_form_update(log_old: Tensor, advantage: Tensor, alpha: float) -> Tensor:
    """Move `alpha` of the negative actions' probability to the positive ones (Equations 27 and 28)."""
    positive, negative = (mass[:, None] for mass in compute_label_masses(log_old, advantage))
    change = torch.where(advantage > 0, alpha * negative / positive, alpha * advantage.sign())
    return _precise_log_softmax(log_old + torch.where(positive > 0, change, 0).log1p())


def _precise_log_softmax(logits: Tensor) -> Tensor:
    """Compute a `log_softmax` over actions that distinguishes a probability of `1 - 1e-20` from 1."""
    largest, argmax = logits.max(-1, keepdim=True)
    shifted = logits - largest
    return shifted - shifted.exp().scatter(-1, argmax, 0).sum(-1, keepdim=True).log1p()


def _compute_direction(gradient: Tensor, log_new: Tensor) -> Tensor:
    """Convert a gradient by log-probabilities to Line 5's by probabilities, with a maximum norm of 1."""
    log_size = gradient.abs().log() - log_new
    return torch.where(gradient == 0, 0, gradient.sign() * (log_size - log_size.amax(-1, keepdim=True)).exp())
