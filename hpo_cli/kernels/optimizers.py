"""The compiled equivalent of `TorchOptimizer`: gradient clipping and the update in one pass."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.loss_terms import Loss
from hpo_cli.agents.optimizers import OptimizerKind, require_finite
from hpo_cli.jit.decorators import inline, kernel
from hpo_cli.kernels.parameters import FlatParameters
from hpo_cli.kernels.simd import LANES, load, reduce_sum, store, zeros
from hpo_cli.protocols import State
from hpo_cli.utils.timing import Stopwatch

_UNROLLED_LANES = 4 * LANES


class StepCoefficients(NamedTuple):
    """The scalars of one update, which express either Adam or RMSprop."""

    step_size: float
    beta1: float
    beta2: float
    inner_eps: float
    outer_eps: float
    gradient_scale: float


@inline
def update_vector(
    value: Any, gradient: Any, exp_avg: Any, exp_avg_sq: Any, coefficients: StepCoefficients
) -> tuple[Any, Any, Any]:
    """Apply one update to a SIMD vector of parameters, and return the new value and moments."""
    gradient = gradient * coefficients.gradient_scale
    exp_avg = coefficients.beta1 * exp_avg + (1 - coefficients.beta1) * gradient
    exp_avg_sq = coefficients.beta2 * exp_avg_sq + (1 - coefficients.beta2) * gradient * gradient
    denominator = (exp_avg_sq + coefficients.inner_eps).sqrt() + coefficients.outer_eps
    return value - coefficients.step_size * exp_avg / denominator, exp_avg, exp_avg_sq


@kernel
def _apply_gradients(arrays: tuple[np.ndarray, ...], coefficients: StepCoefficients) -> None:
    values, gradients, exp_avgs, exp_avg_sqs = arrays
    for row in range(len(values) - 1, -1, -1):  # the last rows are still cached from the backward pass
        value, gradient = load(values, row, 0, LANES), load(gradients, row, 0, LANES)
        exp_avg, exp_avg_sq = load(exp_avgs, row, 0, LANES), load(exp_avg_sqs, row, 0, LANES)
        value, exp_avg, exp_avg_sq = update_vector(value, gradient, exp_avg, exp_avg_sq, coefficients)
        store(values, row, 0, value)
        store(exp_avgs, row, 0, exp_avg)
        store(exp_avg_sqs, row, 0, exp_avg_sq)


@kernel
def _compute_norm(flat: np.ndarray) -> float:
    unrolled_sums, remainder_sums = zeros(_UNROLLED_LANES), zeros(LANES)  # unrolled to hide the add latency
    unrolled_end = len(flat) - len(flat) % 4
    for row in range(0, unrolled_end, 4):
        unrolled_sums += load(flat, row, 0, _UNROLLED_LANES) * load(flat, row, 0, _UNROLLED_LANES)
    for row in range(unrolled_end, len(flat)):
        remainder_sums += load(flat, row, 0, LANES) * load(flat, row, 0, LANES)
    return math.sqrt(reduce_sum(unrolled_sums) + reduce_sum(remainder_sums))


@lru_cache(16)
def _get_uniform_gradient(weight: float, size: int) -> Tensor:
    return torch.full((size,), weight / size, dtype=torch.float32)


def _compute_loss_gradient(weight: float | Tensor, size: int) -> Tensor:
    """Return the gradient of `(weight * losses).mean()` with respect to `size` losses."""
    return weight / size if isinstance(weight, Tensor) else _get_uniform_gradient(weight, size)


class FlatOptimizer:
    """Adam or RMSprop on `FlatParameters`, with the same `state_dict()` as `TorchOptimizer`.

    `finish_backward` runs after autograd and backpropagates from its leaves to the parameters.
    """

    def __init__(
        self,
        parameters: FlatParameters,
        kind: OptimizerKind,
        eps: float,
        max_norm: float | None,
        stopwatch: Stopwatch,
        finish_backward: Callable[[], None] = lambda: None,
    ) -> None:
        self.parameters, self.kind, self.eps, self.max_norm = parameters, kind, eps, max_norm
        self._lap, self._finish_backward = stopwatch.record_lap, finish_backward
        self.exp_avg, self.exp_avg_sq = (torch.zeros_like(parameters.values) for _ in range(2))
        buffers = parameters.values, parameters.gradients, self.exp_avg, self.exp_avg_sq
        self._arrays = tuple(buffer.numpy() for buffer in buffers)
        self.load_state_dict({"count": 0, "means": {}, "squares": {}})

    def begin_step(self, learning_rate: float, gradient_scale: float = 1.0) -> StepCoefficients:
        """Increment `step_count` and return the coefficients of that step, with Adam's bias correction."""
        self.step_count += 1
        if self.kind == "rmsprop":
            return StepCoefficients(learning_rate, 0.0, 0.99, self.eps, 0.0, gradient_scale)
        correction1, correction2_sqrt = 1 - 0.9**self.step_count, math.sqrt(1 - 0.999**self.step_count)
        step_size = learning_rate * correction2_sqrt / correction1
        return StepCoefficients(step_size, 0.9, 0.999, 0.0, self.eps * correction2_sqrt, gradient_scale)

    def backward(self, loss: Loss) -> None:
        """Zero the gradients, then backpropagate `loss` from its per-sample terms."""
        self._lap("loss")
        self.parameters.zero_grad()
        terms = [(weight, losses) for weight, losses in loss.terms if losses.requires_grad]
        roots = tuple([losses for _, losses in terms])
        root_gradients = tuple([_compute_loss_gradient(weight, losses.numel()) for weight, losses in terms])
        # Summing the terms and calling `backward()` makes an update 20% slower. `matches_optimizer` checks
        # that this call is equivalent.
        torch.autograd.Variable._execution_engine.run_backward(
            roots, root_gradients, False, False, (), True, True
        )
        self._finish_backward()
        self._lap("backward")

    def step(self, learning_rate: float) -> float:
        """Clip and apply the gradients, and return their norm before clipping."""
        norm = require_finite(_compute_norm(self._arrays[1]))
        scale = 1.0 if self.max_norm is None else min(1.0, self.max_norm / (norm + 1e-6))
        _apply_gradients(self._arrays, self.begin_step(learning_rate, scale))
        self._lap("optimizer")
        return norm

    def state_dict(self) -> State:
        export = self.parameters.export_buffer
        return {"count": self.step_count, "means": export(self.exp_avg), "squares": export(self.exp_avg_sq)}

    def load_state_dict(self, state: State) -> None:
        self.step_count: int = state["count"]
        self.exp_avg.zero_()
        self.exp_avg_sq.fill_(1.0 if self.kind == "rmsprop" else 0.0)
        self.parameters.load_buffer(self.exp_avg, state["means"])
        self.parameters.load_buffer(self.exp_avg_sq, state["squares"])
