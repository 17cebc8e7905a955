"""Sweeps on Slurm, with mock scripts for its commands. tests/slurm/ uses a real cluster."""

import os
import re
import signal
from itertools import pairwise

import pytest

from hpo_cli.errors import UsageError
from hpo_cli.runs import runner
from hpo_cli.runs.directory import create_run
from hpo_cli.runs.status import inspect_run
from hpo_cli.runs.summary import Summary
from hpo_cli.sweeps import slurm, slurm_job
from hpo_cli.sweeps.slurm_job import SlurmJob

SWEEP = ("train", "-m", "env=gridworld", "hydra/launcher=submitit_slurm", "hydra.sweep.dir=sweep")
CTRL_C = "kill -INT $PPID; exit 130"  # A terminal signals both the command and its child.
# Numbers the submissions from 1, and keeps their scripts.
SBATCH = 'echo >> count; n=$(wc -l < count); cp "$1" $n.sbatch; echo Submitted batch job $n'

pytest.importorskip("submitit")


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """Return a function that installs the scripts and returns a mock clock, which only `sleep` advances."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    clock = [0.0]
    monkeypatch.setattr(slurm, "monotonic", lambda: clock[0])
    monkeypatch.setattr(slurm, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr("submitit.core.core.PicklingExecutor._throttle", lambda self: None)

    def install_scripts(**scripts):
        defaults = {"srun": "", "sacct": "", "scontrol": "", "sbatch": SBATCH, "squeue": CTRL_C}
        for name, text in {**defaults, "scancel": 'echo "$@" $SCANCEL_STATE >> cancelled', **scripts}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        return clock

    return install_scripts


def read_sbatch_options(directory, *keys):
    """Return the values of the options `keys` for each submission."""
    scripts = [path.read_text() for path in sorted(directory.glob("*.sbatch"))]
    return [tuple(map(dict(re.findall(r"#SBATCH --(\S+?)=(.*)", text)).get, keys)) for text in scripts]


def test_ctrl_c_during_submission_is_not_reported_as_rejection(hpo, mock_slurm):
    mock_slurm(sbatch=CTRL_C)
    result = hpo(*SWEEP, "seed=0,1")
    assert result.code == 130 and "rejected" not in result.err


@pytest.mark.parametrize(
    ("config", "workers", "expected_arrays"),
    [
        ("MaxArraySize  = 3", 2, [("0-2%2", None), ("0-2%2", "afterany:1"), (None, "afterany:2")]),
        (
            "MaxArraySize = 9\nSchedulerParameters = max_array_tasks=2",
            5,
            [("0-1%2", None), ("0-1%2", None), ("0-1%2", "afterany:1"), (None, "afterany:2")],
        ),
        ("MaxArraySize = 0", 6, [(None, None)] * 6 + [(None, "afterany:1")]),
    ],
)
def test_arrays_respect_workers_and_are_cancelled_in_one_call(
    hpo, mock_slurm, tmp_path, monkeypatch, config, workers, expected_arrays
):
    monkeypatch.setenv("SCANCEL_STATE", "PENDING")
    mock_slurm(scontrol=f"echo '{config}'")
    result = hpo(*SWEEP, "seed=range(7)", f"workers={workers}")
    assert result.code == 130 and "0 of 7 finished, 7 waiting" in result.out
    assert read_sbatch_options(tmp_path, "array", "dependency") == expected_arrays
    assert sorted(map(int, (tmp_path / "cancelled").read_text().split(" "))) == [
        *range(1, len(expected_arrays) + 1)
    ]


def test_array_rejected_by_full_queue_is_retried(hpo, mock_slurm, tmp_path):
    mock_slurm(
        scontrol="echo MaxArraySize = 2",
        sbatch=f"[ -e full ] && exit 1; touch full; {SBATCH}",
        squeue="rm -f full",
    )
    result = hpo(*SWEEP, "seed=range(4)")
    assert len(read_sbatch_options(tmp_path)) == 2
    assert result.code == 1 and result.err.count("left the queue before its run finished") == 4


def test_squeue_polling_backs_off_and_ignores_user_filters(hpo, mock_slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "COMPLETED")
    clock = mock_slurm(squeue='[ -n "$SQUEUE_STATES" ] || echo 1_0 1_1')
    query_times, query_queued_job_ids = [], slurm.query_queued_job_ids

    def record_query():
        query_times.append(clock[0])
        if len(query_times) == 8:
            signal.raise_signal(signal.SIGINT)
        return query_queued_job_ids()

    monkeypatch.setattr(slurm, "query_queued_job_ids", record_query)
    assert "0 of 2 finished, 2 waiting" in hpo(*SWEEP, "seed=0,1").out
    assert [later - earlier for earlier, later in pairwise(query_times)] == [5, 10, 20, 40, 80, 120, 120]


def test_defaults_are_omitted_when_user_options_conflict(hpo, mock_slurm, tmp_path):
    mock_slurm()
    hpo(*SWEEP, "seed=0,1")
    conflicting_options = ("cpus_per_gpu=4", "gpus_per_task=1", "mem_per_gpu=8G")
    hpo(*SWEEP, "seed=0,1", *(f"hydra.launcher.{option}" for option in conflicting_options))
    assert read_sbatch_options(tmp_path, "cpus-per-task", "mem", "cpus-per-gpu") == [
        ("1", "2GB", None),
        (None, None, "4"),
    ]


@pytest.fixture
def run_directory(settings_for, tmp_path):
    create_run(settings_for("env=gridworld", "backend=plain", "steps=100000"), tmp_path / "run")
    return tmp_path / "run"


def test_failed_run_fails_its_job(run_directory, monkeypatch):
    monkeypatch.setattr(runner, "run_job", lambda *arguments: Summary(status="failed", error="It diverged."))
    with pytest.raises(RuntimeError, match="It diverged"):
        SlurmJob(["hpo"])(run_directory)


def test_run_exceeding_job_memory_is_rejected_on_the_node(run_directory, monkeypatch):
    monkeypatch.setattr(slurm_job, "get_memory_limit", lambda: 2**28)
    with pytest.raises(UsageError):
        SlurmJob(["hpo"])(run_directory)
    assert "its job has 0.25 GB. Raise hydra.launcher.mem_gb" in inspect_run(run_directory).error_message


@pytest.mark.parametrize("stage", ["with SIGTERM", "while it saves", "after it has saved"])
def test_sigusr2_after_sigterm_reaches_submitit(run_directory, monkeypatch, stage):
    run_job, write_summary = runner.run_job, runner.write_summary

    def send_sigusr2(current_stage):
        if current_stage == stage:
            signal.raise_signal(signal.SIGUSR2)

    def send_sigterm(progress):
        signal.raise_signal(signal.SIGTERM)
        send_sigusr2("with SIGTERM")

    def write_and_signal(directory, summary, **options):
        write_summary(directory, summary, **options)
        if summary.status == "interrupted":
            send_sigusr2("while it saves")

    def pause():
        send_sigusr2("after it has saved")
        pytest.fail("The job waits for a signal that has already been delivered.")

    def requeue_job(*arguments):
        raise SystemExit("requeued")

    monkeypatch.setattr(runner, "run_job", lambda *arguments: run_job(*arguments[:3], send_sigterm))
    monkeypatch.setattr(runner, "write_summary", write_and_signal)
    monkeypatch.setattr(signal, "pause", pause)
    submitit_handlers = {signal.SIGTERM: lambda *arguments: None, signal.SIGUSR2: requeue_job}
    previous_handlers = {
        number: signal.signal(number, handler) for number, handler in submitit_handlers.items()
    }
    try:
        with pytest.raises(SystemExit, match="requeued"):
            SlurmJob(["hpo"])(run_directory)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    assert inspect_run(run_directory).state == "interrupted"


def test_percent_sign_in_log_path_is_rejected_before_submission(hpo, mock_slurm, tmp_path):
    mock_slurm()
    result = hpo(*SWEEP, "hydra.sweep.dir=top10%jobs", "seed=0,1")
    assert result.code == 2 and "contains '%'" in result.err
    assert not (tmp_path / "top10%jobs").exists() and not read_sbatch_options(tmp_path)

    hpo(*SWEEP, "hydra.sweep.dir=top10%jobs", "seed=0,1", f"hydra.launcher.submitit_folder={tmp_path}/logs")
    assert read_sbatch_options(tmp_path, "output") == [(f"{tmp_path}/logs/%A_%a_0_log.out",)]
