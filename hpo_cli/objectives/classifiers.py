"""Classifiers: the change of an action's probability, as a function of `log_new` and `log_old`.

Each is elementwise, is 0 where `log_new == log_old`, and increases with `log_new`.
"""

import torch
from torch import Tensor

from hpo_cli.objectives.hinge import Classifier


def ratio(log_new: Tensor, log_old: Tensor) -> Tensor:
    """`rho - 1`, with `rho = pi_new / pi_old`. PPO-clip's classifier."""
    return torch.expm1(log_new - log_old)


def log(log_new: Tensor, log_old: Tensor) -> Tensor:
    """`log rho`."""
    return log_new - log_old


def root(log_new: Tensor, log_old: Tensor) -> Tensor:
    """`sqrt(rho) - 1`."""
    return torch.expm1((log_new - log_old) / 2)


def sub(log_new: Tensor, log_old: Tensor) -> Tensor:
    """`pi_new - pi_old`."""
    return log_new.exp() - log_old.exp()


def square(log_new: Tensor, log_old: Tensor) -> Tensor:
    """`rho^2 - 1`."""
    return torch.expm1((log_new - log_old) * 2)


CLASSIFIERS: dict[str, Classifier] = {
    function.__name__: function for function in (ratio, log, root, sub, square)
}
