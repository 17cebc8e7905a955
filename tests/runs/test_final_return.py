"""The definition of `final_return`, and its migration."""

import pytest

from hpo_cli.runs.migrations.summary import backfill_final_return
from hpo_cli.runs.scores import compute_final_return
from hpo_cli.runs.summary import read_summary


def write_episodes(run_directory, end_steps):
    """Write one episode for each of `end_steps`, with its index as its return."""
    rows = [f"{step},{index},1,0" for index, step in enumerate(end_steps)]
    (run_directory / "episodes.csv").write_text("\n".join(["step,return,length,truncated", *rows, ""]))


@pytest.mark.parametrize(
    ("duration", "in_episodes", "expected"),
    [(1000, False, 18), (20, True, 18.5), (2000, False, 17.5), (9800, False, 14.5)],
)
def test_final_return_averages_last_window_that_contains_an_episode(
    tmp_path, duration, in_episodes, expected
):
    write_episodes(tmp_path, [*range(1, 17), 900, 901, 950, 990])
    assert compute_final_return(tmp_path, duration, in_episodes) == expected


def test_final_return_is_none_without_episodes(tmp_path):
    write_episodes(tmp_path, [])
    assert compute_final_return(tmp_path, 1000, in_episodes=False) is None


def test_run_with_synchronized_episodes_has_final_return(tmp_path, hpo):
    overrides = ("env.id=MountainCar-v0", "env.max_episode_steps=40", "steps=1024", "eval.episodes=0")
    assert hpo("train", *overrides, "hydra.run.dir=run").code == 0
    assert read_summary(tmp_path / "run").final_return == -40


@pytest.mark.parametrize(
    ("status", "stored", "expected"), [("finished", None, 1.5), ("finished", 7, 7), ("failed", None, None)]
)
def test_migration_backfills_only_null_score_of_finished_run(tmp_path, status, stored, expected):
    write_episodes(tmp_path, [100, 500, 500])
    summary = {"status": status, "steps": 1000, "final_return": stored}
    backfill_final_return(summary, tmp_path)
    assert summary["final_return"] == expected
