"""Rainbow's losses and the projection onto the support."""

import math

import numpy as np
import pytest
import torch

from hpo_cli.agents.rainbow.distributional import DistributionLoss, compute_td_loss, project_distribution

SUPPORT = np.array([-2, -1, 0, 1, 2], np.float32)


def to_float32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("reward", "discount", "expected", "expected_clipped_mass"),
    [
        (0, 1, [0.1, 0.2, 0.4, 0.2, 0.1], 0),  # every atom lands exactly on an atom
        (0.25, 0, [0, 0, 0.75, 0.25, 0], 0),  # a terminal step is its reward
        (2, 0, [0, 0, 0, 0, 1], 0),
        (0, 0.5, [0, 0.2, 0.6, 0.2, 0], 0),
        (0.5, 1, [0.05, 0.15, 0.3, 0.3, 0.2], 0.1),
        (-9, 1, [1, 0, 0, 0, 0], 1),
    ],
)
def test_projection_on_worked_values(reward, discount, expected, expected_clipped_mass):
    projected = np.ones((1, 5), np.float32)
    clipped_mass = project_distribution(
        to_float32([0.1, 0.2, 0.4, 0.2, 0.1]), to_float32(reward), to_float32(discount), SUPPORT, projected
    )
    np.testing.assert_allclose(projected[0], expected, atol=1e-7)
    assert clipped_mass == pytest.approx(expected_clipped_mass)


def test_projection_matches_equation_7_of_bellemare_et_al():
    rng = np.random.default_rng(0)
    support = np.linspace(-30, 70, 51, dtype=np.float32)
    probabilities = rng.dirichlet(np.ones(51), 200).astype(np.float32)
    returns, discounts = rng.normal(0, 20, 200).astype(np.float32), rng.random(200, np.float32)
    positions = np.clip(returns[:, None] + discounts[:, None] * support, -30, 70)
    weights = np.clip(1 - abs(positions[:, None] - support[:, None]) / 2, 0, 1)
    projected = np.empty_like(probabilities)
    project_distribution(probabilities, returns, discounts, support, projected)
    np.testing.assert_allclose(projected, np.einsum("sij,sj->si", weights, probabilities), atol=1e-6)


def test_distribution_loss_is_cross_entropy_to_projection():
    predicted = torch.tensor([[0.1, 0.1, 0.5, 0.2, 0.1]]).log()
    loss = DistributionLoss(SUPPORT)(predicted, torch.zeros(1, 5), to_float32(0.25), to_float32(0))
    assert loss.item() == pytest.approx(-0.75 * math.log(0.5) - 0.25 * math.log(0.2))


def test_td_loss_is_squared_error_to_bootstrapped_return():
    losses = compute_td_loss(
        torch.full((2, 1), 3.0), torch.full((2, 1), 5.0), to_float32(1, 1), to_float32(0.9, 0)
    )
    assert losses.tolist() == pytest.approx([2.5**2, 2**2])
