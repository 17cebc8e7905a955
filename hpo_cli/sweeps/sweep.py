"""The jobs of a sweep: registering new ones, loading saved ones, and estimating their memory."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpo_cli.envs.tasks import load_task
from hpo_cli.errors import UsageError
from hpo_cli.factory.backend import estimate_run_memory
from hpo_cli.runs.directory import (
    InputSource,
    check_run_directory,
    create_run,
    find_runs,
    is_run,
    read_settings,
)
from hpo_cli.runs.loading import load_settings
from hpo_cli.runs.provenance import Code, Provenance, check_code, compute_current_code, read_provenance
from hpo_cli.runs.summary import read_optional_summary
from hpo_cli.runs.sweep_record import (
    PlannedRun,
    list_missing_directories,
    list_missing_runs,
    list_swept_keys,
    record_sweep,
)
from hpo_cli.settings.base import Scope
from hpo_cli.settings.identity import compute_config_hash
from hpo_cli.settings.run import RunSettings
from hpo_cli.training.progress import Progress
from hpo_cli.utils.resources import count_usable_cores, get_total_memory


class JobOutcome(NamedTuple):
    status: str  # finished, failed or interrupted
    final_return: float | None = None
    error: str | None = None


@dataclass(eq=False)
class SweepJob:
    """One run of a sweep, with its execution state."""

    settings: RunSettings
    run_directory: Path
    is_running: bool = False
    progress: Progress | None = None
    outcome: JobOutcome | None = None
    planned_run: PlannedRun | None = None  # None once `run_directory` has been created

    @property
    def status(self) -> str:
        """One of waiting, running, finished, failed and interrupted."""
        return self.outcome.status if self.outcome else "running" if self.is_running else "waiting"

    def create_directory(self) -> None:
        """Create `run_directory` from the sweep's record, unless it has been created."""
        if self.planned_run:
            self.planned_run.create_directory(self.settings)
            self.planned_run = None


# Called with a job whenever it changes, and periodically with None.
JobCallback = Callable[[SweepJob | None], None]


def register_jobs(
    runs: Sequence[tuple[RunSettings, Path]], source: InputSource = None, sweep_directory: Path | None = None
) -> list[SweepJob]:
    """Return a job for each run. Raises `UsageError` if a run directory has conflicting contents.

    Args:
        runs: The settings and directory of each run.
        source: Where the runs' input files are copied from.
        sweep_directory: If set, the runs are added to its record, and the caller must call
            `create_directory` before it runs a job. If None, all run directories are created now.
    """
    existing_jobs = {}
    for settings, run_directory in runs:
        if run_directory.exists():
            check_run_directory(settings, run_directory)
            if is_run(run_directory):
                existing_jobs[run_directory] = _load_job(settings, run_directory)
    check_code_unchanged(existing_jobs.values())
    planned_runs: Sequence[PlannedRun | None] = [None] * len(runs)
    if sweep_directory is None:
        keys = list_swept_keys([settings.model_dump() for settings, _ in runs])
        for settings, run_directory in runs:
            create_run(settings, run_directory, source, swept=keys)
    else:
        planned_runs = record_sweep(sweep_directory, runs, source)
    return [
        existing_jobs.get(run_directory) or SweepJob(settings, run_directory, planned_run=planned_run)
        for (settings, run_directory), planned_run in zip(runs, planned_runs, strict=True)
    ]


def load_jobs(root_directory: Path, allow_import: bool) -> tuple[list[SweepJob], list[str]]:
    """Return the created and planned jobs under `root_directory`, and an error for each unreadable run."""
    planned_runs = list_missing_runs(root_directory)
    run_directories = [] if planned_runs and not root_directory.exists() else find_runs(root_directory)
    if not run_directories and not planned_runs:
        raise UsageError(f"There are no runs under {root_directory}.")
    jobs, errors = [], []
    for run_directory in run_directories:
        try:
            jobs.append(_load_job(read_settings(run_directory), run_directory))
        except UsageError as error:
            errors.append(str(error))
    jobs += [SweepJob(run.build_settings(), run.run_directory, planned_run=run) for run in planned_runs]
    if not allow_import and (job := find_job_needing_import(jobs)):
        job.create_directory()
        load_settings(job.run_directory, allow_import)  # Raises the error that explains --allow-import.
    return jobs, errors


def check_code_unchanged(jobs: Iterable[SweepJob]) -> None:
    """Raise `UsageError` once, before any job starts, if an unfinished job's user code has been edited."""
    current_code: dict[str, Code] = {}
    for job in jobs:
        if job.outcome:
            continue
        key = _hash_without_seed(job)
        if key not in current_code:
            current_code[key] = compute_current_code(job.settings)
        if job.planned_run:
            check_code(job.run_directory, Provenance(code=job.planned_run.group.code), current_code[key])
        elif provenance := read_provenance(job.run_directory):
            check_code(job.run_directory, provenance, current_code[key])


def check_sweep_directory(sweep_directory: Path, run_directories: Sequence[Path]) -> None:
    """Raise `UsageError` if `sweep_directory` is a run, or contains a run outside `run_directories`."""
    if is_run(sweep_directory):
        raise UsageError(f"{sweep_directory} contains a single run. Choose another directory for the sweep.")
    if not sweep_directory.exists():
        return
    expected = set(run_directories)
    for run_directory in find_runs(sweep_directory) + list_missing_directories(sweep_directory):
        if run_directory not in expected:
            raise UsageError(
                f"{sweep_directory} contains another sweep: {run_directory} is not one of these jobs. "
                "Choose another directory, or finish that sweep with `hpo resume`."
            )


def needs_allow_import(settings: RunSettings) -> bool:
    """Return True if the run imports user modules or reads environment variables."""
    return bool(settings.list_user_modules() or settings.env.list_variables())


def find_job_needing_import(jobs: Iterable[SweepJob]) -> SweepJob | None:
    """Return the first unfinished job that cannot resume without `--allow-import`."""
    return next((job for job in jobs if job.status != "finished" and needs_allow_import(job.settings)), None)


def estimate_max_memory(jobs: Iterable[SweepJob]) -> int:
    """Return the estimated memory of the largest job in bytes, and at least 1."""
    max_bytes = 1
    for job in {_hash_without_seed(job): job for job in jobs}.values():
        input_directory = job.run_directory
        if job.planned_run:
            input_directory = job.planned_run.get_input_directories().get("env.path", input_directory)
        with suppress(UsageError):  # The job will fail with this error.
            task = load_task(job.settings.env, input_directory)
            max_bytes = max(max_bytes, estimate_run_memory(job.settings, task))
    return max_bytes


def select_worker_count(jobs: Sequence[SweepJob]) -> int:
    """Return the default worker count: one for each usable core, limited by memory."""
    return max(1, min(count_usable_cores(), get_total_memory() // estimate_max_memory(jobs)))


def _hash_without_seed(job: SweepJob) -> str:
    return compute_config_hash(job.settings, Scope.ALL & ~Scope.SEED)


def _load_job(settings: RunSettings, run_directory: Path) -> SweepJob:
    summary = read_optional_summary(run_directory)
    if summary and summary.status == "finished":
        return SweepJob(settings, run_directory, outcome=JobOutcome(summary.status, summary.final_return))
    return SweepJob(settings, run_directory)
