"""The cores and memory that this process may use, and the signals that stop it."""

import os
import resource
import signal
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

# SIGHUP is sent when the terminal closes, and SIGUSR2 (under submitit) before Slurm requeues the job.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
_CGROUP_ROOT, _PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The variable with Slurm's limit in megabytes, and the variable with the count that multiplies it.
_SLURM_MEMORY_VARIABLES = (
    ("SLURM_MEM_PER_NODE", None),
    ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"),
    ("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"),
)


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Defer `STOP_SIGNALS` in this thread. A child process started in the block inherits the mask."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def get_memory_limit() -> int:
    """Return the memory limit of a single process in bytes."""
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_AS)  # `ulimit -v`
    return get_total_memory() if soft_limit == resource.RLIM_INFINITY else min(soft_limit, get_total_memory())


@cache
def get_total_memory() -> int:
    """Return the process tree's memory limit in bytes: that of the machine, the cgroup or the Slurm job."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _list_cgroup_directories("memory"):
        limits += _read_integers(group / "memory.max", group / "memory.limit_in_bytes")
    for size_variable, count_variable in _SLURM_MEMORY_VARIABLES:
        with suppress(KeyError, ValueError):
            count = int(os.environ[count_variable]) if count_variable else 1
            limits.append(2**20 * int(os.environ[size_variable]) * count)
    return min(limit for limit in limits if limit > 0)  # In Slurm, 0 means all of the node's memory.


def measure_memory(pid: int, excluded_pids: Container[int] = ()) -> int:
    """Return the proportional set size in bytes of process `pid` and its descendants, or 0 without /proc.

    A page that several processes share counts once in total. The subtrees of `excluded_pids` are excluded.
    """
    process_directory, total_bytes = Path(f"/proc/{pid}"), 0
    with suppress(OSError):  # The process has exited.
        for line in (process_directory / "smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                total_bytes += 1024 * int(line.split()[1])
        for child_pid in _read_integers(*process_directory.glob("task/*/children")):
            if child_pid not in excluded_pids:
                total_bytes += measure_memory(child_pid, excluded_pids)
    return total_bytes


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _list_cgroup_directories("cpu"):
        match _read_integers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                cores = min(cores, max(1, round(quota / period)))
    return cores


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup (v1 or v2) and its ancestors. Each can set a limit."""
    with suppress(OSError):
        for line in _PROCESS_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # v2 lists no controllers.
                hierarchy, leaf = _CGROUP_ROOT / (controllers and controller), Path(path.lstrip("/"))
                yield from (hierarchy / group for group in (leaf, *leaf.parents))


def _read_integers(*files: Path) -> list[int]:
    """Return the integers in `files`, skipping a file that is missing or contains `max`."""
    numbers = []
    for file in files:
        with suppress(OSError, ValueError):
            numbers += [int(field) for field in file.read_text().split()]
    return numbers
