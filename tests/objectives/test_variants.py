"""Each file of conf/objective/ against its paper's formula, and the other built-in parts."""

import inspect
import json
import math
from pathlib import Path

import pytest
import torch
import yaml
from scipy.optimize import brentq

from hpo_cli.errors import UsageError
from hpo_cli.objectives.build import build_objective
from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.hinge import PerActionEstimates
from hpo_cli.objectives.losses import LOSSES
from hpo_cli.objectives.margins import MARGINS, KlMargin
from hpo_cli.settings.objective import get_discrete_only_reason

CONF_DIRECTORY = Path(__file__).parents[2] / "conf"


def solve_kl_bound(p, delta, upper):
    """Return the ratio at which TRGPPO clips, by root-finding on the KL divergence."""

    def compute_residual(r):
        return (1 - p) * math.log((1 - p) / (1 - p * r)) - p * math.log(r) - delta

    return brentq(
        compute_residual, *((1, (1 - 1e-15) / p) if upper else (1e-300, 1)), xtol=1e-300, maxiter=2000
    )


def compute_clipped(r, a, low, high):
    return torch.minimum(r * a, r.clamp(low, high) * a)


def compute_dual_clip(r, a, _):
    return torch.where(
        a < 0, torch.maximum(compute_clipped(r, a, 0.8, 1.2), 3 * a), compute_clipped(r, a, 0.8, 1.2)
    )


def compute_rollback(r, a, _):
    rolled_back = torch.where(r > 1.2, -0.3 * r + 1.3 * 1.2, torch.where(r < 0.8, -0.3 * r + 1.3 * 0.8, r))
    return torch.minimum(r * a, rolled_back * a)


def compute_sapo(r, a, _):
    return torch.where(a > 0, 4 * torch.sigmoid(r - 1), 4 / 1.05 * torch.sigmoid(1.05 * (r - 1))) * a


def compute_trgppo(r, a, old):
    bounds = [
        [solve_kl_bound(p, 0.001, upper) for p in old.clamp(0.01, 0.99).tolist()] for upper in (False, True)
    ]
    return compute_clipped(r, a, *torch.tensor(bounds, dtype=r.dtype))


# The objective that each paper maximizes, given the ratio, the advantage and the old probability.
REFERENCE_OBJECTIVES = {
    "ppo_clip": lambda r, a, _: compute_clipped(r, a, 0.8, 1.2),
    "clip_higher": lambda r, a, _: compute_clipped(r, a, 0.8, 1.28),
    "dual_clip": compute_dual_clip,
    "rollback": compute_rollback,
    "spo": lambda r, a, _: r * a - a.abs() * (r - 1) ** 2 / (2 * 0.2),
    "sapo": compute_sapo,
    "cispo": lambda r, a, old: r.clamp(max=1.28).detach() * a * (r * old).log(),
    "trgppo": compute_trgppo,
}


@pytest.fixture
def create_objective(settings_for):
    def build_from_overrides(*overrides):
        run = settings_for(*overrides)
        return build_objective(run.classifier, run.margin, run.weight, run.loss)

    return build_from_overrides


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF_DIRECTORY / "objective").glob("*.yaml")))
def test_objective_gradient_matches_reference_formula(create_objective, name):
    generator = torch.Generator().manual_seed(0)
    logit, log_ratio, advantage = torch.randn(3, 300, generator=generator, dtype=torch.float64)
    old, advantage[:5], log_ratio[5:30], log_ratio[30:150] = (
        (3 * logit).sigmoid(),
        0,
        0,
        0.2 * log_ratio[30:150],
    )
    log_new = (old.log() + log_ratio).requires_grad_()
    ratio = (log_new - old.log()).exp()
    assert ((ratio > 3) & (advantage < 0)).any()

    objective = create_objective(f"objective={name}")
    losses = objective.compute_losses(log_new, objective.compute_targets(old.log(), advantage, None, 0.5))
    (actual,) = torch.autograd.grad(losses.sum(), log_new)
    (expected,) = torch.autograd.grad(-REFERENCE_OBJECTIVES[name](ratio, advantage, old).sum(), log_new)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("delta", [1e-8, 1e-3, 0.03, 1])
def test_kl_margin_matches_root_finder(delta):
    old = torch.tensor([0.01, 0.1, 0.5, 0.9, 0.99 if delta < 1 else 0.95], dtype=torch.float64)
    for label in (1, -1):
        margin = KlMargin(delta)(CLASSIFIERS["log"], old.log(), torch.full_like(old, label), None)
        expected = [label * math.log(solve_kl_bound(p, delta, label > 0)) for p in old.tolist()]
        assert margin.tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("squared_hinge", [0.04, 0, 0.49]),
        ("logistic", [0.1 * math.log1p(math.exp(u / 0.1)) for u in (0.2, -0.3, 0.7)]),
        ("quadratic", [0.1, 0.225, 1.225]),
        ("leaky_hinge", [0.2, -0.003, 0.7]),
    ],
)
def test_loss_matches_known_values(name, expected):
    score, label = torch.tensor([0.0, 0.5, 0.5]), torch.tensor([1.0, 1.0, -1.0])
    assert LOSSES[name](score, label, torch.full([3], 0.2)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_is_finite_at_zero_margin(name):
    score = torch.tensor([0.0, 0.5, -0.9, -20.0] * 3, requires_grad=True)
    losses = LOSSES[name](score, torch.tensor([1.0, -1.0, 0.0]).repeat_interleave(4), torch.zeros(12))
    assert torch.cat([losses, *torch.autograd.grad(losses.sum(), score)]).isfinite().all()


@pytest.mark.parametrize(("group", "parts"), [("loss", LOSSES), ("margin", MARGINS)])
def test_python_defaults_match_config_files(group, parts):
    assert {path.stem for path in (CONF_DIRECTORY / group).glob("*.yaml")} >= set(parts)
    for name, part in parts.items():
        values = yaml.safe_load((CONF_DIRECTORY / group / f"{name}.yaml").read_text())
        parameters = inspect.signature(part).parameters.values()
        defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
        assert defaults == {key: values[key] for key in values.keys() - {"name", "schedule"}}


@pytest.mark.parametrize("margin", MARGINS)
def test_linear_schedule_scales_margin(create_objective, margin):
    state = PerActionEstimates(torch.tensor([[0.4, 0.6]]).log(), torch.tensor([[1.0, -1.0]]))

    def compute_margin(schedule, progress):
        objective = create_objective(f"margin={margin}", f"margin.schedule={schedule}")
        return objective.compute_targets(state.log_probs[:, 0], torch.ones(1), state, progress).margin.item()

    assert compute_margin("linear", 0.75) == pytest.approx(compute_margin("constant", 0.75) / 4)
    assert compute_margin("linear", 0) == compute_margin("constant", 0.75) > 0


def test_zero_margin_with_hinge_is_rejected(create_objective):
    with pytest.raises(UsageError, match=r"margin\.epsilon"):
        create_objective("margin=constant", "margin.epsilon=0")


@pytest.mark.parametrize(
    ("overrides", "expected_setting"),
    [
        ([], "margin=adaptive"),
        (["margin=kl"], "margin=kl"),
        (["margin=constant", "classifier=sub"], "classifier=sub"),
        (["margin=constant", "classifier=root"], None),
    ],
)
def test_discrete_only_reason_names_setting(settings_for, overrides, expected_setting):
    run = settings_for(*overrides)
    reason = get_discrete_only_reason(run.classifier, run.margin)
    assert (reason and reason.split()[0]) == expected_setting


@pytest.mark.parametrize(
    ("overrides", "positive_margin", "negative_margin"),
    [([], 0.5, 0.5 / 3), (["margin=constant", "margin.epsilon_positive=0.3"], 0.3, 0.1)],
)
def test_profile_matches_loss_in_reference_state(
    create_objective, overrides, positive_margin, negative_margin
):
    profile = json.loads(json.dumps(create_objective(*overrides).compute_profile()))
    assert 55 < len(profile["ratio"]) < 65
    assert profile["positive"] == pytest.approx(
        [max(0, 1 + positive_margin - r) for r in profile["ratio"]], abs=1e-4
    )
    assert profile["negative"] == pytest.approx(
        [max(0, r - 1 + negative_margin) for r in profile["ratio"]], abs=1e-4
    )
