"""The public `hpo_loss` function."""

import math

import pytest
import torch
from torch.distributions import Categorical

from hpo_cli.objectives.loss import hpo_loss
from hpo_cli.objectives.margins import AdaptiveMargin, ConstantMargin


@pytest.fixture
def batch():
    """A square batch, so that a transposed tensor would pass the shape checks and give wrong values."""
    generator = torch.Generator().manual_seed(0)
    old, perturbation, advantages = torch.randn(3, 20, 20, generator=generator, dtype=torch.float64)
    actions = torch.randint(20, [20], generator=generator)
    return (old + 0.2 * perturbation).requires_grad_(), old, actions, advantages


def test_default_gradient_matches_ppo_clip(batch):
    logits, old, actions, advantages = batch
    advantages = advantages[:, 0]
    ratio = (Categorical(logits=logits).log_prob(actions) - Categorical(logits=old).log_prob(actions)).exp()
    reference = -torch.minimum(ratio * advantages, ratio.clamp(0.9, 1.1) * advantages).mean()
    actual = hpo_loss(logits, old, actions, advantages)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(reference, logits))


@pytest.mark.parametrize(("margin", "alpha"), [("adaptive", 0.5), (AdaptiveMargin(0.2), 0.2)])
def test_adaptive_margin_matches_reference_loop(batch, margin, alpha):
    logits, old_logits, actions, advantages = batch
    total = 0
    for new, old, action, a in zip(
        logits.softmax(1), old_logits.softmax(1), actions, advantages, strict=True
    ):
        state_margin = alpha * min(1, old[a < 0].sum() / old[a > 0].sum()) * old.min()
        total += abs(a[action]) * max(0, state_margin - a[action].sign() * (new[action] - old[action]))
    assert hpo_loss(*batch, classifier="sub", margin=margin).item() == pytest.approx(total.item() / 20)


@pytest.mark.parametrize("classifier", ["ratio", "sub"])
@pytest.mark.parametrize("illegal", [-math.inf, -1e9, -1e4])
def test_illegal_action_does_not_affect_loss_or_gradient(batch, classifier, illegal):
    logits, old, actions, advantages = batch

    def pad_action(tensor, value):
        return torch.nn.functional.pad(tensor, (0, 1), value=value)

    masked = pad_action(logits, illegal), pad_action(old, illegal), actions, pad_action(advantages, math.nan)
    losses = [hpo_loss(*inputs, classifier=classifier, margin="adaptive") for inputs in (masked, batch)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


def test_custom_functions_match_named_parts(batch):
    custom = hpo_loss(
        *batch,
        classifier=lambda new, old: new - old,
        margin=lambda log_old, label: torch.full_like(log_old, 0.2).masked_fill(label > 0, 0.3),
        weight=torch.ones_like,
        loss=lambda score, label, margin: (margin - label * score).relu() ** 2,
    )
    named = hpo_loss(
        *batch, classifier="log", margin=ConstantMargin(0.2, 0.3), weight="unit", loss="squared_hinge"
    )
    assert custom == named > 0


def test_custom_loss_may_have_unresolvable_annotations(batch):
    def hinge(score: Unknown, label: Unknown, margin: Unknown) -> Unknown:  # noqa: F821
        return (margin - label * score).relu()

    logits, old, actions, advantages = batch
    arguments = logits, old, actions, advantages[:, 0]
    assert hpo_loss(*arguments, loss=hinge) == hpo_loss(*arguments)


def test_rollout_arguments_accept_numpy_arrays(batch):
    logits, *stored = batch
    assert hpo_loss(logits, *(tensor.numpy() for tensor in stored)) == hpo_loss(*batch)


def test_gradient_reaches_only_new_logits(batch):
    logits, _, actions, advantages = batch
    hpo_loss(logits, logits, actions, advantages.requires_grad_(), margin="adaptive").backward()
    assert logits.grad.abs().sum() > 0  # it would cancel if the old policy had one too
    assert advantages.grad is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_low_precision_loss_matches_float64(batch, dtype):
    logits, old, actions, advantages = batch
    logits, old = logits.to(dtype), old.to(dtype)
    loss = hpo_loss(logits, old, actions.int(), advantages.numpy(), margin="adaptive")
    exact = hpo_loss(logits.double(), old.double(), actions, advantages, margin="adaptive")
    torch.testing.assert_close(loss, exact.to(dtype))


@pytest.mark.parametrize("margin", [0.2, "adaptive", "kl"])
def test_loss_is_on_device_of_logits(batch, margin):
    logits, old, actions, advantages = batch
    loss = hpo_loss(logits.to("meta"), old.to("meta"), actions, advantages, margin=margin, loss="sigmoid")
    assert loss.device.type == "meta"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"logits": torch.zeros(5)}, r"logits must be \[batch, action\]"),
        ({"old_logits": torch.zeros(5)}, "old_logits must have shape"),
        ({"actions": torch.zeros(5, 1).long()}, "actions must have shape"),
        ({"actions": torch.zeros(5)}, "integer"),
        ({"advantages": torch.ones(5, 1)}, r"advantages must have shape \[5\] or \[5, 3\]"),
        ({"advantages": torch.ones(3, 5)}, "advantages must have shape"),
        ({"margin": "adaptive"}, "every action"),
        ({"margin": -0.1}, "not negative"),
        ({"margin": (0.2, 0.28)}, "a Python number, a name or a function"),
        ({"loss": lambda score, margin, label: margin - label * score}, "in that order"),
        ({"margin": 0}, "no gradient"),
        ({"actions": [0, 1, 2, 3, 0]}, "from 0 to 2"),
        ({"classifier": "ration"}, "one of ratio, log"),
        ({"loss": lambda score, label, margin: score.mean()}, "a value for each sample"),
        ({"weight": lambda advantages: advantages[:, None]}, "a value for each sample"),
    ],
)
def test_invalid_argument_raises_value_error(overrides, message):
    logits = torch.zeros(5, 3)
    valid = {"logits": logits, "old_logits": logits, "actions": [0] * 5, "advantages": torch.ones(5)}
    with pytest.raises(ValueError, match=message):
        hpo_loss(**valid | overrides)
