"""The callable that submitit runs on a cluster node for each job of a sweep."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpo_cli.envs.tasks import load_task
from hpo_cli.errors import UsageError
from hpo_cli.factory.backend import estimate_run_memory
from hpo_cli.runs.directory import read_settings
from hpo_cli.runs.status import record_failure
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.resources import get_memory_limit


@dataclass
class SlurmJob:
    """A stateless job: calling it again after a requeue resumes from the run directory."""

    command: Sequence[str]

    def __call__(self, run_directory: Path) -> None:
        """Train the run. Return only if it finished, since Slurm marks any clean exit as COMPLETED."""
        from hpo_cli.runs.runner import run_job

        try:
            settings = read_settings(run_directory)
            _check_memory(settings, run_directory)
            summary = run_job(settings, run_directory, self.command, lambda progress: None)
        except UsageError as error:
            record_failure(run_directory, str(error))  # The sweep reads only the run directory.
            raise
        if summary.status == "interrupted" and summary.signal:
            # The checkpoint is written. On SIGUSR2, submitit's handler now requeues the job. On SIGTERM,
            # wait for Slurm to requeue it, cancel it, or send SIGUSR2.
            signal.raise_signal(summary.signal)
            while True:
                signal.pause()
        if summary.status != "finished":
            raise RuntimeError(f"The run failed: {summary.error}")

    def checkpoint(self, run_directory: Path) -> Any:
        """Return the submission that submitit requeues."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, run_directory)


def _check_memory(settings: RunSettings, run_directory: Path) -> None:
    """Check the job's limit, which is known only on the node. Slurm's own kill reports no cause."""
    required_bytes, limit_bytes = (
        estimate_run_memory(settings, load_task(settings.env, run_directory)),
        get_memory_limit(),
    )
    if required_bytes > limit_bytes:
        raise UsageError(
            f"This run needs about {required_bytes / 2**30:,.2f} GB of memory, and its job has "
            f"{limit_bytes / 2**30:,.2f} GB. Raise hydra.launcher.mem_gb, or mem_per_cpu if you set that."
        )
