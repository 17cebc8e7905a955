"""Adapters that call a user's function as part of an objective.

A margin or a weight is computed once per rollout, so validating every result is cheap.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module

from hpo_cli.errors import UsageError
from hpo_cli.objectives.hinge import Classifier, PerActionEstimates
from hpo_cli.utils.user_modules import list_parameter_names


class InvalidFunctionError(UsageError, ValueError):
    """A user's function raised an exception, or returned a value that an objective cannot use."""


@dataclass(frozen=True)
class CustomMargin:
    function: Callable[[Tensor, Tensor], Tensor]
    name: str

    def __call__(
        self, classifier: Classifier, log_old: Tensor, label: Tensor, per_action: PerActionEstimates | None
    ) -> Tensor:
        if not len(label):  # the tabular agent may have no labeled pair
            return label
        arguments = {"log_old": log_old, "label": label}
        margins = call_user_function(self.function, self.name, arguments).detach().to(log_old)
        _check_non_negative(margins, self.name, arguments)
        return margins


@dataclass(frozen=True)
class CustomWeight:
    function: Callable[[Tensor], Tensor]
    name: str

    def __call__(self, advantages: Tensor) -> Tensor:
        """Return the user's weights, but 0 for a zero advantage, which has no label (Remark 1)."""
        if not len(advantages):
            return advantages
        arguments = {"advantages": advantages}
        weights = call_user_function(self.function, self.name, arguments).detach().to(advantages)
        weights = weights.masked_fill(advantages == 0, 0)
        _check_non_negative(weights, self.name, arguments)
        return weights


def call_user_function(function: Callable[..., Tensor], name: str, arguments: dict[str, Tensor]) -> Tensor:
    """Call `function` on copies of `arguments`, and return its result after checking the shape.

    Args:
        function: The user's function, which must return `[batch]`.
        name: How error messages refer to it.
        arguments: `[batch]` tensors by parameter name. They are passed positionally.
    """
    _check_parameter_order(function, name, list(arguments))
    copies = [argument.clone() for argument in arguments.values()]
    try:
        values = function(*copies)
    except Exception as error:
        raise InvalidFunctionError(
            f"{name} failed ({type(error).__name__}: {error}). "
            f"Write it as a function of the tensors ({', '.join(arguments)}) with torch operations."
        ) from error
    if not isinstance(values, Tensor) or values.shape != copies[0].shape:
        actual = f"shape {list(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        raise InvalidFunctionError(
            f"{name} must return a tensor in the shape of its arguments, {list(copies[0].shape)}, with a "
            f"value for each sample. It returned {actual}."
        )
    for copy, original in zip(copies, arguments.values(), strict=True):
        if not torch.equal(copy, original) and original.isfinite().all():
            raise InvalidFunctionError(
                f"{name} modifies its arguments in place. Write `x = x - y`, not `x -= y`."
            )
    return values


def raise_if_any(
    is_invalid: Tensor, name: str, problem: str, values: Tensor, inputs: dict[str, Tensor], hint: str = ""
) -> None:
    """Raise an `InvalidFunctionError` with the value and the `inputs` of the first invalid sample, if any."""
    if is_invalid.any():
        index = int(is_invalid.nonzero()[0])
        sample = ", ".join(f"{key}={tensor[index].item():.4g}" for key, tensor in inputs.items())
        raise InvalidFunctionError(f"{name} {problem} ({values[index].item():.4g} at {sample}).{hint}")


def _check_non_negative(values: Tensor, name: str, arguments: dict[str, Tensor]) -> None:
    minimum, maximum = map(float, values.aminmax())
    if minimum >= 0 and maximum < torch.inf:
        return
    # Non-finite arguments mean that training has diverged, which the agent reports.
    if all(argument.isfinite().all() for argument in arguments.values()):
        raise_if_any(~values.isfinite(), name, "is not finite", values, arguments)
        hint = " The label already gives the direction."
        raise_if_any(values < 0, name, "is negative", values, arguments, hint)


def _check_parameter_order(function: Callable[..., Tensor], name: str, expected: list[str]) -> None:
    """Reject reordered parameters: all arguments have one shape, so a swap would raise no other error."""
    try:
        actual = list_parameter_names(function.forward if isinstance(function, Module) else function)
    except TypeError, ValueError:  # torch's built-in functions have no signature
        return
    pairs = zip(actual, expected, strict=False)
    if any(parameter != argument and parameter in expected for parameter, argument in pairs):
        raise InvalidFunctionError(
            f"{name} takes ({', '.join(actual)}), but is called with ({', '.join(expected)}), in that order."
        )
