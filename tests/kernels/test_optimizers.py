"""The compiled optimizer against `TorchOptimizer` and third-party references."""

import copy

import pytest
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from hpo_cli.agents.loss_terms import mean
from hpo_cli.agents.optimizers import TorchOptimizer
from hpo_cli.errors import DivergedError
from hpo_cli.kernels.optimizers import FlatOptimizer
from hpo_cli.kernels.parameters import FlatParameters
from hpo_cli.utils.timing import Stopwatch


def make_compiled(layer, kind):
    return FlatOptimizer(FlatParameters(layer), kind, 1e-5, 0.5, Stopwatch())


def make_plain(layer, kind):
    return TorchOptimizer(layer, kind, 1e-5, 0.5, Stopwatch())


@pytest.mark.parametrize(
    ("make_first", "make_second"), [(make_compiled, make_plain), (make_plain, make_compiled)]
)
@pytest.mark.parametrize(("kind", "reference"), [("adam", torch.optim.Adam), ("rmsprop", RMSpropTFLike)])
def test_steps_match_reference_across_backend_change(kind, reference, make_first, make_second):
    generator = torch.Generator().manual_seed(0)
    actual = torch.nn.Linear(37, 5)
    expected = copy.deepcopy(actual)
    reference_optimizer = reference(expected.parameters(), lr=0.01, eps=1e-5)
    state = make_second(actual, kind).state_dict()

    for make_optimizer in (make_first, make_second):
        optimizer = make_optimizer(actual, kind)
        optimizer.load_state_dict(state)
        for scale in (1e-5, 1e-3, 1, 10, 1e-2) * 2:
            losses = []
            for parameter, reference_parameter in zip(
                actual.parameters(), expected.parameters(), strict=True
            ):
                reference_parameter.grad = scale * torch.randn(reference_parameter.shape, generator=generator)
                losses.append((parameter * reference_parameter.grad).sum())
            optimizer.backward(3.0 * mean(torch.stack(losses)) - mean(torch.stack(losses), torch.ones(2)))
            norm = torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
            reference_optimizer.step()
            assert optimizer.step(0.01) == pytest.approx(norm.item(), rel=1e-5)
        state = optimizer.state_dict()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("make_optimizer", [make_compiled, make_plain])
@pytest.mark.parametrize("nonfinite", [float("nan"), float("inf")])
def test_nonfinite_gradient_raises_before_update(make_optimizer, nonfinite):
    layer = torch.nn.Linear(3, 3)
    optimizer = make_optimizer(layer, "adam")
    layer.bias.backward(torch.tensor([0, nonfinite, 0]))
    with pytest.raises(DivergedError):
        optimizer.step(0.01)
    assert layer.bias.isfinite().all()


def test_unused_parameter_updates_match_across_backends():
    actual = torch.nn.Linear(3, 3)
    expected = copy.deepcopy(actual)
    for layer, make_optimizer in ((actual, make_compiled), (expected, make_plain)):
        optimizer = make_optimizer(layer, "adam")
        for bias_losses in (torch.zeros(3), layer.bias, torch.zeros(3)):
            optimizer.backward(mean(layer.weight[0]) + mean(bias_losses))
            optimizer.step(0.01)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=1e-6)
