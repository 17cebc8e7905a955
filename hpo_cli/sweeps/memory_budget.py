"""Limits the number of concurrent jobs according to their measured memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from time import monotonic, thread_time

from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.resources import get_total_memory, measure_memory

# Fractions of the memory limit. The gap between them keeps a preempted job from restarting at once.
_START_THRESHOLD, _PREEMPT_THRESHOLD = 0.8, 0.9
# A job that is still in its first iteration counts as measured once its memory has been stable this long.
_STABLE_SECONDS, _MIN_GROWTH_BYTES = 2.0, 2**20
_MAX_POLLING_FRACTION = 0.1  # of one core

_JobClass = tuple[str, str, int]


def _classify_job(settings: RunSettings) -> _JobClass:
    """Return a key shared by the jobs whose environments use the same memory."""
    return repr(settings.env), settings.agent.name, settings.agent.n_envs


class MemoryBudget:
    """Tracks the peak memory of each class of job. Running jobs are passed as settings by process ID."""

    def __init__(self, list_idle_pids: Callable[[], list[int]]) -> None:
        self._list_idle_pids = list_idle_pids
        self._peak_bytes: dict[_JobClass, int] = defaultdict(int)
        self._growth_times: dict[_JobClass, float] = {}
        self._measured_classes: set[_JobClass] = set()
        self._overhead_bytes = 0  # of this process and the fork server
        self._used_bytes = 0
        self._next_poll_time = 0.0

    def can_start(self, settings: RunSettings, running: Mapping[int, RunSettings]) -> bool:
        """Return True if a job with `settings` fits in memory with the `running` jobs at their peaks."""
        if not running:
            return True
        if not all(map(self._is_measured, running.values())):
            return False
        peaks = [self._peak_bytes[_classify_job(job)] for job in running.values()]
        expected_bytes = self._peak_bytes[_classify_job(settings)] or max(peaks)
        return self._overhead_bytes + sum(peaks) + expected_bytes <= _START_THRESHOLD * get_total_memory()

    def is_exceeded(self) -> bool:
        """Return True if the last poll found the sweep close to the memory limit."""
        return self._used_bytes > _PREEMPT_THRESHOLD * get_total_memory()

    def record_progress(self, settings: RunSettings, running: Mapping[int, RunSettings]) -> None:
        """Mark a job's class as measured: after one iteration, all its training environments exist."""
        if not self._is_measured(settings):
            self.poll(running, force=True)
            self._measured_classes.add(_classify_job(settings))

    def poll(self, running: Mapping[int, RunSettings], force: bool = False) -> None:
        """Measure the sweep's processes. Unless `force` is set, this is rate-limited."""
        start_time, start_cpu_time = monotonic(), thread_time()
        if start_time < self._next_poll_time and not force:
            return
        idle_pids = self._list_idle_pids()  # Not counted as overhead, since later jobs reuse them.
        self._overhead_bytes = measure_memory(os.getpid(), excluded_pids={*running, *idle_pids})
        self._used_bytes = self._overhead_bytes + sum(map(measure_memory, idle_pids))
        for pid, settings in running.items():
            job_class, job_bytes = _classify_job(settings), measure_memory(pid)
            self._used_bytes += job_bytes
            if job_bytes > self._peak_bytes[job_class] + _MIN_GROWTH_BYTES:
                self._peak_bytes[job_class], self._growth_times[job_class] = job_bytes, start_time
            elif start_time > self._growth_times.setdefault(job_class, start_time) + _STABLE_SECONDS:
                self._measured_classes.add(job_class)
        self._next_poll_time = start_time + (thread_time() - start_cpu_time) / _MAX_POLLING_FRACTION

    def _is_measured(self, settings: RunSettings) -> bool:
        # A built-in environment's size is known, so `select_worker_count` has already counted it.
        return not isinstance(settings.env, GymSettings) or _classify_job(settings) in self._measured_classes
