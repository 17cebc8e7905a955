"""Submission of a sweep's jobs through submitit, configured by `hydra/launcher=submitit_slurm`."""

import math
import re
import shutil
import signal
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple

from hpo_cli.errors import UsageError
from hpo_cli.runs.status import RunState, inspect_run
from hpo_cli.sweeps.slurm_commands import cancel_arrays, query_max_array_size, query_queued_job_ids
from hpo_cli.sweeps.slurm_job import SlurmJob
from hpo_cli.sweeps.sweep import JobCallback, JobOutcome, SweepJob, estimate_max_memory
from hpo_cli.training.progress import Progress
from hpo_cli.training.signals import StopRequest

# The run directories are polled at a fixed interval. squeue loads the controller, so its interval backs off.
_POLL_SECONDS, _MAX_SQUEUE_INTERVAL_SECONDS = 5.0, 120.0
# A job that reaches `timeout_min` is checkpointed, requeued and resumed.
_DEFAULT_OPTIONS = {"timeout_min": 240, "max_num_timeout": 100, "cpus_per_task": 1, "mem_gb": 2}
# sbatch rejects each key together with any of its values.
_CONFLICTING_OPTIONS = {"mem_gb": ("mem_per_cpu", "mem_per_gpu"), "cpus_per_task": ("cpus_per_gpu",)}


class Cluster(NamedTuple):
    kind: str  # slurm, or local for submitit's subprocess executor
    options: dict[str, Any]  # `hydra.launcher`, resolved
    user_keys: frozenset[str]  # the options that the user set, which override `_DEFAULT_OPTIONS`


def check_cluster_available(kind: str | None) -> None:
    """Raise `UsageError` if `kind` is slurm and sbatch is not on the PATH."""
    if kind == "slurm" and not shutil.which("sbatch"):
        raise UsageError("hydra/launcher=submitit_slurm needs Slurm's sbatch. Run this on a login node.")


def check_log_directory(cluster: Cluster, sweep_directory: Path) -> None:
    """Reject a `submitit_folder` that inherits a `%` or a backslash from the sweep or working directory.

    Both are special in Slurm's log paths, and submitit substitutes `%j` with no way to escape it.
    """
    log_directory = Path(cluster.options["submitit_folder"]).expanduser().absolute()
    for directory in (sweep_directory.resolve(), Path.cwd()):
        if log_directory.is_relative_to(directory) and (match := re.search(r"[%\\]", str(directory))):
            raise UsageError(
                f"The path {directory} contains '{match[0]}', which is special in a cluster job's log path."
                " Set hydra.sweep.dir or hydra.launcher.submitit_folder to an absolute path without it."
            )


def run_on_cluster(
    jobs: Sequence[SweepJob], cluster: Cluster, command: Sequence[str], on_update: JobCallback
) -> int | None:
    """Submit the jobs that have no outcome, and poll their run directories until all have one.

    Returns:
        The number of the signal that stopped the sweep, or None.
    """
    if not (waiting_jobs := [job for job in jobs if job.outcome is None]):
        return None
    with StopRequest() as stop_request:
        queue = _SubmissionQueue(waiting_jobs, cluster, command, stop_request)
        next_query_time, query_interval = 0.0, _POLL_SECONDS
        while (queue.active or queue.unsubmitted_batches) and not stop_request():
            if monotonic() >= next_query_time or not queue.active:
                queue.submit_batches()
                queue.poll_scheduler()
                next_query_time = monotonic() + query_interval
                query_interval = min(2 * query_interval, _MAX_SQUEUE_INTERVAL_SECONDS)
            queue.poll_run_directories(on_update)
            deadline = monotonic() + _POLL_SECONDS
            while queue.active and not stop_request() and monotonic() < deadline:
                sleep(0.25)
                on_update(None)
        if stop_request.signal != signal.SIGHUP:  # The jobs outlive a lost terminal connection.
            queue.cancel_jobs()
    return stop_request.signal


@dataclass
class _Submission:
    job: SweepJob
    handle: Any  # `submitit.Job`
    initial_state: RunState  # as an earlier attempt left the run
    absence_count: int = 0  # consecutive polls that did not find the job in the queue

    @property
    def array_id(self) -> str:
        return str(self.handle.job_id).partition("_")[0]

    def update_job(self) -> None:
        """Update the job's progress and outcome from its run directory."""
        job, run = self.job, inspect_run(self.job.run_directory)
        job.is_running = not self.absence_count and run.state == "running"
        if summary := run.summary:
            speed, fraction = summary.steps_per_s, summary.share
            seconds_left = summary.steps * (1 / fraction - 1) / speed if speed and fraction else None
            job.progress = Progress(
                summary.steps, summary.episodes, fraction, speed, seconds_left, summary.recent_return
            )
            if summary.status == "finished":
                job.outcome = JobOutcome("finished", summary.final_return)
        has_failed = run.state == "failed" and run != self.initial_state
        # A network file system can delay the final summary, so one absence from the queue is not a failure.
        if job.outcome is None and (has_failed or self.absence_count >= 2):
            cause = run.error_message or "The job left the queue before its run finished."
            job.outcome = JobOutcome("failed", error=f"{cause} See {self.handle.paths.stderr}")


class _SubmissionQueue:
    """A sweep's jobs, split into batches that each fit in one job array."""

    def __init__(
        self, jobs: Sequence[SweepJob], cluster: Cluster, command: Sequence[str], stop_request: StopRequest
    ) -> None:
        self._kind, self._task, self._stop_request = cluster.kind, SlurmJob(command), stop_request
        self._options = _apply_default_options(cluster, jobs)
        size = query_max_array_size() if cluster.kind == "slurm" else len(jobs)
        self.unsubmitted_batches = deque(jobs[start : start + size] for start in range(0, len(jobs), size))
        # Slurm limits parallelism per array. To limit the total, each array depends on an earlier one.
        self._concurrent_array_count = max(1, self._options.get("array_parallelism", size) // size)
        self._array_ids: list[str] = []
        self.active: list[_Submission] = []

    def submit_batches(self) -> None:
        """Submit batches until one is rejected. While other jobs are active, it is retried later."""
        from submitit.core.utils import FailedJobError

        while self.unsubmitted_batches:
            batch = self.unsubmitted_batches[0]
            for job in batch:
                if self._stop_request():
                    return
                job.create_directory()
            initial_states = [inspect_run(job.run_directory) for job in batch]
            run_directories = [job.run_directory.resolve() for job in batch]
            try:
                handles = self._create_executor().map_array(self._task, run_directories)
            except (FailedJobError, ValueError) as error:
                if self._stop_request() or self.active:  # Ctrl-C also terminates sbatch.
                    return
                raise UsageError(f"The cluster rejected the jobs: {error}") from error
            self.unsubmitted_batches.popleft()
            self.active += map(_Submission, batch, handles, initial_states, strict=True)
            self._array_ids.append(self.active[-1].array_id)

    def poll_scheduler(self) -> None:
        """Update each active submission's `absence_count`."""
        if self._kind == "slurm":
            queued_ids = query_queued_job_ids() if self.active else None
        else:
            handles = (submission.handle for submission in self.active)
            queued_ids = {handle.job_id for handle in handles if not handle.done()}
        if queued_ids is not None:
            for submission in self.active:
                is_queued = submission.handle.job_id in queued_ids
                submission.absence_count = 0 if is_queued else submission.absence_count + 1

    def poll_run_directories(self, on_update: JobCallback) -> None:
        """Update the active jobs, and remove those that have an outcome."""
        for submission in self.active:
            submission.update_job()
            on_update(submission.job)
        self.active = [submission for submission in self.active if submission.job.outcome is None]

    def cancel_jobs(self) -> None:
        """Cancel the active jobs, and mark the running ones as interrupted."""
        if self._kind != "slurm":
            for submission in self.active:
                submission.handle.cancel(check=False)
        elif self.active:  # In reverse order, or an array would start when its dependency is cancelled.
            cancel_arrays(dict.fromkeys(submission.array_id for submission in reversed(self.active)))
        for submission in self.active:
            if submission.job.is_running:
                submission.job.outcome, submission.job.is_running = JobOutcome("interrupted"), False

    def _create_executor(self) -> Any:
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
        from submitit import AutoExecutor

        options, array_count = dict(self._options), self._concurrent_array_count
        dependency_id = self._array_ids[-array_count] if len(self._array_ids) >= array_count else None
        if any(submission.array_id == dependency_id for submission in self.active):
            parameters = options["additional_parameters"] = dict(options["additional_parameters"])
            # Keep the user's dependency, unless it uses `?`, which Slurm cannot combine with a comma.
            prefix = "" if "?" in str(parameters.get("dependency", "?")) else f"{parameters['dependency']},"
            parameters["dependency"] = f"{prefix}afterany:{dependency_id}"
        requeue_limit = {f"{self._kind}_max_num_timeout": options.pop("max_num_timeout")}
        executor = AutoExecutor(options.pop("submitit_folder"), cluster=self._kind, **requeue_limit)
        generic_keys = {field.name for field in fields(BaseQueueConf)}
        executor.update_parameters(
            **{key if key in generic_keys else f"slurm_{key}": value for key, value in options.items()}
        )
        return executor


def _apply_default_options(cluster: Cluster, jobs: Sequence[SweepJob]) -> dict[str, Any]:
    """Return the launcher's options, with hpo's defaults in place of Hydra's."""
    options = {"max_num_timeout": None} | cluster.options
    options.pop("_target_", None)
    defaults: dict[str, Any] = dict(_DEFAULT_OPTIONS)
    defaults["mem_gb"] = max(defaults["mem_gb"], math.ceil(estimate_max_memory(jobs) / 2**30))
    if worker_count := jobs[0].settings.workers:
        defaults["array_parallelism"] = worker_count
    all_options = options | (options.get("additional_parameters") or {})
    enabled_keys = {key.replace("-", "_") for key, value in all_options.items() if value}
    for key, value in defaults.items():
        has_conflict = not enabled_keys.isdisjoint(_CONFLICTING_OPTIONS.get(key, ()))
        if key in options and key not in cluster.user_keys and not has_conflict:
            options[key] = value
    return options
