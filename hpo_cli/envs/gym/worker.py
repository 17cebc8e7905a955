"""A child process that holds some sub-environments and calls their methods on request."""

import ctypes
import os
import pickle
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from time import perf_counter, sleep
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import numpy as np

from hpo_cli.envs.gym.fork_guard import guard_external_state
from hpo_cli.errors import UsageError, WorkerError
from hpo_cli.protocols import VectorEnv
from hpo_cli.utils.resources import STOP_SIGNALS, block_stop_signals

CLOSE_TIMEOUT_SECONDS = 5
SPIN_SECONDS = 0.001
FORK_TIMEOUT_SECONDS = 30.0  # A fork has no threads, so a call that waits for one would never return.
_PR_SET_PDEATHSIG = 1

OpenEnvs = Callable[[], VectorEnv]


class Reply(NamedTuple):
    """A method's result, with the observations and masks after the call, which saves a second request."""

    result: Any
    observations: np.ndarray
    masks: np.ndarray | None


def call_method(envs: VectorEnv, method: str, *arguments: Any) -> Reply:
    result = getattr(envs, method)(*arguments)
    return Reply(
        envs.restarted if method == "load_state_dict" else result, envs.observe(), envs.get_action_masks()
    )


class EnvWorker:
    """The parent's handle. The first reply reports that `open_envs` has returned."""

    def __init__(
        self, open_envs: OpenEnvs, *, fork: bool, guarded: bool = False, timeout: float | None = None
    ) -> None:
        """Start the process.

        Args:
            open_envs: Called in the child.
            fork: Inherit this process's memory, including its globals, instead of starting a new interpreter.
            guarded: The child uses inherited instances, so it must not touch files, sockets or processes.
            timeout: Seconds to wait for a reply.
        """
        self._connection, child_connection = Pipe()
        self._timeout, parent_pid = timeout, os.getpid()
        self._exit_code: int | None = None
        # Python warns about a fork beside threads, but the child uses none of them.
        with (
            block_stop_signals(),
            child_connection,
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        ):
            if not fork:
                self._pid = _spawn_interpreter(child_connection.fileno(), parent_pid)
            elif pid := os.fork():
                self._pid = pid
            else:
                _run_forked(child_connection, parent_pid, open_envs, guarded)
        if not fork:
            self._connection.send_bytes(cloudpickle.dumps(open_envs))

    def send(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # `receive` reports a worker that has died.
            self._connection.send_bytes(pickle.dumps((method, *arguments), pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Reply:
        try:
            reply = _receive_message(self._connection, self._timeout)
        except TimeoutError:
            os.kill(self._pid, signal.SIGKILL)
            raise WorkerError(
                f"An environment process gave no reply in {self._timeout:.0f} seconds"
            ) from None
        except EOFError, OSError:
            self._wait_for_exit()
            raise WorkerError(f"An environment process ended with status {self._exit_code}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        """Let the child close its environments, and kill it after `CLOSE_TIMEOUT_SECONDS`."""
        self.send("close")
        self._connection.close()
        self._wait_for_exit()

    def _wait_for_exit(self) -> None:
        deadline = perf_counter() + CLOSE_TIMEOUT_SECONDS
        while self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._exit_code = os.waitstatus_to_exitcode(status)
            elif perf_counter() > deadline:
                os.kill(self._pid, signal.SIGKILL)
            sleep(0.001)


def call_in_fork(function: Callable[[], Any]) -> Any:
    """Return `function()` as computed by a guarded fork, which leaves this process unchanged."""

    def open_result() -> Any:
        return SimpleNamespace(observe=cache(function), get_action_masks=lambda: None)

    with closing(EnvWorker(open_result, fork=True, guarded=True, timeout=FORK_TIMEOUT_SECONDS)) as worker:
        return worker.receive().result


def _receive_message(connection: Connection, timeout: float | None = None) -> Any:
    """Busy-poll for `SPIN_SECONDS` before blocking: wake-up latency is comparable to one MuJoCo step."""
    poller, deadline = select.poll(), perf_counter() + SPIN_SECONDS
    poller.register(connection, select.POLLIN)
    while not poller.poll(0) and perf_counter() < deadline:
        os.sched_yield()
    if timeout is not None and not poller.poll(1000 * timeout):
        raise TimeoutError
    return connection.recv()


def _spawn_interpreter(descriptor: int, parent_pid: int) -> int:
    os.set_inheritable(descriptor, True)
    code = f"from {__name__} import run_spawned; run_spawned({descriptor}, {parent_pid})"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return os.posix_spawn(sys.executable, [sys.executable, "-P", "-c", code], variables)


def run_spawned(descriptor: int, parent_pid: int) -> None:
    """Serve as the entry point of a new interpreter, whose first message is the pickled `open_envs`."""
    os.set_inheritable(descriptor, False)  # A simulator's own process would hide this one's exit.
    connection = Connection(descriptor)
    _serve_requests(connection, parent_pid, lambda: connection.recv()(), close_envs=True)


def _run_forked(connection: Connection, parent_pid: int, open_envs: OpenEnvs, guarded: bool) -> NoReturn:
    try:
        # New streams: the inherited ones hold the parent's buffered text, and perhaps another thread's lock.
        sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", 1, closefd=False) for descriptor in (1, 2))
        if guarded:
            guard_external_state(connection.fileno(), lambda cause: connection.send(WorkerError(cause)))
        _serve_requests(connection, parent_pid, open_envs, close_envs=not guarded)
    finally:
        os._exit(0)  # The parent's exit handlers and finalizers must not run here.


def _serve_requests(connection: Connection, parent_pid: int, open_envs: OpenEnvs, close_envs: bool) -> None:
    if sys.platform == "linux":  # The kernel's signal also ends a step that hangs.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        return
    for (
        number
    ) in STOP_SIGNALS:  # The run handles these, and needs its workers until it has saved a checkpoint.
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    with suppress(EOFError, ConnectionError):
        try:
            envs, request = open_envs(), ("observe",)
            with closing(envs) if close_envs else nullcontext():
                while request[0] != "close":
                    connection.send_bytes(pickle.dumps(call_method(envs, *request), pickle.HIGHEST_PROTOCOL))
                    request = _receive_message(connection)
        except UsageError as error:
            connection.send(UsageError(str(error)))
        except (Exception, SystemExit) as error:  # As text, since its class may not be picklable.
            cause = f"An environment process raised {type(error).__name__}: {error}"
            connection.send(WorkerError(f"{cause}\n{traceback.format_exc()}"))
