"""Creation of worker processes that start quickly and inherit no state from the sweep's process."""

import atexit
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from hpo_cli.utils.resources import block_stop_signals

# On Linux a fork server imports the libraries once. macOS cannot fork safely.
_CAN_FORK = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")


def start_fork_server() -> None:
    """Start the workers' imports in the background, unless they have already started."""
    if _CAN_FORK:
        forkserver.set_forkserver_preload(["hpo_cli.sweeps.preload"])
        with _isolate_child():
            forkserver.ensure_running()


def start_process(target: Callable[..., None], *arguments: Any) -> tuple[BaseProcess, Connection]:
    """Call `target(connection, *arguments)` in a new process. Return it and the parent's end of the pipe.

    `STOP_SIGNALS` are blocked in the child: `target` must install its handlers and then unblock them.
    """
    start_fork_server()
    parent_connection, child_connection = _CONTEXT.Pipe()
    process = _CONTEXT.Process(
        target=_call_with_environment, args=(dict(os.environ), target, child_connection, *arguments)
    )
    with _isolate_child():
        process.start()
    child_connection.close()
    return process, parent_connection


def _call_with_environment(environment: dict[str, str], target: Callable[..., None], *arguments: Any) -> None:
    os.environ.clear()  # The fork server's environment variables may be stale.
    os.environ.update(environment)
    target(*arguments)


@contextmanager
def _isolate_child() -> Iterator[None]:
    """Start interpreters with `STOP_SIGNALS` blocked, and without the working directory on `sys.path`."""
    was_set = bool(os.environ.get("PYTHONSAFEPATH"))
    os.environ["PYTHONSAFEPATH"] = "1"
    resource_tracker.ensure_running()  # Must come first, because it unblocks signals.
    try:
        with block_stop_signals():
            yield
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]


@atexit.register
def _kill_fork_server() -> None:
    """Kill the server, which would otherwise hold our stdout open until it has finished its imports."""
    if pid := vars(forkserver)["_forkserver"]._forkserver_pid:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
