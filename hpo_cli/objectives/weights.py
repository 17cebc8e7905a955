"""Weights: the factor on each sample's loss, as a function of the `[batch]` advantages."""

from torch import Tensor

from hpo_cli.objectives.hinge import Weight


def advantage_weight(advantages: Tensor) -> Tensor:
    """`abs(A)`, as in PPO-clip."""
    return advantages.abs()


def unit_weight(advantages: Tensor) -> Tensor:
    """1, except that a zero advantage has no label and adds nothing (Remark 1)."""
    return advantages.sign().abs()


WEIGHTS: dict[str, Weight] = {"advantage": advantage_weight, "unit": unit_weight}
