"""Seeded simulations of the rate of false leads, and of the power to find true ones."""

from math import comb, sqrt
from types import SimpleNamespace

import numpy as np
import pytest

from hpo_cli.reports import comparisons
from hpo_cli.reports.groups import LabeledMethod, LabeledTask, SeedGroup
from hpo_cli.reports.statistics import compute_p_value, compute_significance_level
from hpo_cli.reports.summary_text import describe_leads

# Each has a standard deviation of 1. In the bimodal one, half of the seeds fail to learn.
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "bimodal": lambda rng, shape: (rng.choice([-1, 1], shape) + rng.normal(0, 0.02, shape)) / sqrt(1.0004),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape) / sqrt(3),
}


@pytest.fixture(params=DISTRIBUTIONS)
def sample_scores(request):
    rng = np.random.default_rng(0)
    return lambda *shape: DISTRIBUTIONS[request.param](rng, shape)


def find_established_leads(scores):
    """Return, for `[page, method, seed]` scores, whether the best method is separated from any other."""
    order = np.argsort(-scores.mean(axis=-1), axis=-1)
    ranked = np.take_along_axis(scores, order[..., None], axis=1)
    others = ranked[:, 1:]
    level = compute_significance_level(comb(scores.shape[1], 2))
    p_values = compute_p_value([np.broadcast_to(ranked[:, :1], others.shape)], [others], level)
    return (p_values <= level).any(axis=-1)


def describe_page(scores):
    """Return the verdicts of a report on `[game, method, seed]` returns."""
    groups = [
        SeedGroup(
            LabeledTask(f"game{game}", {"env.name": f"game{game}"}),
            LabeledMethod(f"method{method}", {}),
            [SimpleNamespace(finals={"return": score}, settings={}) for score in scores[game, method]],
        )
        for game, method in np.ndindex(scores.shape[:2])
    ]
    return " ".join(describe_leads(groups, [comparisons.rank_methods(groups)], [])[0])


def has_established_lead(verdicts):
    return "is established" in verdicts or "only over" in verdicts


@pytest.mark.parametrize(
    ("method_count", "seed_count", "page_count"),
    # Two methods come closest to the limit: 2 / 70 with four seeds, and 12 / 252 = 4.8% with five.
    [(2, 4, 4000), (3, 5, 2000), (8, 3, 1000), (20, 5, 200), (6, 6, 400)],
)
def test_false_lead_rate_is_at_most_five_percent(sample_scores, method_count, seed_count, page_count):
    assert find_established_leads(sample_scores(page_count, method_count, seed_count)).mean() <= 0.05


def test_false_lead_rate_over_all_assignments_of_ten_scores_is_at_most_five_percent(sample_scores):
    """Identical methods make the 252 assignments equally likely, so this rate has no sampling error."""
    masks = (np.arange(2**10)[:, None] >> np.arange(10)) & 1
    orders = np.argsort(masks[masks.sum(axis=1) == 5], axis=1)
    for scores in sample_scores(10, 10):
        assert find_established_leads(scores[orders].reshape(252, 2, 5)).sum() == 12


def test_five_seeds_separate_methods_three_standard_deviations_apart(sample_scores):
    assert find_established_leads(sample_scores(2000, 2, 5) + np.array([[3], [0]])).mean() >= 0.8


def test_report_applies_the_simulated_rule(sample_scores):
    pages = sample_scores(30, 3, 5) + np.array([[2], [0], [0]])
    actual = [has_established_lead(describe_page(scores[None])) for scores in pages]
    assert actual == find_established_leads(pages).tolist()
    assert 0 < sum(actual) < len(actual)


def test_false_lead_rate_covers_all_verdicts_on_a_page(sample_scores):
    """Two tasks and their aggregate are three comparisons."""
    first, second = 10 + sample_scores(2, 2, 1000, 4)
    level = compute_significance_level(3)
    has_lead = np.zeros(1000, dtype=bool)
    for tasks in ([0], [1], [0, 1]):
        for greater, lesser in ((first, second), (second, first)):
            has_lead |= compute_p_value(greater[tasks], lesser[tasks], level) <= level
    assert has_lead.mean() <= 0.05
