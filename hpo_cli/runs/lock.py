"""The lock and the heartbeat, which give a run one writer and distinguish a live run from a dead one.

The operating system releases the lock when its process exits. On some network file systems locks are local
to a host or unsupported, so the writer also records its host and a timestamp in the summary.
"""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.runs.layout import LOCK
from hpo_cli.runs.summary import Summary, read_optional_summary, write_summary

HEARTBEAT_SECONDS = 5.0
_HEARTBEAT_TIMEOUT_SECONDS = 90.0  # less than the two minutes after which Slurm restarts a requeued job

_write_lock = threading.Lock()  # Two threads would share one temporary file.


def update_heartbeat(summary: Summary) -> None:
    """Set `summary.host` and `summary.updated` to this host and the current time."""
    summary.host, summary.updated = socket.gethostname(), round(time.time(), 3)


def write_heartbeat(run_directory: Path, summary: Summary, durable: bool = False) -> None:
    """Write `summary` with this host and the current time."""
    with _write_lock:
        update_heartbeat(summary)
        write_summary(run_directory, summary, durable)


@contextmanager
def run_heartbeat(run_directory: Path, summary: Summary) -> Iterator[None]:
    """Call `write_heartbeat` from a background thread, so that a long iteration does not time out."""
    has_ended = threading.Event()

    def write_periodically() -> None:
        while not has_ended.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # The training thread reports a full disk.
                write_heartbeat(run_directory, summary)

    thread = threading.Thread(target=write_periodically, name="hpo heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def is_live(run_directory: Path, summary: Summary) -> bool:
    """Return whether a process is training the run, given a `summary` with `status="running"`."""
    try:
        with (run_directory / LOCK).open("rb") as file:
            is_acquired = _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:  # The run was copied without its lock file.
        return False
    return is_acquired is False or _has_remote_heartbeat(summary, supports_locks=is_acquired is True)


@contextmanager
def acquire_run_lock(run_directory: Path) -> Iterator[None]:
    """Hold the run's exclusive lock inside the block, or raise a `UsageError` if it has another writer."""
    try:
        descriptor = os.open(run_directory / LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        raise UsageError(f"Cannot write in {run_directory}: {error.strerror}.") from error
    try:
        for _ in range(10):  # `is_live` holds the lock briefly.
            if (is_acquired := _try_lock(descriptor, fcntl.LOCK_EX)) is not False:
                break
            time.sleep(0.02)
        else:
            owner = os.pread(descriptor, 200, 0).decode(errors="replace").strip()
            process = f"Another process ({owner})" if owner else "Another process"
            raise UsageError(f"{process} is training {run_directory}. Wait for it, or stop it first.")
        summary = read_optional_summary(run_directory)
        if summary and summary.status == "running" and _has_remote_heartbeat(summary, is_acquired is True):
            raise UsageError(
                f"{run_directory} has a recent heartbeat from {summary.host}. "
                f"If that process has exited, try again in {_HEARTBEAT_TIMEOUT_SECONDS:.0f} seconds."
            )
        with suppress(OSError):  # A later write reports a full disk.
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"pid {os.getpid()} on {socket.gethostname()}\n".encode(), 0)
        try:
            yield
        finally:
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
                # Closing is not enough: a process that the environment forked shares the lock.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, operation: int) -> bool | None:
    """Return whether the lock was acquired, or None if the file system does not support locks."""
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _has_remote_heartbeat(summary: Summary, supports_locks: bool) -> bool:
    """Return True if the writer's lock may be invisible here and its heartbeat has not timed out."""
    is_lock_visible = supports_locks and summary.host == socket.gethostname()
    return not is_lock_visible and abs(time.time() - summary.updated) < _HEARTBEAT_TIMEOUT_SECONDS
