"""The jobs of an experiment, whose directory contains `runs/`, `records/` and the report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hpo_cli.envs.tasks import load_task
from hpo_cli.errors import UsageError
from hpo_cli.factory.backend import select_backend
from hpo_cli.reports.keys import FlatSettings, compute_job_key
from hpo_cli.reports.loading import LoadedRuns, load_result, load_results
from hpo_cli.reports.privacy import redact_settings
from hpo_cli.reports.records import write_record
from hpo_cli.reports.render import Report
from hpo_cli.reports.results import RunResult
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict


@dataclass(frozen=True)
class JobBatch(ABC):
    """Jobs that are trained as one sweep: a figure of the paper, or a stage of the study."""

    name: str
    directory: Path
    jobs: Mapping[str, RunSettings]  # by the name of the run directory
    warning: str  # how the jobs differ from the original experiment; empty if they do not

    def list_pending_jobs(self) -> list[tuple[RunSettings, Path]]:
        """Return the settings and run directory of each job that has no record or finished run."""
        finished = load_and_record_runs(self.directory).finished.values()
        finished_keys = {compute_job_key(result.settings) for result in finished}
        return [
            (job, self.directory / "runs" / name)
            for name, job in self.jobs.items()
            if compute_job_key(to_record_settings(job)) not in finished_keys
        ]

    def record_run(self, run_directory: Path) -> None:
        """Write the record of the run in `run_directory`, if it has finished."""
        if isinstance(result := load_result(run_directory), RunResult):
            write_record(result, self.directory / "records")

    @abstractmethod
    def update_report(self) -> Report:
        """Write the experiment's report from the runs that have finished, and return it."""


def load_and_record_runs(directory: Path) -> LoadedRuns:
    """Load the runs and records of the experiment in `directory`, and write any missing record."""
    directory.mkdir(parents=True, exist_ok=True)
    loaded = load_results([directory])
    for path, result in loaded.finished.items():
        if path.is_dir():
            write_record(result, directory / "records")
    return loaded


def to_record_settings(settings: RunSettings) -> FlatSettings:
    """Return `settings` as the job's record will store them."""
    flat_settings = redact_settings(flatten_dict(settings.model_dump(mode="json")))
    return flat_settings | {"backend": select_backend(settings, load_task(settings.env)).backend}


def check_output_directory(output_directory: Path) -> None:
    """Raise `UsageError` if `output_directory` exists and is not a directory."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UsageError(f"{output_directory} is a file. --out must be a directory.")
