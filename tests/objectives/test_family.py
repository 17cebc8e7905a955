"""The built-in classifiers, margins and weights against hand-computed values."""

import math

import pytest
import torch

from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.hinge import Objective, PerActionEstimates
from hpo_cli.objectives.margins import AdaptiveMargin, ConstantMargin
from hpo_cli.objectives.weights import WEIGHTS


def create_row(*numbers):
    return torch.tensor(numbers, dtype=torch.float64)[None]


@pytest.mark.parametrize(
    ("name", "increase_score", "decrease_score"),
    [
        ("ratio", 3, -0.75),
        ("log", math.log(4), -math.log(4)),
        ("root", 1, -0.5),
        ("sub", 0.6, -0.6),
        ("square", 15, -0.9375),
    ],
)
def test_classifier_matches_known_values(name, increase_score, decrease_score):
    scores = CLASSIFIERS[name](create_row(0.8, 0.2, 0.3).log(), create_row(0.2, 0.8, 0.3).log())
    assert scores.ravel().tolist() == pytest.approx([increase_score, decrease_score, 0])


@pytest.mark.parametrize(
    ("advantages", "m"),
    [
        ((1, -2, 0), 0.5 * 0.3 / 0.6),  # the unlabeled action counts on neither side
        ((-1, 2, 3), 0.5),  # P- / P+ is capped at 1
        ((1, 2, -3), 0.5 * 0.1 / 0.9),
        ((0, 0, 0), 0),
        ((1, 2, 0), 0),
        ((-1, -2, 0), 0),
    ],
)
def test_adaptive_margin_matches_known_values(advantages, m):
    expected = {
        "ratio": m,
        "log": math.log(1 + m),
        "root": math.sqrt(1 + m) - 1,
        "sub": 0.1 * m,
        "square": (1 + m) ** 2 - 1,
    }
    state = PerActionEstimates(create_row(0.6, 0.3, 0.1).log(), create_row(*advantages))
    masked = PerActionEstimates(
        torch.cat([state.log_probs, create_row(-1e9, -math.inf)], 1),
        torch.cat([state.advantages, create_row(5, -5)], 1),
    )
    for estimates in state, masked:
        margins = {
            name: AdaptiveMargin(0.5)(f, None, None, estimates).item() for name, f in CLASSIFIERS.items()
        }
        assert margins == pytest.approx(expected)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize(("positive", "expected"), [(None, [0.1, 0.1]), (0.3, [0.3, 0.1])])
def test_constant_margin_ignores_classifier(name, positive, expected):
    margin = ConstantMargin(0.1, positive)(
        CLASSIFIERS[name], create_row(0.9, 0.1)[0].log(), create_row(1, -1)[0], None
    )
    assert margin.tolist() == expected


@pytest.mark.parametrize(("weight", "losses"), [("advantage", [0.1, 0, 1.2, 0]), ("unit", [0.05, 0, 0.4, 0])])
def test_hinge_matches_known_values(weight, losses):
    score, advantage = torch.tensor([0.05, 0.3, 0.3, 0.0]), torch.tensor([2.0, 2.0, -3.0, 0.0])
    objective = Objective(CLASSIFIERS["log"], ConstantMargin(0.1), WEIGHTS[weight])
    targets = objective.compute_targets(torch.full([4], -1.0), advantage, None, 0)
    assert objective.compute_losses(score - 1, targets).tolist() == pytest.approx(losses, abs=1e-6)
    assert objective.is_past_margin(score - 1, targets).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("advantages", "per_action"),
    [
        (torch.ones(5, 1), PerActionEstimates(torch.zeros(5, 3), torch.ones(5, 3))),
        (torch.ones(5), PerActionEstimates(torch.zeros(3, 5), torch.ones(3, 5))),
        (torch.ones(5), PerActionEstimates(torch.zeros(5, 3), torch.ones(5, 1))),
    ],
)
def test_targets_reject_broadcastable_shapes(advantages, per_action):
    objective = Objective(CLASSIFIERS["ratio"], AdaptiveMargin(0.5), WEIGHTS["unit"])
    with pytest.raises(ValueError, match="batch"):
        objective.compute_targets(torch.zeros(5), advantages, per_action, 0)
