"""Rainbow's loss, on the return distribution (Bellemare et al. 2017) or on its mean.

Both losses take these arguments, and return `[sample]` losses:
    outputs: `[sample, atom]`, of the online network for the actions taken.
    next_outputs: `[sample, atom]`, of the target network for the greedy next actions.
    returns: `[sample]` multi-step returns.
    discounts: `[sample]` factors on the next values.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpo_cli.jit.decorators import kernel


@kernel
def project_distribution(
    probabilities: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    support: np.ndarray,
    projected: np.ndarray,
) -> float:
    """Shift each atom to `return + discount * atom`, and split its mass between the two nearest atoms.

    The split is linear, which preserves the mean. Fills the `[sample, atom]` array `projected`, and returns
    the mean probability mass that fell outside the support.
    """
    sample_count, last_atom = len(probabilities), len(support) - 1
    atoms_per_unit = last_atom / (np.float64(support[last_atom]) - support[0])
    projected[:] = 0
    clipped_mass = 0.0
    for sample in range(sample_count):
        first_position = (
            np.float64(discounts[sample]) * support[0] + returns[sample] - support[0]
        ) * atoms_per_unit
        for atom in range(last_atom + 1):
            probability = probabilities[sample, atom]
            position = first_position + discounts[sample] * atom
            clipped = min(position, last_atom) if position > 0 else 0.0
            lower_atom = min(int(clipped), last_atom - 1)
            projected[sample, lower_atom] += probability * (lower_atom + 1 - clipped)
            projected[sample, lower_atom + 1] += probability * (clipped - lower_atom)
            clipped_mass += probability * (abs(clipped - position) > 1e-3)  # not rounding
    return clipped_mass / sample_count


class DistributionLoss:
    """Cross-entropy between the projected target distribution and the predicted one."""

    def __init__(self, support: np.ndarray) -> None:
        self._support = support
        self.clipped_mass = 0.0  # the probability outside the support, in the latest targets

    def __call__(
        self, outputs: Tensor, next_outputs: Tensor, returns: np.ndarray, discounts: np.ndarray
    ) -> Tensor:
        probabilities = next_outputs.softmax(1).numpy(force=True)
        targets = np.empty_like(probabilities)
        self.clipped_mass = project_distribution(probabilities, returns, discounts, self._support, targets)
        return functional.cross_entropy(
            outputs, torch.from_numpy(targets).to(outputs.device), reduction="none"
        )


def compute_td_loss(
    outputs: Tensor, next_outputs: Tensor, returns: np.ndarray, discounts: np.ndarray
) -> Tensor:
    """Return the squared TD errors of a network with one output, Q, for each action."""
    targets = returns + discounts * next_outputs.numpy(force=True)[:, 0]
    return functional.mse_loss(outputs[:, 0], torch.from_numpy(targets).to(outputs.device), reduction="none")
