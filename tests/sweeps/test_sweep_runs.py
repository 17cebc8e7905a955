"""Sweeps on real worker processes: failures, kills, stops and restarts."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from hpo_cli.runs.directory import find_runs
from hpo_cli.runs.status import inspect_run
from hpo_cli.runs.sweep_record import list_missing_directories
from hpo_cli.sweeps import pool
from hpo_cli.sweeps.sweep import register_jobs

# Depending on its `job` number, this environment raises, is killed, hangs, or is slow while a file exists.
CORRIDOR = """
import ctypes, multiprocessing, os, pathlib, signal, time
import gymnasium, torch

class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, job=0, raises=None, dies=None, hangs=None):
        self.job, self.raises, self.dies, self.hangs = job, raises, dies, hangs

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        if multiprocessing.parent_process():  # not while the sweep checks its jobs
            self.inject_fault()
        return 1, float(action), self.np_random.random() < 0.2, False, {}

    def inject_fault(self):
        assert torch.get_num_threads() == 1
        if self.job == self.raises:
            raise RuntimeError("injected failure")
        if self.job == self.dies:
            os.kill(os.getpid(), signal.SIGKILL)
        assert os.environ.setdefault("CORRIDOR_JOB", str(self.job)) == str(self.job)  # detects worker reuse
        if self.job == self.hangs:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            pathlib.Path(f"{os.getpid()}.pid").touch()
            ctypes.PyDLL(None).sleep(1000)  # holds the GIL
        if self.job > 0 and os.path.exists("slow"):
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(0.01)

gymnasium.register("Corridor-v0", Corridor)
"""
SWEEP = [
    *("train", "-m", "env=gym", "env.id=corridor:Corridor-v0", "agent=a2c", "agent.n_envs=2"),
    *("agent.hidden=4", "eval.episodes=0", "workers=2", "hydra.sweep.dir=sweep"),
]


@pytest.fixture(autouse=True)
def write_env_module(tmp_path):
    (tmp_path / "corridor.py").write_text(CORRIDOR)


def list_states(sweep_directory):
    return [
        inspect_run(run).state
        for run in sorted(find_runs(sweep_directory) + list_missing_directories(sweep_directory))
    ]


def wait_until(predicate):
    deadline = time.monotonic() + 120
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_slow_sweep(tmp_path, arguments):
    """Start a sweep in a subprocess, and return it once two slow jobs are running."""
    (tmp_path / "slow").touch()
    command = [sys.executable, "-P", "-c", "from hpo_cli.cli.app import main; main()", *arguments]
    sweep = subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2 or sweep.poll() is not None)
    except BaseException:
        os.killpg(sweep.pid, signal.SIGKILL)
        raise
    return sweep


def test_failed_jobs_do_not_affect_other_jobs(hpo, tmp_path):
    faults = ["env.kwargs.job=range(7)", "env.kwargs.raises=2", "env.kwargs.dies=5"]
    result = hpo(*SWEEP, *faults, "backend=plain", "steps=50")
    assert result.code == 1
    assert list_states(tmp_path / "sweep") == ["failed" if job in (2, 5) else "finished" for job in range(7)]
    for job, cause in ((2, "injected failure"), (5, "killed by SIGKILL")):
        assert cause in result.err
        assert (
            cause in json.loads((tmp_path / f"sweep/env.kwargs.job={job}/summary.json").read_text())["error"]
        )


def test_interrupted_sweep_resumes_after_move_and_matches_single_run(hpo, tmp_path):
    arguments = [*SWEEP, "env.kwargs.job=range(4)", "steps=2000"]
    sweep = start_slow_sweep(tmp_path, arguments)
    os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.communicate(timeout=60)[1] == ""
    assert sweep.returncode == 130
    assert list_states(tmp_path / "sweep") == ["finished", "interrupted", "interrupted", "waiting"]
    (tmp_path / "slow").unlink()
    moved = (tmp_path / "sweep").rename(tmp_path / "moved")
    first_summary = (moved / "env.kwargs.job=0/summary.json").read_bytes()

    assert hpo("resume", moved).code == 2
    assert hpo("resume", moved, "--allow-import").code == 0
    assert list_states(moved) == ["finished"] * 4
    assert (moved / "env.kwargs.job=0/summary.json").read_bytes() == first_summary
    assert "4 already finished" in hpo(*arguments, "hydra.sweep.dir=moved").out
    assert "steps: 2000 -> 10" in hpo(*arguments, "hydra.sweep.dir=moved", "steps=10").err
    assert "another sweep" in hpo(*arguments, "hydra.sweep.dir=moved", "seed=0,1").err

    (moved / "env.kwargs.job=1/config.yaml").write_text("corrupt")
    result = hpo("resume", moved)
    assert (result.code, "3 of 3 finished" in result.out, "job=1" in result.err) == (1, True, True)

    single_run_arguments = [argument for argument in arguments if argument not in ("-m", "workers=2")]
    assert hpo(*single_run_arguments, "env.kwargs.job=3", "hydra.run.dir=single").code == 0
    runs = (moved / "env.kwargs.job=3", tmp_path / "single")
    assert len({(run / "episodes.csv").read_bytes() for run in runs}) == 1
    weights = [torch.load(run / "checkpoints/latest.pt")["model"] for run in runs]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_job_ignoring_sigterm_is_killed_after_timeout(settings_for, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool, "_STOP_TIMEOUT_SECONDS", 0.2)
    jobs = register_jobs(
        [(settings_for(*SWEEP[2:-2], "backend=plain", "env.kwargs.hangs=0"), tmp_path / "run")]
    )

    def stop_when_hung(job):
        if any(tmp_path.glob("*.pid")):
            signal.raise_signal(signal.SIGTERM)

    assert pool.run_locally(jobs, 1, ["hpo"], stop_when_hung) == signal.SIGTERM
    assert jobs[0].outcome.status == "interrupted"
    with pytest.raises(ProcessLookupError):
        os.kill(int(next(tmp_path.glob("*.pid")).stem), 0)


def test_workers_checkpoint_and_exit_when_parent_is_killed(tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit('imported from the working directory')")
    arguments = [*SWEEP, "env.kwargs.job=1,2,3", "backend=plain", "steps=100000"]
    sweep = start_slow_sweep(tmp_path, arguments)
    sweep.kill()
    # The pipe closes only when the last process that inherited it has exited.
    assert sweep.communicate(timeout=60)[1] == ""
    assert list_states(tmp_path / "sweep") == ["interrupted", "interrupted", "waiting"]
