"""Validation of a user's classifier, margin, weight and loss on a grid of inputs, before a run starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hpo_cli.objectives.custom import InvalidFunctionError, call_user_function, raise_if_any
from hpo_cli.objectives.hinge import Classifier, Objective, PerActionEstimates, Targets

_DTYPES = (torch.float64, torch.float32)  # of the tabular solver and of the networks
_OLD_PROBABILITIES = (0.25, 0.5, 0.75, 1 / 6, 0.05, 0.9, 0.999, 1e-3, 1e-6)
_RATIOS = (1e-3, 0.1, 0.3, 0.5, 0.67, 0.8, 0.9, 0.99, 1.0, 1.01, 1.1, 1.2, 1.5, 2.0, 4.0, 10.0, 100.0)
_LOSS_RATIOS = _RATIOS[1:-2]  # a narrower range, since a loss may grow exponentially in the score
_ADVANTAGES = (1.0, -1.0, 0.3, -0.3, 3.0, -3.0, 1e-3, -1e-3, 0.0)
_FINITE_DIFFERENCE_STEP = 1e-6
_NONDETERMINISTIC = "returns a different value when it is called again"
_NONDETERMINISTIC_HINT = (
    " It must not sample random numbers or keep state, since a run could then not be repeated or resumed."
)


@dataclass(frozen=True)
class _FunctionTester:
    """Evaluates a classifier or a loss on test inputs, and differentiates it by its first argument."""

    function: Callable[..., Tensor]
    name: str
    arguments: dict[str, Tensor]
    reported_inputs: dict[str, Tensor]  # the values by which an error message identifies a sample

    def compute_values(self, offset: float = 0) -> Tensor:
        """Return the function's values with `offset` added to its first argument."""
        key, first = next(iter(self.arguments.items()))
        return call_user_function(self.function, self.name, self.arguments | {key: first + offset})

    @torch.enable_grad()
    def compute_gradient(self) -> Tensor:
        key, first = next(iter(self.arguments.items()))
        variable = first.clone().requires_grad_()
        values = call_user_function(self.function, self.name, self.arguments | {key: variable})
        try:
            (gradient,) = torch.autograd.grad(values.sum(), variable)
        except RuntimeError as error:
            message = f"{self.name} is not differentiable in {key} by torch ({error})."
            raise InvalidFunctionError(message) from error
        self.raise_if_any(~gradient.isfinite(), "is not differentiable: its gradient is not finite", gradient)
        return gradient

    def check_elementwise(self, values: Tensor) -> None:
        """Check that a second call, and calls on chunks of the batch, reproduce `values`."""
        self.raise_if_any(self.compute_values() != values, _NONDETERMINISTIC, values, _NONDETERMINISTIC_HINT)
        chunks = zip(*(argument.tensor_split(7) for argument in self.arguments.values()), strict=True)
        chunk_values = [
            call_user_function(self.function, self.name, dict(zip(self.arguments, chunk, strict=True)))
            for chunk in chunks
        ]
        problem = "is not elementwise: a sample's value depends on other samples"
        self.raise_if_any(~torch.cat(chunk_values).isclose(values, rtol=1e-4, atol=1e-6), problem, values)

    def raise_if_any(self, is_invalid: Tensor, problem: str, values: Tensor, hint: str = "") -> None:
        raise_if_any(is_invalid, self.name, problem, values, self.reported_inputs, hint)


def check_classifier(classifier: Classifier, name: str) -> None:
    """Raise unless `classifier` is 0 at the old policy, increasing in `log_new`, and differentiable.

    The adaptive and KL margins are derived from the classifier, and rely on the first two properties.
    """
    for dtype in _DTYPES:
        pi_old, ratio = _create_grid(dtype, _OLD_PROBABILITIES, _RATIOS)
        log_old, is_unchanged = pi_old.log(), ratio == 1
        log_new = (log_old + ratio.log()).clamp(max=0)
        arguments = {"log_new": log_new, "log_old": log_old}
        tester = _FunctionTester(classifier, name, arguments, {"pi_old": pi_old, "pi_new": log_new.exp()})
        values, tolerance = tester.compute_values(), 100 * torch.finfo(dtype).eps
        if not values.is_floating_point():
            raise InvalidFunctionError(f"{name} must return a tensor of floats, not of {values.dtype}.")
        tester.raise_if_any(~values.isfinite(), "is not finite", values)
        is_nonzero = values.abs() > tolerance
        tester.raise_if_any(is_unchanged & is_nonzero, "is not zero where log_new == log_old", values)
        increments = values - values.roll(1)
        has_larger_input = (log_new > log_new.roll(1)) & (pi_old == pi_old.roll(1))
        decreases = increments < -tolerance * values.abs().clamp(min=1)
        tester.raise_if_any(has_larger_input & decreases, "is not increasing in log_new", values)
        if dtype != torch.float64:
            continue
        # It may saturate far from the old policy, as tanh does, but not within the range of the margins.
        is_flat = has_larger_input & ((log_new - log_old).abs() < math.log(1.55)) & (increments <= 0)
        tester.raise_if_any(is_flat, "is not increasing in log_new, but flat", values)
        tester.check_elementwise(values)

        gradient = tester.compute_gradient()
        steps = -_FINITE_DIFFERENCE_STEP, _FINITE_DIFFERENCE_STEP
        left, right = ((tester.compute_values(step) - values) / step for step in steps)
        # At a kink, any subgradient between the two one-sided derivatives is valid.
        slack = 1e-3 * gradient.abs() + 1e-7
        agrees = (gradient >= left.minimum(right) - slack) & (gradient <= left.maximum(right) + slack)
        problem = "is not differentiable: torch's gradient differs from its finite difference"
        tester.raise_if_any(~agrees & (log_new < 0), problem, gradient)
        problem = "has no gradient where log_new == log_old, so training cannot start"
        tester.raise_if_any(is_unchanged & (gradient <= 0), problem, gradient)


def check_objective(objective: Objective, loss_name: str) -> None:
    """Raise unless the margin, the weight and the loss of `objective` work together.

    A custom margin or weight also validates its own results (`custom.py`). A loss may be two-sided, have
    kinks or stop gradients, but at a score of 0 its gradient must move the score toward the label.
    """
    for dtype in _DTYPES:
        pi_old, advantage, other_sign, ratio = _create_grid(
            dtype, _OLD_PROBABILITIES, _ADVANTAGES, (-1, 1), _LOSS_RATIOS
        )
        # Two actions per state. Where both have the same label, the adaptive margin is 0.
        per_action = PerActionEstimates(
            torch.stack([pi_old, 1 - pi_old], 1).log(), torch.stack([advantage, other_sign * advantage], 1)
        )
        targets = objective.compute_targets(pi_old.log(), advantage, per_action, progress=0)
        repeated = objective.compute_targets(pi_old.log(), advantage, per_action, progress=0)
        inputs = {"log_old": targets.log_old, "advantage": advantage}
        for part in ("margin", "weight"):
            values = getattr(targets, part)
            differs = getattr(repeated, part) != values
            raise_if_any(differs, f"{part}.fn", _NONDETERMINISTIC, values, inputs, _NONDETERMINISTIC_HINT)
        if not targets.weight.any():
            raise InvalidFunctionError(
                f"weight.fn is 0 for all tested advantages, from {min(_ADVANTAGES):g} to "
                f"{max(_ADVANTAGES):g}, so on those nothing would be learned."
            )
        score = objective.classifier((targets.log_old + ratio.log()).clamp(max=0), targets.log_old)
        arguments = {"score": score.detach(), "label": targets.label, "margin": targets.margin}
        _check_loss(_FunctionTester(objective.loss, loss_name, arguments, arguments), targets, ratio == 1)


def _check_loss(tester: _FunctionTester, targets: Targets, is_unchanged: Tensor) -> None:
    values, has_margin = tester.compute_values(), targets.margin > 0
    tester.raise_if_any(~values.isfinite() & has_margin, "is not finite", values)
    hint = " The margin can be 0: divide by margin.clamp(min=1e-3), or use margin=constant."
    tester.raise_if_any(~values.isfinite(), "is not finite", values, hint)
    tester.check_elementwise(values)
    gradient = tester.compute_gradient()
    step_toward_label = -targets.label * gradient * is_unchanged
    if has_margin.any():
        step_toward_label = step_toward_label * has_margin  # a sample with a margin of 0 need not move
    problem = "has a gradient that moves the score against the label"
    hint = " At a score of 0 it must decrease as label * score increases."
    tester.raise_if_any(step_toward_label < -1e-6, problem, gradient, hint)
    if not (step_toward_label > 0).any():
        hint = "" if has_margin.any() else " Its margin is always 0; try a positive one."
        raise InvalidFunctionError(
            f"{tester.name} has no gradient at a score of 0, so training cannot start.{hint}"
        )


def _create_grid(dtype: torch.dtype, *axes: tuple[float, ...]) -> tuple[Tensor, ...]:
    """Return the Cartesian product of `axes` as one `[batch]` tensor per axis. The last varies fastest."""
    return torch.cartesian_prod(*(torch.tensor(axis, dtype=dtype) for axis in axes)).T.contiguous().unbind()
