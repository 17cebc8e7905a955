"""Records, and `load_runs`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hpo_cli.reports.frames import load_runs
from hpo_cli.reports.loading import load_result
from hpo_cli.reports.records import read_record, write_record
from hpo_cli.runs.sweep_record import record_sweep

STORED_RECORDS = Path(__file__).parent / "stored"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("other", ["another result", "not a record"])
def test_record_does_not_overwrite_different_file(write_run, tmp_path, other):
    path = write_record(load_result(write_run(1.0)), tmp_path / "records")
    if other == "not a record":
        path.write_text("my notes")
    before, result = path.read_bytes(), load_result(write_run(2.0))
    written = {write_record(result, tmp_path / "records") for _ in range(2)}
    assert path.read_bytes() == before
    assert [read_record(record_path) for record_path in written] == [result]


def test_record_from_earlier_release_is_not_duplicated(tmp_path):
    shutil.copytree(STORED_RECORDS, tmp_path / "records")
    [path] = STORED_RECORDS.iterdir()
    assert "stop_at" not in json.loads(path.read_text())["settings"]
    write_record(read_record(path), tmp_path / "records")
    assert read_files(tmp_path / "records") == read_files(STORED_RECORDS)


@pytest.mark.parametrize(
    "changes",
    [
        lambda user_name: {"env__kwargs": {"data": f"/home/{user_name}/prices.csv"}},
        lambda user_name: {"env__kwargs": {"files": [{"train": f"~/{user_name}"}]}},
        lambda user_name: {"env__kwargs": {"server": f"https://{user_name}:1234@example.invalid"}},
        lambda user_name: {"env__kwargs": {"key": user_name}},
        lambda user_name: {"env__kwargs": {"weights": {f"/home/{user_name}/a.csv": 1}}},
        lambda user_name: {"env__path": f"C:\\Users\\{user_name}\\maze.npz"},
        lambda user_name: {"init_from": f"~{user_name}/runs/first"},
    ],
)
def test_private_values_are_hidden_in_records_but_separate_tasks(write_run, load_groups, tmp_path, changes):
    for user_name in ("alice", "bob"):
        run = write_run(env="gym", env__id="Shop-v0", **changes(user_name))
        (run / "checkpoints").mkdir()
        (run / "checkpoints" / "initial.pt").touch()
        assert user_name not in write_record(load_result(run), tmp_path / "records").read_text()
    assert [len(group.results) for group in load_groups()] == [1, 1]
    shutil.rmtree(tmp_path / "runs")
    assert len({(group.task.label, group.method.label) for group in load_groups()}) == 2


@pytest.mark.parametrize(
    "make_changes",
    [
        lambda secret: {"env__kwargs": {"api_key": secret}},
        lambda secret: {"env__kwargs": {"server": f"https://me:{secret}@example.invalid"}},
        lambda secret: {"env__wrappers": [{"mine.Logged": {"password": secret}}]},
    ],
)
def test_record_does_not_depend_on_secret(write_run, make_changes):
    first, second = (load_result(write_run(env="gym", **make_changes(secret))) for secret in ("1234", 5678))
    assert first.settings == second.settings


def test_non_sensitive_arguments_are_not_redacted(write_run):
    kwargs = {"map_name": "8x8", "is_slippery": False, "size": 3, "token": "${oc.env:TOKEN}"}
    wrappers = ["gymnasium.wrappers.TimeAwareObservation"]
    settings = load_result(write_run(env="gym", env__kwargs=kwargs, env__wrappers=wrappers)).settings
    assert ({key: settings[f"env.kwargs.{key}"] for key in kwargs}, settings["env.wrappers"]) == (
        kwargs,
        wrappers,
    )


def test_load_runs_has_row_per_run_and_record(write_run, tmp_path):
    write_record(load_result(write_run(2.0, classifier="log", seed=3)), tmp_path / "records")
    write_run(9.0, agent="ppo", agent__gamma=0.5, status="interrupted")
    frame = load_runs(tmp_path / "runs", str(tmp_path / "records"), STORED_RECORDS).set_index("agent")
    assert frame["status"].to_dict() == {"hpo": "finished", "ppo": "interrupted", "rainbow": "finished"}
    assert frame.loc["hpo", ["classifier", "seed", "final_return", "method"]].tolist() == [
        "log",
        3,
        2,
        "hpo log wae",
    ]
    assert frame.loc["ppo", "agent.gamma"] == 0.5
    assert np.isnan(frame.loc["ppo", "final_return"])


def test_load_runs_lists_unstarted_sweep_jobs(settings_for, tmp_path):
    settings = settings_for("env=gridworld")
    jobs = [(settings.model_copy(update={"seed": seed}), tmp_path / f"seed={seed}") for seed in (4, 5)]
    record_sweep(tmp_path, jobs, None)
    frame = load_runs(tmp_path, tmp_path)
    assert frame[["status", "env", "seed"]].to_numpy().tolist() == [
        ["waiting", "gridworld", seed] for seed in (4, 5)
    ]


def test_load_runs_of_empty_directory_is_empty(tmp_path):
    assert load_runs(tmp_path)["final_return"].empty
