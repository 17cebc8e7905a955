"""Runs a sweep with progress output, for `hpo train -m`, `hpo resume` and `hpo reproduce`."""

import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hpo_cli.cli.progress import print_message
from hpo_cli.cli.sweep_progress import format_job_name, format_status_counts, show_sweep_progress
from hpo_cli.sweeps.pool import run_locally
from hpo_cli.sweeps.processes import start_fork_server
from hpo_cli.sweeps.sweep import (
    JobCallback,
    SweepJob,
    check_code_unchanged,
    find_job_needing_import,
    load_jobs,
    select_worker_count,
)

# Runs the jobs outside the local pool, and returns the number of the signal that stopped them, or None.
ExternalLauncher = Callable[[JobCallback], int | None]


def run_sweep(
    jobs: Sequence[SweepJob],
    sweep_directory: Path,
    command: Sequence[str],
    worker_count: int | None,
    launcher: ExternalLauncher | None = None,
    on_finished: Callable[[Path], None] | None = None,
    accept_changes: bool = False,
    resume_command: str = "",
) -> int:
    """Run the jobs that have no outcome, print a summary, and return the exit status.

    Args:
        command: The command line that the runs record.
        worker_count: The maximum number of concurrent local jobs. None selects it from cores and memory.
        launcher: Runs the jobs instead of the local pool.
        on_finished: Called with the directory of each run that finishes.
        resume_command: Suggested instead of `hpo resume` if some jobs do not finish.
    """
    pending_jobs = [job for job in jobs if job.outcome is None]
    if pending_jobs and not launcher:
        start_fork_server()
    worker_count = min(worker_count or select_worker_count(pending_jobs), len(pending_jobs))
    heading = f"Sweep of {len(jobs)} in {sweep_directory}"
    if finished_count := len(jobs) - len(pending_jobs):
        heading += f", {finished_count} already finished"
    if pending_jobs:
        heading += "; running on the cluster" if launcher else f"; running up to {worker_count} at a time"
    print_message(f"{heading}.")
    with show_sweep_progress(jobs, sweep_directory) as update_display:

        def handle_update(job: SweepJob | None) -> None:
            update_display(job)
            if on_finished and job and job.status == "finished":
                on_finished(job.run_directory)

        if launcher:
            stop_signal = launcher(handle_update)
        else:
            stop_signal = run_locally(jobs, worker_count, command, handle_update, accept_changes)
    for job in jobs:
        if job.outcome and job.status == "failed":
            print_message(f"Failed: {format_job_name(job, sweep_directory)}: {job.outcome.error}", sys.stderr)
    for line in _format_summary(jobs, sweep_directory, resume_command):
        print_message(line)
    if all(job.status == "finished" for job in jobs):
        return 0
    return 128 + stop_signal if stop_signal else 1


def resume_sweep(
    root_directory: Path, *, allow_import: bool, worker_count: int | None, accept_changes: bool = False
) -> int:
    """Resume every unfinished run under `root_directory`, and return the exit status."""
    jobs, errors = load_jobs(root_directory, allow_import)
    for error in errors:
        print_message(f"Skipped: {error}", sys.stderr)
    if not jobs:
        return 2
    if not accept_changes:
        check_code_unchanged(jobs)
    command, worker_count = ["hpo", "resume", str(root_directory)], worker_count or jobs[0].settings.workers
    exit_status = run_sweep(jobs, root_directory, command, worker_count, accept_changes=accept_changes)
    return exit_status or int(bool(errors))


def _format_summary(jobs: Sequence[SweepJob], sweep_directory: Path, resume_command: str) -> Iterator[str]:
    quoted_path, status_counts = shlex.quote(str(sweep_directory)), Counter(job.status for job in jobs)
    yield f"{format_status_counts(status_counts)}."
    if status_counts["finished"] < len(jobs):
        flag = " --allow-import" if find_job_needing_import(jobs) else ""
        yield "To resume:    " + (resume_command or f"hpo resume {quoted_path}{flag}")
    yield f"Directory:    {sweep_directory}"
    yield f"Compare:      hpo report {quoted_path} --out {shlex.quote(str(sweep_directory / 'report'))}"
    yield f"TensorBoard:  tensorboard --logdir {quoted_path}"
