"""Scalar losses that are weighted sums of means, evaluated lazily.

`mean(a) + 0.5 * mean(b)` has the gradient of `a.mean() + 0.5 * b.mean()`. It keeps the per-sample values, so
that the compiled backend can start backpropagation from them: on a small network, the autograd nodes of the
means and sums would add a fifth to the time of an update.
"""

import torch
from torch import Tensor

Term = tuple[float | Tensor, Tensor]  # a scalar or `[batch]` weight, and `[batch]` values


class Loss:
    """A scalar loss for `Optimizer.backward`. It supports `+`, `-` and `coefficient * loss`."""

    __slots__ = ("terms",)

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms

    def __add__(self, other: Loss) -> Loss:
        return Loss(self.terms + other.terms)

    def __sub__(self, other: Loss) -> Loss:
        return Loss(self.terms + [(-weight, values) for weight, values in other.terms])

    def __rmul__(self, coefficient: float) -> Loss:
        return Loss([(coefficient * weight, values) for weight, values in self.terms])

    def to_tensor(self) -> Tensor:
        """Evaluate the loss as a differentiable scalar."""
        return torch.stack([(weight * values).mean() for weight, values in self.terms]).sum()


def mean(values: Tensor, weights: float | Tensor = 1.0) -> Loss:
    """Return the loss `(weights * values).mean()` of `[batch]` values."""
    return Loss([(weights, values)])
