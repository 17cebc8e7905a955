"""Progress display for a sweep: a live table on a terminal, periodic lines otherwise."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from hpo_cli.cli.progress import open_live_display, print_message
from hpo_cli.sweeps.sweep import JobCallback, SweepJob
from hpo_cli.training.progress import format_duration, format_number
from hpo_cli.utils.formatting import escape_unprintable

if TYPE_CHECKING:
    from rich.table import Table

_REFRESH_SECONDS, _FIRST_LINE_SECONDS, _LINE_INTERVAL_SECONDS = 0.25, 5.0, 30.0
_MIN_JOBS_FOR_VALIDATION_PROGRESS, _VALIDATION_INTERVAL_SECONDS = 50, 2.0


def format_job_name(job: SweepJob, sweep_directory: Path) -> str:
    """Return the job's directory, relative to `sweep_directory` if it is inside it."""
    path = job.run_directory
    return escape_unprintable(
        str(path.relative_to(sweep_directory) if path.is_relative_to(sweep_directory) else path)
    )


def format_status_counts(counts: Counter[str]) -> str:
    """Return a text such as `3 of 8 finished, 2 running, 3 waiting`."""
    unfinished = ("running", "waiting", "failed", "interrupted")
    details = "".join(f", {counts[status]} {status}" for status in unfinished if counts[status])
    return f"{counts['finished']} of {counts.total()} finished{details}"


def create_validation_callback() -> Callable[[int, int], None]:
    """Return a callback that periodically prints how many jobs of a large sweep have been validated."""
    next_print_time = 0.0

    def print_progress(checked_count: int, job_count: int) -> None:
        nonlocal next_print_time
        if job_count >= _MIN_JOBS_FOR_VALIDATION_PROGRESS and monotonic() > next_print_time:
            print_message(f"Checking job {checked_count:,} of {job_count:,}.")
            next_print_time = monotonic() + _VALIDATION_INTERVAL_SECONDS

    return print_progress


@contextmanager
def show_sweep_progress(jobs: Sequence[SweepJob], sweep_directory: Path) -> Iterator[JobCallback]:
    """Yield the callback that updates the display."""
    tracker, is_terminal = _StatusTracker(jobs), sys.stdout.isatty()
    next_update_time = monotonic() + (0 if is_terminal else _FIRST_LINE_SECONDS)

    def update_display(job: SweepJob | None) -> None:
        nonlocal next_update_time
        if job:
            tracker.update_status(job)
        if job and job.outcome:
            final_return = job.outcome.final_return
            suffix = "" if final_return is None else f"  return {format_number(final_return)}"
            print_message(f"{job.status:11} {format_job_name(job, sweep_directory)}{suffix}")
        if monotonic() >= next_update_time:
            next_update_time = monotonic() + (_REFRESH_SECONDS if is_terminal else _LINE_INTERVAL_SECONDS)
            time_left = format_duration(tracker.estimate_seconds_left())
            title = f"{format_status_counts(tracker.counts)}; {time_left} left"
            if redraw:
                redraw(_build_table(tracker.running_jobs, sweep_directory, title))
            else:
                print_message(title)

    with open_live_display() if is_terminal else nullcontext() as redraw:
        yield update_display


class _StatusTracker:
    """Counts jobs by status. Updates are incremental, since a sweep can have 100,000 jobs."""

    def __init__(self, jobs: Sequence[SweepJob]) -> None:
        self._statuses = {job: job.status for job in jobs}
        self.counts = Counter(self._statuses.values())
        self.running_jobs: list[SweepJob] = []
        self._initial_waiting_count = self.counts["waiting"]
        self._start_time = monotonic()

    def update_status(self, job: SweepJob) -> None:
        previous_status, self._statuses[job] = self._statuses[job], job.status
        if previous_status != job.status:
            self.counts.update({previous_status: -1, job.status: 1})
            if job.status == "running":
                self.running_jobs.append(job)
            elif previous_status == "running":
                self.running_jobs.remove(job)

    def estimate_seconds_left(self) -> float | None:
        """Extrapolate from the mean duration of the jobs started so far."""
        estimates = (job.progress.seconds_left for job in self.running_jobs if job.progress)
        remaining_seconds = [seconds for seconds in estimates if seconds is not None]
        concurrency = len(self.running_jobs)
        ended_count = self._initial_waiting_count - self.counts["waiting"] - concurrency
        measured_count = ended_count + len(remaining_seconds)
        if not concurrency or not measured_count:
            return None
        elapsed_seconds = monotonic() - self._start_time
        seconds_per_job = (elapsed_seconds * concurrency + sum(remaining_seconds)) / measured_count
        unmeasured_seconds = (self._initial_waiting_count - measured_count) * seconds_per_job
        return max([(sum(remaining_seconds) + unmeasured_seconds) / concurrency, *remaining_seconds])


def _build_table(running_jobs: Sequence[SweepJob], sweep_directory: Path, title: str) -> Table:
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    headings = ("steps", "steps/s", "return", "left")
    columns = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    table = Table(Column("run", overflow="fold"), "", *columns, box=None, title=title, title_justify="left")
    for job in running_jobs:
        name = Text(format_job_name(job, sweep_directory))
        if progress := job.progress:
            table.add_row(
                name,
                ProgressBar(1.0, progress.fraction, width=10),
                f"{progress.steps:,}",
                format_number(progress.steps_per_s),
                format_number(progress.recent_return),
                format_duration(progress.seconds_left),
            )
        else:
            table.add_row(name, "starting")
    return table
