"""The lazily evaluated loss of an update."""

import torch

from hpo_cli.agents.loss_terms import mean


def test_loss_arithmetic_matches_tensor_arithmetic():
    first, second, third, weights = torch.rand(4, 7, generator=torch.Generator().manual_seed(0))
    loss = mean(first, weights) + 0.5 * mean(second)
    loss -= 2 * (mean(third) - mean(first))
    expected = (weights * first).mean() + 0.5 * second.mean() - 2 * (third.mean() - first.mean())
    torch.testing.assert_close(loss.to_tensor(), expected)
