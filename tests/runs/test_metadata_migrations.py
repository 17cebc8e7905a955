"""Configs, summaries, provenance, sweep records and records, as hpo 0.2.1 and 0.3.0 wrote them.

`stored_metadata/` holds a sweep of each version without its checkpoints, and the records of that sweep.
"""

import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

from hpo_cli import load_runs, train
from hpo_cli.runs.directory import read_settings
from hpo_cli.runs.layout import FORMAT
from hpo_cli.runs.migrations.function_digest import compute_format1_digest
from hpo_cli.runs.runner import run_job
from hpo_cli.runs.summary import read_summary
from hpo_cli.runs.sweep_record import list_missing_runs

STORED_DIRECTORY = Path(__file__).parent / "stored_metadata"


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("version", ["0.2.1", "0.3.0"])
def test_stored_runs_and_their_records_are_one_group(version):
    directory = STORED_DIRECTORY / version
    runs = load_runs(directory / "sweep", directory / "records")
    assert runs[["status", "seed", "final_return"]].to_numpy().tolist() == [
        ["finished", seed, 3] for seed in (0, 1)
    ]
    assert len(runs.groupby(["task", "method"])) == 1
    summary = read_summary(directory / "sweep/seed=0")
    assert (summary.format, summary.ended_by, summary.games) == (FORMAT, "budget", "plain")


def test_config_gets_values_that_its_version_used():
    settings = read_settings(STORED_DIRECTORY / "0.2.1/sweep/seed=0")
    assert (settings.env.masks, settings.agent.normalize_rewards) == (False, False)
    assert (settings.network.name, settings.loss, settings.cores) == ("standard", None, 1)
    assert read_settings(STORED_DIRECTORY / "0.2.1/converged").loss.name == "hinge"


def test_summary_of_run_that_ended_early_says_convergence():
    assert read_summary(STORED_DIRECTORY / "0.2.1/converged").ended_by == "convergence"


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_planned_job_of_stored_sweep_runs():
    sweep_directory = shutil.copytree(STORED_DIRECTORY / "0.3.0/sweep", Path("sweep"))
    shutil.rmtree(sweep_directory / "seed=1")
    shutil.copy(STORED_DIRECTORY / "shop.py.txt", "shop.py")
    Path("t.txt").write_text("3")
    [job] = list_missing_runs(sweep_directory)
    job.create_directory(job.build_settings())
    summary = run_job(job.build_settings(), job.run_directory, [], lambda progress: None)
    del sys.modules["shop"]
    assert (summary.status, summary.final_return) == ("finished", 3)


def test_run_with_format1_function_digest_resumes():
    def make_env():
        return gymnasium.make("CartPole-v1")

    overrides = ("agent=a2c", "agent.n_envs=1", "steps=40", "eval.episodes=0", "backend=plain")
    name = "test_run_with_format1_function_digest_resumes_locals_make_env"
    env_id = f"{name}_{compute_format1_digest(make_env)}"
    interrupted = train(*overrides, env=make_env, env_id=env_id, folder="run", callback=lambda point: False)
    assert interrupted.summary.status == "interrupted"
    assert train(*overrides, env=make_env, folder="run").summary.status == "finished"
