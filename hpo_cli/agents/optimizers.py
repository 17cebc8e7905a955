"""Optimisers with gradient clipping, whose state is stored by parameter name."""

import math
from typing import Any, Literal, Protocol

import torch
from torch import nn

from hpo_cli.agents.loss_terms import Loss
from hpo_cli.errors import DivergedError
from hpo_cli.networks.tensor_copies import copy_to_cpu
from hpo_cli.protocols import State, Stateful
from hpo_cli.utils.timing import Stopwatch

OptimizerKind = Literal["adam", "rmsprop"]


class Optimizer(Stateful, Protocol):
    """Updates a network's parameters, and records the phases of an update on the run's stopwatch."""

    def backward(self, loss: Loss) -> None:
        """Zero the gradients, then backpropagate `loss`."""

    def step(self, learning_rate: float) -> float:
        """Clip the gradient, update the parameters, and return the gradient norm before clipping."""


def require_finite(gradient_norm: float) -> float:
    """Return `gradient_norm`, or raise `DivergedError` if it is infinite or NaN."""
    if not math.isfinite(gradient_norm):
        raise DivergedError(
            "The gradient is no longer finite. Try a lower agent.learning_rate, or "
            "agent.normalize_rewards=true if rewards are large."
        )
    return gradient_norm


class TorchOptimizer:
    """The reference `Optimizer`, on `torch.optim`. `max_norm=None` disables clipping."""

    def __init__(
        self,
        network: nn.Module,
        kind: OptimizerKind,
        eps: float,
        max_norm: float | None,
        stopwatch: Stopwatch,
    ) -> None:
        self._parameters = {
            name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad
        }
        parameters = list(self._parameters.values())
        if kind == "adam":
            self._optimizer: torch.optim.Optimizer = torch.optim.Adam(parameters, eps=eps, fused=True)
        else:
            self._optimizer = TensorFlowRMSprop(parameters, {"eps": eps})
        self._max_norm, self._end_phase = max_norm or math.inf, stopwatch.record_lap
        self.step_count = 0

    def backward(self, loss: Loss) -> None:
        total = loss.to_tensor()
        self._end_phase("loss")
        self._optimizer.zero_grad()
        total.backward()
        for parameter in self._parameters.values():
            if parameter.grad is None:  # Adam would skip it, and its step count would fall behind
                parameter.grad = torch.zeros_like(parameter)
        self._end_phase("backward")

    def step(self, learning_rate: float) -> float:
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), self._max_norm, foreach=True)
        gradient_norm = require_finite(norm.item())
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self.step_count += 1
        self._end_phase("optimizer")
        return gradient_norm

    def state_dict(self) -> State:
        states = {name: self._optimizer.state.get(parameter) for name, parameter in self._parameters.items()}
        exp_avg, exp_avg_sq = (
            copy_to_cpu({name: state[key] for name, state in states.items() if state and key in state})
            for key in ("exp_avg", "exp_avg_sq")
        )
        return {"count": self.step_count, "means": exp_avg, "squares": exp_avg_sq}

    def load_state_dict(self, state: State) -> None:
        self.step_count = state["count"]
        self._optimizer.state.clear()
        for name, exp_avg_sq in state["squares"].items():
            parameter = self._parameters[name]
            self._optimizer.state[parameter] = {
                "step": torch.tensor(float(self.step_count), device=parameter.device),
                "exp_avg": torch.zeros_like(parameter).add_(
                    state["means"].get(name, exp_avg_sq * 0).to(parameter)
                ),
                "exp_avg_sq": torch.zeros_like(parameter).copy_(exp_avg_sq),
            }


class TensorFlowRMSprop(torch.optim.Optimizer):
    """A2C's optimiser. Unlike in PyTorch's, the mean square starts at 1 and `eps` is inside `sqrt`."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if not (state := self.state[parameter]):
                    state["exp_avg_sq"] = torch.ones_like(parameter)
                mean_square = state["exp_avg_sq"].lerp_(parameter.grad.square(), 0.01)
                parameter.addcdiv_(parameter.grad, (mean_square + group["eps"]).sqrt_(), value=-group["lr"])
