"""The verdicts on which method leads, and the selection and layout of panels."""

import io

import numpy as np
import pytest
from PIL import Image

from hpo_cli.reports import comparisons
from hpo_cli.reports.figures import Panel, compute_shared_limits, draw_curves
from hpo_cli.reports.groups import group_by_task
from hpo_cli.reports.loading import load_result, load_results
from hpo_cli.reports.panels import build_curve_panels, build_objective_panels
from hpo_cli.reports.summary_text import describe_leads

NEEDS_FOUR_SEEDS = "not established. Too few seeds: the test needs at least 4 per method."


@pytest.fixture
def get_verdicts(load_groups, tmp_path):
    def describe_runs():
        seed_groups = load_groups()
        rankings = [comparisons.rank_methods(suite) for suite in comparisons.group_by_suite(seed_groups)]
        return describe_leads(seed_groups, rankings, load_results([tmp_path]).excluded)[0]

    return describe_runs


@pytest.fixture
def write_seeds(write_run):
    def write_runs(scores, **changes):
        for seed, score in enumerate(scores):
            write_run(float(score), seed=seed, rows=[(1000, score)], **changes)

    return write_runs


@pytest.mark.parametrize(
    ("leader_scores", "other_scores", "ending"),
    [
        ([9], [1], NEEDS_FOUR_SEEDS),
        ([9, 9.01], [1, 1.01], NEEDS_FOUR_SEEDS),
        ([9, 10, 11], [1, 2, 3], NEEDS_FOUR_SEEDS),
        (range(9, 59), [1], NEEDS_FOUR_SEEDS),
        ([3, 10, 15, 20], [1, 2, 3, 4], "but its lead is not established."),
        ([9, 10, 11, 12], [1, 2, 3, 4], "and its lead is established."),
    ],
)
def test_lead_requires_enough_seeds(write_seeds, get_verdicts, leader_scores, other_scores, ending):
    write_seeds(leader_scores, agent="ppo")
    write_seeds(other_scores, agent="a2c")
    [verdict] = get_verdicts()
    assert verdict.startswith("On breakout, ppo leads (mean return")
    assert verdict.endswith(ending)


def test_significance_level_is_corrected_for_method_count(write_seeds, get_verdicts):
    write_seeds([4, 5, 6, 7, 8], agent="ppo")  # p = 8 / 252 against a2c, and three pairs need 0.05 / 3
    write_seeds([1, 2, 3, 4.2, 4.4], agent="a2c")
    assert get_verdicts()[0].endswith("its lead is established.")
    write_seeds([-50, -51, -52, -53, -54], agent="rainbow")
    assert get_verdicts()[0].endswith("Its lead is not established over a2c, only over rainbow.")


def test_tied_methods_have_no_leader(write_seeds, get_verdicts):
    for agent in ("ppo", "a2c"):
        write_seeds([500] * 5, agent=agent)
    assert get_verdicts() == ["On breakout, no method leads: ppo and a2c tie (mean return 500)."]


def test_lead_is_not_established_if_leader_has_failed_runs(write_seeds, write_run, get_verdicts):
    write_seeds([9, 10, 11], agent="ppo")
    write_seeds([1, 2, 3], agent="a2c")
    write_run(None, agent="ppo", seed=3, status="failed", rows=[])
    assert get_verdicts()[0].endswith("not established, since 1 of its runs failed or gave no score.")


def test_report_has_verdict_per_game_and_aggregate(write_seeds, get_verdicts):
    for env, scale in (("asterix", 1), ("breakout", 100)):
        write_seeds(scale * np.array([9, 10, 11]), agent="ppo", env=env)
        write_seeds(scale * np.array([1, 2, 3]), agent="a2c", env=env)
    assert get_verdicts() == [
        "Across asterix and breakout, ppo leads (interquartile mean of normalized returns 1.00, "
        "against 0.200 for a2c), and its lead is established.",
        *(
            f"On {env}, ppo leads (mean return {scores} for a2c), but its lead is not established. "
            "Too few seeds: the test needs at least 5 per method."
            for env, scores in (("asterix", "10.0, against 2.00"), ("breakout", "1000, against 200"))
        ),
    ]


def test_lower_budget_is_tested_as_the_better_score(write_run, get_verdicts):
    for seed in range(4):
        write_run(476.0, agent="ppo", seed=seed, stop_at=475, rows=[(200 + seed, 476)])
        write_run(490.0, agent="a2c", seed=seed, stop_at=475, rows=[(900 + seed, 490)])
    assert "ppo leads" in get_verdicts()[0] and get_verdicts()[0].endswith("its lead is established.")


def test_runs_with_stop_at_are_ranked_by_budget_used(write_run, get_verdicts):
    write_run(476.0, agent="ppo", stop_at=475, rows=[(200, 476)])
    write_run(490.0, agent="a2c", stop_at=475, rows=[(900, 490)])
    assert "ppo leads (mean environment steps until stop_at" in get_verdicts()[0]


def test_panel_shows_its_best_eight_methods(write_seeds, load_groups):
    for rank in range(9):
        write_seeds([rank], agent__gamma=rank / 10)
    write_seeds([0], agent__gamma=0.0, steps=2000)
    panels = [panel for task in group_by_task(load_groups()) for panel in build_curve_panels(task, [])]
    assert panels[0].title == "breakout steps=1000: the best 8 of 9"
    assert [curves[0][1] for curves in panels[0].lines.values()] == [[rank] for rank in range(8, 0, -1)]


def test_panels_of_one_game_share_axis_limits(write_seeds, load_groups):
    write_seeds([1], steps=1000)
    write_seeds([100], steps=2000)
    write_seeds([7], env="asterix")
    panels = [panel for task in group_by_task(load_groups()) for panel in build_curve_panels(task, [])]
    asterix, short, long = compute_shared_limits(panels, use_std=False)
    assert short == long
    assert asterix[1][1] < 100 < short[1][1]


def test_objective_panels_use_stored_loss_profiles(write_run, load_groups):
    ratio = np.linspace(0, 2, 201)

    def write_hinge_run(epsilon, **changes):
        losses = {
            "positive": np.maximum(0, 1 + epsilon - ratio),
            "negative": np.maximum(0, ratio - 1 + epsilon),
        }
        profile = {key: values.tolist() for key, values in (losses | {"ratio": ratio}).items()}
        return write_run(
            variant="wce", margin__epsilon=epsilon, summary_fields={"objective_profile": profile}, **changes
        )

    assert load_result(write_hinge_run(0.2)).profile["positive"] == ([0, 1.2, 2], [1.2, 0, 0])
    write_hinge_run(0.2, agent__gamma=0.5)
    assert not list(build_objective_panels(load_groups()))
    write_hinge_run(0.5, objective="wide")
    lines = list(build_objective_panels(load_groups()))[1].lines
    for label, epsilon in {"hpo ratio wce": 0.2, "hpo wide gamma=0.99": 0.5}.items():
        [(x, y)] = lines.pop(label)
        assert y == pytest.approx(np.maximum(np.array(x) - 1, -epsilon))
    assert not lines


def test_single_objective_is_plotted_if_custom(write_run, load_groups):
    profile = {"ratio": [0, 1, 2], "positive": [1, 0, 1], "negative": [0, 0, 1]}
    write_run(loss={"name": "custom", "fn": "mine.vee"}, summary_fields={"objective_profile": profile})
    assert list(next(build_objective_panels(load_groups())).lines) == ["hpo ratio wae loss=mine.vee"]


@pytest.mark.parametrize(("low", "high"), [(-0.3, 1.1), (-0.002, 0.0175), (-90000, 1)])
def test_long_tick_labels_keep_y_label_inside_tile(low, high):
    panel = Panel("title", "steps", "change in loss", {"a": [([0, 1], [low, high])]})
    [tile] = draw_curves("name", "title", [panel]).tiles
    is_drawn = np.array(Image.open(io.BytesIO(tile.png)).convert("L")) < 255
    assert not is_drawn[:, 0].any()
    assert is_drawn[:, :20].any()


def test_long_legends_and_titles_stay_inside_the_figure():
    curve = np.arange(3), np.arange(3)
    words = "learning_rate=0.003 vf_coef=0.5 ent_coef=0.01 gamma=0.99"
    panels = [
        Panel(f"my_module:Warehouse-v0 {words}", "x", "y", {f"{words} {i}{j}": [curve] for j in range(4)})
        for i in range(3)
    ]
    pixels = np.array(Image.open(io.BytesIO(draw_curves("name", "title", panels).png)).convert("L"))
    assert pixels[:, [0, -1]].min() == pixels[[0, -1]].min() == 255
