"""A pool of worker processes that runs a sweep's jobs in parallel on this machine."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

from hpo_cli.errors import UsageError
from hpo_cli.settings.run import RunSettings
from hpo_cli.sweeps.memory_budget import MemoryBudget
from hpo_cli.sweeps.sweep import JobCallback, JobOutcome, SweepJob
from hpo_cli.sweeps.workers import SweepWorker
from hpo_cli.training.progress import Progress
from hpo_cli.training.signals import StopRequest

_POLL_SECONDS = 0.25
# A hung run's watchdog kills it before this timeout, unless user code has replaced the SIGTERM handler.
_STOP_TIMEOUT_SECONDS = 30.0
# The time spent creating the directories of waiting jobs in each poll interval.
_DIRECTORY_CREATION_SECONDS = 0.05


def run_locally(
    jobs: Sequence[SweepJob],
    worker_count: int,
    command: Sequence[str],
    on_update: JobCallback,
    accept_changes: bool = False,
) -> int | None:
    """Run the jobs that have no outcome, up to `worker_count` at a time if measured memory allows.

    Returns:
        The number of the signal that stopped the sweep, or None.
    """
    waiting_jobs = deque(job for job in jobs if job.outcome is None)
    if not waiting_jobs:
        return None
    uncreated_jobs = deque(job for job in waiting_jobs if job.planned_run)
    with StopRequest() as stop_request, closing(_WorkerPool(command, accept_changes, on_update)) as pool:
        next_creation_time = 0.0
        while (pool.active or waiting_jobs) and not stop_request():
            while (
                waiting_jobs
                and len(pool.active) < worker_count
                and pool.can_start(waiting_jobs[0])
                and not stop_request()
            ):
                pool.start_job(waiting_jobs.popleft())
            if uncreated_jobs and monotonic() >= next_creation_time:
                _create_directory_batch(uncreated_jobs)
                next_creation_time = monotonic() + _POLL_SECONDS
            pool.poll_messages()
            if preempted_job := pool.enforce_memory_limit():
                waiting_jobs.appendleft(preempted_job)
        pool.stop_jobs()
    return stop_request.signal


def _create_directory_batch(uncreated_jobs: deque[SweepJob]) -> None:
    deadline = monotonic() + _DIRECTORY_CREATION_SECONDS
    while uncreated_jobs and monotonic() < deadline:
        with suppress(UsageError):  # The job fails with this error when it is started.
            uncreated_jobs.popleft().create_directory()


class _WorkerPool:
    def __init__(self, command: Sequence[str], accept_changes: bool, on_update: JobCallback) -> None:
        self._command, self._accept_changes, self._on_update = command, accept_changes, on_update
        self.active: dict[Any, tuple[SweepWorker, SweepJob]] = {}  # keyed by the worker's connection
        self._idle_workers: list[SweepWorker] = []
        self._memory_budget = MemoryBudget(lambda: [worker.pid for worker in self._idle_workers])

    def can_start(self, job: SweepJob) -> bool:
        """Return True if `job` fits in memory together with the running jobs."""
        return self._memory_budget.can_start(job.settings, self._get_settings_by_pid())

    def enforce_memory_limit(self) -> SweepJob | None:
        """Near the memory limit, close the idle workers or else checkpoint and stop the newest job.

        Returns the preempted job, which the caller must queue again. A sole job is never preempted.
        """
        self._memory_budget.poll(self._get_settings_by_pid())
        if not self._memory_budget.is_exceeded() or len(self.active) + len(self._idle_workers) < 2:
            return None
        preempted_job = None
        if self._idle_workers:
            while self._idle_workers:
                self._idle_workers.pop().close()
        else:
            preempted_job = self._preempt_job(*next(reversed(self.active.values())))
        self._memory_budget.poll(self._get_settings_by_pid(), force=True)
        return preempted_job

    def start_job(self, job: SweepJob) -> None:
        """Start `job` on an idle worker, or on a new one."""
        try:
            job.create_directory()
        except UsageError as error:
            job.outcome = JobOutcome("failed", error=str(error))
        else:
            if self._idle_workers:
                worker = self._idle_workers.pop()
            else:
                worker = SweepWorker(self._command, self._accept_changes)
            self.active[worker.connection], job.is_running = (worker, job), True
            worker.start_job(job.run_directory)
        self._on_update(job)

    def poll_messages(self) -> None:
        """Handle the workers' messages, blocking for at most `_POLL_SECONDS`."""
        for connection in wait(list(self.active), _POLL_SECONDS if self.active else 0):
            worker, job = self.active[connection]
            message = worker.receive_message()
            if isinstance(message, Progress):
                job.progress = message
                self._memory_budget.record_progress(job.settings, self._get_settings_by_pid())
                self._on_update(job)
            else:
                self._release_worker(worker, job, message)
        self._on_update(None)

    def stop_jobs(self) -> None:
        """Ask the running jobs to checkpoint and stop. Kill them after `_STOP_TIMEOUT_SECONDS`."""
        for worker, _ in self.active.values():
            worker.request_stop()
        deadline = monotonic() + _STOP_TIMEOUT_SECONDS
        while self.active and monotonic() < deadline:
            self.poll_messages()
        for worker, job in list(self.active.values()):
            self._release_worker(worker, job, JobOutcome("interrupted"))

    def close(self) -> None:
        for worker in (*self._idle_workers, *(worker for worker, _ in self.active.values())):
            worker.close()

    def _get_settings_by_pid(self) -> dict[int, RunSettings]:
        return {worker.pid: job.settings for worker, job in self.active.values()}

    def _preempt_job(self, worker: SweepWorker, job: SweepJob) -> SweepJob | None:
        """Stop `job`. Return it, or None if it finished or failed first."""
        worker.request_stop()
        deadline = monotonic() + _STOP_TIMEOUT_SECONDS
        while wait([worker.connection], max(0, deadline - monotonic())) and monotonic() < deadline:
            if isinstance(message := worker.receive_message(), JobOutcome):
                if message.status == "interrupted":
                    break
                self._release_worker(worker, job, message, can_reuse=False)
                return None
        self._release_worker(worker, job, None)
        return job

    def _release_worker(
        self, worker: SweepWorker, job: SweepJob, outcome: JobOutcome | None, can_reuse: bool = True
    ) -> None:
        job.outcome, job.is_running = outcome, False
        del self.active[worker.connection]
        # User code, or a job that did not finish, may have modified the process's global state.
        if can_reuse and job.status == "finished" and not job.settings.list_user_modules():
            self._idle_workers.append(worker)
        else:
            worker.close()
        self._on_update(job)
