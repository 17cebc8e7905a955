"""A sweep's record restores the jobs whose directories were not created before it stopped."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from hpo_cli.errors import UsageError
from hpo_cli.runs.directory import create_run, find_runs, read_settings
from hpo_cli.runs.provenance import compute_current_code, read_code, read_provenance
from hpo_cli.runs.sweep_record import SWEEP_RECORD, list_missing_directories
from hpo_cli.sweeps.sweep import check_sweep_directory, load_jobs, register_jobs

CLASSIFIER = """
open("imported", "w").close()

def gap(log_new, log_old):
    return log_new - log_old
"""


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def gridworld(settings_for):
    return settings_for("env=gridworld", "agent=tabular", "steps=2")


def register_seeds(settings, seeds, sweep_directory="all/sweep"):
    """Record one job for each seed, without creating a run directory."""
    jobs = [
        (settings.model_copy(update={"seed": seed}), Path(sweep_directory, f"seed={seed}")) for seed in seeds
    ]
    check_sweep_directory(Path(sweep_directory), [run_directory for _, run_directory in jobs])
    return register_jobs(jobs, None, Path(sweep_directory))


def create_missing_runs(sweep_directory):
    for job in load_jobs(Path(sweep_directory), allow_import=True)[0]:
        job.create_directory()


def save_mdp(path, reward):
    np.savez(path, transitions=np.full((3, 2, 3), 1 / 3), rewards=np.full((3, 2), reward))


def test_resume_creates_and_runs_missing_jobs_after_move(hpo, gridworld):
    register_seeds(gridworld, range(4))[0].create_directory()
    Path("all/sweep/seed=1/checkpoints").mkdir(parents=True)  # Its creation was interrupted.
    Path("all").rename("moved")
    assert list_missing_directories(Path("moved")) == [Path(f"moved/sweep/seed={seed}") for seed in (1, 2, 3)]
    assert "1 of 1 finished" in hpo("resume", "moved/sweep/seed=3", "--workers", 1).out
    result = hpo("resume", "moved", "--workers", 1)
    assert result.code == 0 and "4 of 4 finished" in result.out
    runs = find_runs(Path("moved"))
    assert [read_settings(run) for run in runs] == [
        gridworld.model_copy(update={"seed": n}) for n in range(4)
    ]
    assert read_provenance(runs[2]).swept == ["seed"]


def test_sweep_can_be_extended_but_not_mixed_with_another(gridworld):
    register_seeds(gridworld, [0, 1])
    register_seeds(gridworld, [0, 1, 2])
    with pytest.raises(UsageError, match="another sweep"):
        register_seeds(gridworld, [2, 3])
    with pytest.raises(UsageError, match="steps: 2 -> 5"):
        register_seeds(gridworld.model_copy(update={"steps": 5}), [0, 1, 2])
    register_jobs(
        [(gridworld.model_copy(update={"steps": 5}), Path("all/sweep/later"))], None, Path("all/sweep")
    )
    create_missing_runs("all")
    actual = {run.name: (read_settings(run).seed, read_settings(run).steps) for run in find_runs(Path("all"))}
    assert actual == {"later": (0, 5), "seed=0": (0, 2), "seed=1": (1, 2), "seed=2": (2, 2)}
    assert read_provenance(Path("all/sweep/later")).swept == ["steps", "seed"]


def test_record_snapshots_input_files_without_absolute_paths(settings_for, tmp_path):
    save_mdp(original := tmp_path / "problem.npz", reward=1.0)
    register_seeds(settings_for("env=mdp", f"env.path={original}"), [0, 1])
    content = original.read_bytes()
    save_mdp(original, reward=2.0)
    create_missing_runs("all")
    assert [(run / "mdp.npz").read_bytes() for run in find_runs(Path("all"))] == [content] * 2
    assert str(tmp_path) not in Path("all/sweep", SWEEP_RECORD).read_text()


def test_resume_checks_recorded_code_and_requires_allow_import(hpo, gridworld):
    Path("planned_gap.py").write_text(CLASSIFIER)
    config = gridworld.model_dump() | {"classifier": {"name": "custom", "fn": "planned_gap.gap"}}
    settings = type(gridworld).model_validate(config)
    register_seeds(settings, [0, 1])
    code = compute_current_code(settings)
    Path("planned_gap.py").write_text(CLASSIFIER.replace("log_new - log_old", "2 * (log_new - log_old)"))
    result = hpo("resume", "all")
    assert result.code == 2 and "--allow-import" in result.err and not Path("imported").exists()
    result = hpo("resume", "all", "--allow-import")
    assert result.code == 2 and "planned_gap.py has been edited" in result.err
    create_missing_runs("all")
    assert read_code(Path("all/sweep/seed=1")) == code
    assert hpo("resume", "all", "--allow-import", "--accept-changes").code == 0
    assert read_code(Path("all/sweep/seed=1")) == compute_current_code(settings) != code


def test_sweep_without_record_can_be_resumed_and_extended(gridworld):
    create_run(gridworld, Path("all/sweep/seed=0"))
    assert [job.run_directory.name for job in load_jobs(Path("all"), False)[0]] == ["seed=0"]
    register_seeds(gridworld, [0, 1])
    assert list_missing_directories(Path("all")) == [Path("all/sweep/seed=1")]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda record: "",
        lambda record: "[" * 100_000,
        lambda record: json.dumps(record | {"jobs": {"../escaped": [0, 0]}}),
        lambda record: json.dumps(record | {"jobs": {"seed=0": [1, 0]}}),
        lambda record: json.dumps(record).replace('"gridworld"', '"nowhere"'),
        lambda record: json.dumps(record).replace('"init_from": null', '"init_from": "elsewhere"'),
    ],
)
def test_corrupt_record_is_rejected(hpo, gridworld, corrupt):
    register_seeds(gridworld, [0])
    path = Path("all/sweep", SWEEP_RECORD)
    path.write_text(corrupt(json.loads(path.read_text())))
    result = hpo("resume", "all")
    assert result.code == 2 and re.search(f"{path} is (damaged|corrupt)", result.err)
    assert [file for file in Path().rglob("*") if file.is_file()] == [path]
