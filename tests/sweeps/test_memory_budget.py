"""The number of concurrent jobs follows their measured memory."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpo_cli.sweeps import memory_budget, pool
from hpo_cli.sweeps.sweep import JobOutcome, SweepJob
from hpo_cli.training.progress import Progress
from hpo_cli.utils.resources import measure_memory

MEMORY_LIMIT, OVERHEAD = 2000 * 2**20, 100 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_measure_memory_includes_descendants():
    script = "import sys; data = b'x' * 60_000_000; print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child_bytes = measure_memory(os.getpid()) - measure_memory(os.getpid(), excluded_pids={child.pid})
    assert 55e6 < child_bytes < 90e6


@pytest.fixture
def simulate_sweep(monkeypatch, settings_for):
    """Run six jobs on mock workers, each of which uses `megabytes[i]` in its iteration `i`."""

    def run_simulation(megabytes):
        live_workers, iterations = {}, {}
        result = SimpleNamespace(max_concurrency=0, preemption_count=0)

        class MockWorker:
            def __init__(self, command, accept_changes):
                self.pid, self.connection, self.is_stopped = id(self), self, False
                live_workers[self.pid] = self

            def start_job(self, run_directory):
                self.run_directory, self.byte_count = run_directory, 0

            def receive_message(self):
                index = iterations.get(self.run_directory, 0)
                if self.is_stopped or index == len(megabytes):
                    self.byte_count = 0
                    return JobOutcome("interrupted" if self.is_stopped else "finished")
                self.byte_count, iterations[self.run_directory] = megabytes[index] * 2**20, index + 1
                return Progress(index, 0, 0.5, None, None, None)

            def request_stop(self):
                self.is_stopped = True
                result.preemption_count += 1

            def close(self):
                del live_workers[self.pid]

        def measure_mock_memory(pid, excluded_pids=()):
            return live_workers[pid].byte_count if pid in live_workers else OVERHEAD

        def record_concurrency(updated_job):
            result.max_concurrency = max(result.max_concurrency, sum(job.is_running for job in jobs))

        monkeypatch.setattr(pool, "SweepWorker", MockWorker)
        monkeypatch.setattr(pool, "wait", lambda connections, timeout: connections)
        monkeypatch.setattr(memory_budget, "measure_memory", measure_mock_memory)
        monkeypatch.setattr(memory_budget, "get_total_memory", lambda: MEMORY_LIMIT)
        monkeypatch.setattr(memory_budget, "monotonic", lambda: 0.0)
        monkeypatch.setattr(memory_budget, "thread_time", lambda: 0.0)
        settings = settings_for("env=gym")
        jobs = [SweepJob(settings, Path(str(index))) for index in range(6)]
        pool.run_locally(jobs, 4, [], record_concurrency)
        assert [job.status for job in jobs] == ["finished"] * 6
        return result

    return run_simulation


@pytest.mark.parametrize(("job_megabytes", "expected"), [(100, 4), (500, 3), (900, 1), (2500, 1)])
def test_concurrency_follows_measured_memory(simulate_sweep, job_megabytes, expected):
    result = simulate_sweep([job_megabytes] * 5)
    assert (result.max_concurrency, result.preemption_count) == (expected, 0)


def test_jobs_that_grow_are_preempted_and_resumed(simulate_sweep):
    result = simulate_sweep([100] * 3 + [700] * 5)
    assert (result.max_concurrency, result.preemption_count) == (4, 2)
