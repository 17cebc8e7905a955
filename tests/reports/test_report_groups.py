import itertools
import shutil

import numpy as np
import pytest

from hpo_cli.reports.comparisons import build_score_table, rank_methods
from hpo_cli.reports.figures import align_curves
from hpo_cli.reports.loading import load_result, load_results
from hpo_cli.reports.records import write_record


def test_non_learning_settings_do_not_split_groups(write_run, load_groups):
    write_run(seed=0)
    write_run(seed=1, workers=4, log__every=7, backend="compiled", device="cpu")
    assert [len(group.results) for group in load_groups()] == [2]


def test_env_options_and_budgets_split_groups(write_run, load_groups):
    write_run(seed=0)
    write_run(seed=1, env__sticky=0.0)
    write_run(seed=2, steps=2000)
    assert [(group.task.label, len(group.results)) for group in load_groups()] == [
        ("breakout sticky=0.1 steps=1000", 1),
        ("breakout sticky=0 steps=1000", 1),
        ("breakout sticky=0.1 steps=2000", 1),
    ]
    assert len({group.task.suite for group in load_groups()}) == 3


def test_different_mdp_files_with_same_name_are_not_pooled(write_run, load_groups):
    for seed in range(2):
        (write_run(env="mdp", env__path="a.npz", seed=seed) / "mdp.npz").write_bytes(bytes([seed]))
    assert len({group.task.label for group in load_groups()}) == 2


def test_different_initial_checkpoints_with_same_path_are_not_pooled(write_run, load_groups):
    for seed in range(3):
        checkpoints = write_run(init_from="run", seed=seed) / "checkpoints"
        checkpoints.mkdir()
        (checkpoints / "initial.pt").write_bytes(bytes([seed > 0]))
    assert sorted(len(group.results) for group in load_groups()) == [1, 2]


def test_single_seed_has_no_interval(write_run, load_groups):
    write_run(3.0, rows=[(step, step % 7) for step in range(1, 1001)])
    [(*_, n, mean, low, high)] = build_score_table(load_groups()).rows
    assert (n, mean) == (1, 3.0)
    assert np.isnan([low, high]).all()


def test_copies_of_run_count_once(write_run, tmp_path):
    first = write_run(1.0)
    shutil.copytree(first, tmp_path / "runs" / "copy")
    write_record(load_result(first), tmp_path / "records")
    loaded = load_results([tmp_path, first])
    assert (list(loaded.results), loaded.excluded) == ([first], [])


def test_conflicting_results_of_one_seed_are_both_excluded(write_run, tmp_path):
    older, newer, other = write_run(1.0), write_run(2.0), write_run(3.0, seed=1)
    loaded = load_results([tmp_path])
    assert list(loaded.results) == [other]
    assert [(run.path, run.state) for run in loaded.excluded] == [
        (older, "duplicate"),
        (newer, "duplicate"),
    ]
    assert str(newer) in loaded.excluded[0].reason


def test_stop_at_creates_separate_task(write_run, load_groups):
    write_run(seed=0)
    write_run(seed=1, stop_at=0.5, rows=[(100, 0.0), (200, 1.0)])
    full_budget, stopped = load_groups()
    assert (full_budget.task.label, stopped.task.label) == ("breakout", "breakout stop_at=0.5")
    assert stopped.get_final_scores("spent").tolist() == [200]


def test_extended_run_is_separate_method(write_run, load_groups):
    write_run(agent="ppo", seed=0)
    (write_run(agent="ppo", seed=1) / "provenance.json").write_text(
        '{"code": null, "earlier_budgets": [500]}'
    )
    assert [group.method.label for group in load_groups()] == ["ppo", "ppo extended_from=[500]"]


CUSTOM_MARGIN = {"name": "custom", "fn": "mine.wide"}
PLAIN_BACKEND = {"backend": "plain"}


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ([{"agent": "ppo"}, {"classifier": "log"}, {"agent": "rainbow"}], ["hpo log wae", "ppo", "rainbow"]),
        (
            [{"margin__alpha": 0.3}, {}, {"variant": "ce"}],
            ["hpo ratio wae alpha=0.3", "hpo ratio wae alpha=0.5", "hpo ratio ce"],
        ),
        ([{}, {"preset": "tuned", "agent__gamma": 0.9}], ["paper hpo ratio wae", "tuned hpo ratio wae"]),
        ([{"name": "a"}, {"name": "b", "agent__gamma": 0.9}], ["a: hpo ratio wae", "b: hpo ratio wae"]),
        ([{}, {"env": "gridworld"}], ["hpo ratio wae", "hpo ratio wae"]),
        (
            [{"agent": "ppo"}, {"agent": "ppo", "env": "gridworld", "agent__learning_rate": 0.001}],
            ["ppo learning_rate=0.00025", "ppo learning_rate=0.001"],
        ),
        (
            [
                {"agent": "ppo"},
                {"agent": "ppo", "env": "gridworld", "agent__a": 1, "agent__b": 1, "agent__c": 1},
            ],
            ["ppo (as on gridworld)", "ppo (as on minatar)"],
        ),
        ([{"margin": CUSTOM_MARGIN}], ["hpo ratio margin=mine.wide weight=advantage"]),
        ([{"loss": {"name": "custom", "fn": "mine.soft"}}], ["hpo ratio wae loss=mine.soft"]),
        ([{"agent": "ppo", "network": {"name": "custom", "fn": "mine.net"}}], ["ppo network=mine.net"]),
        (
            [{"variant": "wce", "objective": "wide", "margin__epsilon": 0.3}, {"variant": "wce"}],
            ["hpo ratio wce", "hpo wide"],
        ),
        (
            [{"objective": "own"}, {"objective": "own", "classifier": "log"}, {"objective": "other"}],
            ["hpo other", "hpo own classifier=ratio", "hpo own classifier=log"],
        ),
        (
            [{"objective": "own", "margin__alpha": 0.3}, {"objective": "own"}],
            ["hpo own alpha=0.3", "hpo own alpha=0.5"],
        ),
        (
            [
                {"agent": "ppo", "network": {"name": "standard"}},
                {
                    "agent": "ppo",
                    "network": {"name": "custom", "fn": "mine.net"},
                    "summary_fields": PLAIN_BACKEND,
                },
            ],
            ["ppo network=mine.net", "ppo network=standard"],
        ),
        (
            [{}, {"summary_fields": PLAIN_BACKEND}, {"classifier": "log"}],
            ["hpo ratio wae backend=compiled", "hpo ratio wae backend=plain", "hpo log wae"],
        ),
    ],
)
def test_labels_list_distinguishing_settings(write_run, load_groups, runs, labels):
    for changes in runs:
        write_run(**changes)
    assert [group.method.label for group in load_groups()] == labels


@pytest.mark.parametrize("step", [1e-9, 1e-3])
@pytest.mark.parametrize("key_count", [2, 12])
def test_labels_are_unique_and_stable_when_runs_are_added(write_run, load_groups, key_count, step):
    def add_trials_and_get_labels(*trials):
        for trial in trials:
            write_run(**{f"agent__setting_{key}": 0.5 + trial * step for key in range(key_count)})
        return {group.method.settings["agent.setting_0"]: group.method.label for group in load_groups()}

    before, after = add_trials_and_get_labels(3, 5), add_trials_and_get_labels(1, 4)
    assert before.items() <= after.items()
    assert len(set(after.values())) == 4


def test_return_curve_is_binned_mean(write_run):
    rows = [(3, 1.0), (10, 2.0), (11, 5.0), (1000, 6.0), (1007, 8.0)]
    assert load_result(write_run(rows=rows)).curves["return"] == ([10, 20, 1000], [1.5, 5, 7])


def test_episode_budget_sets_x_axis_to_episodes(write_run):
    run = write_run(steps=None, episodes=4, rows=[(50, 1.0), (90, 2.0)], l1=[(0, 0, 18), (90, 5, 0.5)])
    assert load_result(run).curves == {"return": ([1, 2], [1, 2]), "l1": ([0, 4], [18, 0.5])}


def test_curves_are_aligned_without_extrapolation():
    x, values = align_curves([([10, 30], [1, 3]), ([10, 20, 40], [5, 6, 8])])
    assert x.tolist() == [10, 20, 30, 40]
    np.testing.assert_array_equal(values, [[1, 2, 3, np.nan], [5, 6, 7, 8]])


def test_record_is_small_and_round_trips(write_run, tmp_path):
    rng = np.random.default_rng(0)
    result = load_result(
        write_run(steps=5_000_000, rows=[(step, rng.random()) for step in range(1, 5_000_000, 999)])
    )
    write_record(result, tmp_path / "records")
    [path] = (tmp_path / "records").iterdir()
    assert path.stat().st_size < 4000
    assert load_result(path) == result


def test_ranking_is_invariant_to_game_scale(write_run, load_groups):
    returns = {"ppo": (1000, 1, -30), "a2c": (900, 2, -10)}
    for (agent, scores), seed in itertools.product(returns.items(), range(2)):
        for env, score in zip(["asterix", "breakout", "freeway"], scores, strict=True):
            write_run(score, agent=agent, env=env, seed=seed)
    write_run(1e6, agent="rainbow")
    ranked = [(method.games[0].method.label, method.score.value) for method in rank_methods(load_groups())]
    # Of six runs, the best and the worst are dropped.
    assert ranked == [("a2c", pytest.approx((0.9 + 3) / 4)), ("ppo", pytest.approx((0 + 0.5 + 0.5 + 1) / 4))]
