"""Stopping a run early with `stop_at`, and extending its budget."""

import os

import numpy as np
import pytest

from hpo_cli.runs import runner
from hpo_cli.runs.csv_logs import read_episodes, read_metrics
from hpo_cli.runs.directory import read_config
from hpo_cli.runs.provenance import read_provenance
from hpo_cli.runs.summary import read_summary

SMALL_AGENT = ("agent=a2c", "agent.hidden=[16]", "agent.n_envs=16", "agent.n_steps=5", "eval.episodes=2")
CONSTANT_SCHEDULE = (*SMALL_AGENT, "agent.lr_schedule=constant")


def test_stop_at_ends_run_at_first_iteration_that_reaches_mean_return(
    tmp_path, train, interrupt_after, assert_same_run, hpo
):
    overrides = (*CONSTANT_SCHEDULE, "stop_at=0.7", "steps=1e6")
    summary = train(tmp_path / "reference", *overrides)
    episodes = read_episodes(tmp_path / "reference")
    returns_by_iteration = [
        episodes["return"][episodes["step"] <= step] for step in range(80, summary.steps + 1, 80)
    ]
    has_reached = [len(returns) >= 100 and returns[-100:].mean() >= 0.7 for returns in returns_by_iteration]
    assert has_reached[-1] and not any(has_reached[:-1])
    assert (summary.status, summary.ended_by, summary.evaluation.steps) == (
        "finished",
        "stop_at",
        summary.steps,
    )
    final_returns = episodes["return"][episodes["step"] > 0.9 * summary.steps]
    assert summary.final_return == pytest.approx(final_returns.mean())

    with interrupt_after(len(has_reached) - 2):
        train(tmp_path / "resumed", *overrides)
    train(tmp_path / "resumed", *overrides)
    assert_same_run(tmp_path / "resumed", tmp_path / "reference")
    assert "reached stop_at" in hpo("resume", "reference", "steps=2e6").err


@pytest.mark.parametrize(
    ("budget", "extended_budget"), [("steps=400", "steps=1.2e3"), ("episodes=30", "episodes=90")]
)
def test_extended_run_without_schedule_equals_single_run(
    budget, extended_budget, tmp_path, train, hpo, assert_same_run
):
    reference = train(tmp_path / "reference", *CONSTANT_SCHEDULE, extended_budget)
    train(tmp_path / "run", *CONSTANT_SCHEDULE, budget)
    assert hpo("resume", "run", extended_budget).code == 0
    assert_same_run(tmp_path / "run", tmp_path / "reference", ["episodes.csv", "latest.pt"])
    assert read_config(tmp_path / "run") == read_config(tmp_path / "reference")
    assert read_summary(tmp_path / "run").final_return == reference.final_return
    assert "already finished" in hpo("resume", "run", extended_budget).out


def test_extension_continues_schedule_of_new_budget(tmp_path, train, hpo):
    train(
        tmp_path / "run",
        *SMALL_AGENT,
        "agent.lr_schedule=linear",
        "agent.learning_rate=0.01",
        "steps=400",
        "log.every=80",
    )
    hpo("resume", "run", "steps=800")
    learning_rates = read_metrics(tmp_path / "run")["optimizer/learning_rate"][:, 2]
    np.testing.assert_allclose(learning_rates, np.array([10, 8, 6, 4, 2, 5, 4, 3, 2, 1]) / 1000)
    assert read_provenance(tmp_path / "run").earlier_budgets == [400]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("function_name", ["write_provenance", "write_heartbeat", "write_config"])
def test_extension_survives_kill_after_any_write(function_name, tmp_path, train, hpo, assert_same_run):
    train(tmp_path / "reference", *CONSTANT_SCHEDULE, "steps=480")
    train(tmp_path / "run", *CONSTANT_SCHEDULE, "steps=240")
    if not (child_pid := os.fork()):
        original = getattr(runner, function_name)
        setattr(runner, function_name, lambda *args, **kwargs: (original(*args, **kwargs), os._exit(9)))
        try:
            hpo("resume", "run", "steps=480")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 9
    assert hpo("resume", "run").code == 0
    assert read_summary(tmp_path / "run").steps == read_config(tmp_path / "run")["steps"]
    assert hpo("resume", "run", "steps=480").code == 0
    assert_same_run(tmp_path / "run", tmp_path / "reference", ["episodes.csv", "latest.pt"])


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("steps=100", "can only grow"),
        ("episodes=9000", "steps=N"),
        ("seed=9000", "hpo rerun"),
        ("steps=9000.5", "from 1 to 1e12"),
        ("steps=nan", "from 1 to 1e12"),
        ("steps=1e999999999", "from 1 to 1e12"),
    ],
)
def test_invalid_budget_is_rejected(budget, message, finished_run, hpo, hash_files):
    original = hash_files(finished_run)
    result = hpo("resume", finished_run, budget)
    assert result.code == 2 and message in result.err
    assert hash_files(finished_run) == original
