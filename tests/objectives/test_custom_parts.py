"""A classifier, loss, margin or weight defined by the user."""

import itertools
import json
import sys

import pytest
import torch

from hpo_cli.errors import UsageError
from hpo_cli.objectives.build import build_objective
from hpo_cli.objectives.checks import check_classifier
from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.custom import CustomWeight
from hpo_cli.objectives.losses import LOSSES
from hpo_cli.settings import objective as parts

VALID_CLASSIFIERS = {
    **CLASSIFIERS,
    "tanh": lambda new, old: torch.tanh(new - old),
    "cube": lambda new, old: (new.exp() / old.exp()) ** 3 - 1,
    "kinked": lambda new, old: torch.nn.functional.leaky_relu(new - old, 0.5),
    "hellinger": lambda new, old: new.exp().sqrt() - old.exp().sqrt(),
    "squares": lambda new, old: new.exp() ** 2 - old.exp() ** 2,
    "inverse": lambda new, old: 1 - (old - new).exp(),
}
INVALID_CLASSIFIERS = [
    (lambda new, old: (new - old).exp(), "not zero"),
    (lambda new, old: old - new, "not increasing"),
    (lambda new, old: (new - old) ** 2, "not increasing"),
    (lambda new, old: (new - old).relu(), "not increasing"),
    (lambda new, old: (new - old).sqrt(), "not finite"),
    (lambda new, old: torch.expm1(30 * (new - old)), "not finite"),
    (lambda new, old: (new - old).detach(), "not differentiable"),
    (lambda new, old: (new - old).detach() + 0 * new, "not differentiable"),
    (lambda new, old: (new - old).sign() * (new - old).abs().sqrt(), "not differentiable"),
    (lambda new, old: (new - old) ** 3, "cannot start"),
    (lambda new, old: (new - old) / new.std(), "not elementwise"),
    (lambda new, old: (new - old) * (1 + 1e-6 * torch.rand_like(new)), "called again"),
    (lambda new, old: (new - old).mean(), "shape"),
    (lambda new, old: new.sub_(old), "in place"),
    (lambda new: new, "TypeError"),
]
VALID_PARTS = [
    *(("loss", loss) for loss in LOSSES.values()),
    ("loss", lambda s, y, m: (m - y * s).abs()),
    ("loss", lambda s, y, m: (m - y * s) ** 2 / (2 * m)),
    ("loss", lambda s, y, m: torch.exp(5 * (m - y * s))),
    ("loss", lambda s, y, m: -y * (1 + s).clamp(0.8, 1.2).detach() * s.log1p()),
    ("loss", lambda s, y, m: (y > 0) * (m - s).relu()),
    ("loss", lambda s, y, m: torch.nn.functional.huber_loss(y * s, m, reduction="none", delta=0.05)),
    ("margin", lambda log_old, y: torch.where(y > 0, 0.28, 0.2)),
    ("margin", lambda log_old, y: 0.1 * ((1 - log_old.exp()) / log_old.exp()).sqrt()),
    ("margin", lambda log_old, y: (y > 0).float().mean().expand_as(y)),
    ("margin", lambda log_old, y: 0.2 * (y > 0)),
    ("weight", lambda a: a.abs() / a.std()),
    ("weight", lambda a: a.abs().argsort().argsort() / len(a)),
    ("weight", lambda a: 1 / a.abs()),
    ("weight", lambda a: a > 0),
    ("weight", torch.abs),
    ("weight", lambda a: (a.abs() - a.abs().min()) / (a.abs().max() - a.abs().min())),
]
CALL_COUNTER = itertools.count()
INVALID_PARTS = [
    ("loss", lambda s, y, m: (m + y * s).relu(), "against the label"),
    ("loss", lambda s, y, m: (m - s).relu(), "against the label"),
    ("loss", lambda s, y, m: -(m - y * s).relu(), "against the label"),
    ("loss", lambda s, y, m: (-y * s).relu(), "cannot start"),
    ("loss", lambda s, y, m: (m - y * s).relu().mean(), "shape"),
    ("loss", lambda s, y, m: (m - y * s).sqrt(), "not finite"),
    ("loss", lambda s, y, m: torch.where(m > y * s, (m - y * s).sqrt(), 0), "gradient is not finite"),
    ("loss", lambda s, y, m: (m - y * s).detach(), "not differentiable"),
    ("loss", lambda s, y, m: (m > y * s).float(), "not differentiable"),
    ("loss", lambda s, y, m: (m - y * s) / s.std(), "not elementwise"),
    ("loss", lambda s, y, m: m.sub_(y * s), "in place"),
    ("loss", lambda s, y, m: max(0, m - y * s), "failed"),
    ("loss", lambda s, y: -y * s, r"\(score, label, margin\)"),
    ("loss", lambda score, margin, label: (margin - label * score).relu(), "in that order"),
    ("loss", lambda label, s, m: (m - label * s).relu(), "in that order"),
    ("margin", lambda label, log_old: torch.where(label > 0, 0.28, 0.2), "in that order"),
    ("margin", lambda log_old, y: 0.2 * y, "negative"),
    ("margin", lambda log_old, y: 0.2, "returned float"),
    ("margin", lambda log_old, y: log_old.sqrt(), "not finite"),
    ("margin", lambda log_old, y: log_old.exp_(), "in place"),
    ("margin", lambda log_old, y: 0 * y.abs(), "cannot start"),
    ("loss", lambda s, y, m: (m - y * s).relu() * torch.rand_like(s), "called again"),
    ("margin", lambda log_old, y: 0.3 * torch.rand_like(y), "margin.fn returns a different value"),
    ("weight", lambda a: a.abs() * 0.9999 ** next(CALL_COUNTER), "weight.fn returns a different value"),
    ("weight", lambda a: a, "negative"),
    ("weight", lambda a: a.sqrt(), "not finite"),
    ("weight", lambda a: a.abs()[:, None], "shape"),
    ("weight", lambda a: a.abs_(), "in place"),
    ("weight", torch.zeros_like, "nothing would be learned"),
]
USER_MODULE_SOURCE = """
import torch

def logarithm(log_new, log_old):
    return log_new - log_old

def hinge(score, label, margin):
    return (margin - label * score).relu()

def constant_margin(log_old, label):
    return torch.full_like(log_old, 0.1)

def absolute_weight(advantages):
    return advantages.abs()
"""


@pytest.fixture
def user_module(tmp_path):
    (tmp_path / "mine.py").write_text(USER_MODULE_SOURCE)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def build_custom_objective(monkeypatch):
    """Build PPO-clip's objective with one part replaced by a function in `__main__`, as in a notebook."""

    def build_with_part(part, function, **overrides):
        monkeypatch.setattr(sys.modules["__main__"], "own", function, raising=False)
        schema = parts.CustomMarginSettings if part == "margin" else parts.CustomSettings
        settings = {
            "classifier": parts.BuiltInClassifierSettings(name="ratio"),
            "margin": parts.ConstantMarginSettings(name="constant", epsilon=0.2),
            "weight": parts.BuiltInWeightSettings(name="advantage"),
            "loss": parts.HingeSettings(name="hinge"),
        }
        return build_objective(**settings | {part: schema(name="custom", fn="__main__.own")} | overrides)

    return build_with_part


@pytest.mark.parametrize(("part", "function"), VALID_PARTS)
def test_valid_part_is_accepted_and_has_profile(build_custom_objective, part, function):
    with torch.no_grad():
        assert len(build_custom_objective(part, function).compute_profile()["ratio"]) > 55


@pytest.mark.parametrize(("part", "function", "reason"), INVALID_PARTS)
def test_invalid_part_is_rejected_with_reason(build_custom_objective, part, function, reason):
    with pytest.raises(UsageError, match=reason):
        build_custom_objective(part, function)


def test_loss_is_validated_with_configured_margin(build_custom_objective):
    adaptive = parts.AdaptiveMarginSettings(name="adaptive", alpha=0.5)
    with pytest.raises(UsageError, match="margin can be 0"):
        build_custom_objective("loss", lambda s, y, m: (m - y * s) ** 2 / (2 * m), margin=adaptive)


def test_redefined_function_replaces_previous_definition(build_custom_objective):
    advantages = torch.tensor([-3.0, 0.0])
    assert build_custom_objective("weight", torch.square).weight(advantages).tolist() == [9, 0]
    assert build_custom_objective("weight", torch.ones_like).weight(advantages).tolist() == [1, 0]
    with pytest.raises(UsageError, match="negative"):
        build_custom_objective("weight", torch.neg)


def test_weight_failure_during_training_names_function():
    with pytest.raises(UsageError, match=r"mine.f is not finite \(inf at advantages=100\)"):
        CustomWeight(torch.exp, "mine.f")(torch.tensor([1.0, 100.0]))


@pytest.mark.parametrize("name", VALID_CLASSIFIERS)
def test_valid_classifier_is_accepted(name):
    assert check_classifier(VALID_CLASSIFIERS[name], name) is None


@pytest.mark.parametrize(("function", "reason"), INVALID_CLASSIFIERS)
def test_invalid_classifier_is_rejected_with_reason(function, reason):
    with pytest.raises(UsageError, match=reason):
        check_classifier(function, "mine.f")


@pytest.mark.parametrize(
    ("path", "message"),
    [("mine.py", "module.function"), ("mine.log", "It defines: logarithm"), ("yours.f", "neither in")],
)
def test_missing_function_is_rejected_before_output_is_created(hpo, user_module, tmp_path, path, message):
    result = hpo("train", "classifier=custom", f"classifier.fn={path}")
    assert (result.code, message in result.err) == (2, True), result.err
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("run", [("env=gridworld", "agent=tabular", "steps=5"), ("steps=1024",)])
def test_custom_copies_of_built_in_parts_give_identical_weights(hpo, user_module, tmp_path, run):
    function_names = {
        "classifier": "logarithm",
        "loss": "hinge",
        "margin": "constant_margin",
        "weight": "absolute_weight",
    }
    custom = [
        word for part, fn in function_names.items() for word in (f"{part}=custom", f"{part}.fn=mine.{fn}")
    ]
    for run_directory, overrides in {"custom": custom, "log": ("classifier=log", "margin=constant")}.items():
        arguments = *run, *overrides, "margin.schedule=linear", "eval.episodes=0"
        assert hpo("train", *arguments, f"hydra.run.dir={run_directory}").code == 0
    actual, expected = (
        torch.load(tmp_path / name / "checkpoints/latest.pt")["model"] for name in ("custom", "log")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    backends = {
        json.loads((tmp_path / name / "summary.json").read_text())["backend"] for name in ("custom", "log")
    }
    assert len(backends) == 1
    assert "--allow-import" in hpo("rerun", "custom").err
