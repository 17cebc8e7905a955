"""A worker process that runs jobs in sequence, so that it loads the compiled kernels only once."""

import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.runs.directory import read_settings
from hpo_cli.runs.status import record_failure
from hpo_cli.sweeps.processes import start_process
from hpo_cli.sweeps.sweep import JobOutcome
from hpo_cli.training.progress import Progress
from hpo_cli.utils.resources import STOP_SIGNALS


class SweepWorker:
    """The parent's handle on one worker process."""

    def __init__(self, command: Sequence[str], accept_changes: bool) -> None:
        self._process, self.connection = start_process(_serve_jobs, tuple(command), accept_changes)
        self._run_directory = Path()
        self._is_stop_requested = False

    @property
    def pid(self) -> int:
        assert self._process.pid is not None
        return self._process.pid

    def start_job(self, run_directory: Path) -> None:
        """Make the worker start or resume the run in `run_directory`."""
        self._run_directory = run_directory
        with suppress(OSError):  # `receive_message` reports a dead worker.
            self.connection.send(run_directory)

    def receive_message(self) -> Progress | JobOutcome:
        """Block until the job's next message. A `JobOutcome` is the last one."""
        try:
            return self.connection.recv()
        except EOFError, OSError:
            self._process.join()
        exit_code = self._process.exitcode or 0
        if self._is_stop_requested or exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM):
            return JobOutcome("interrupted")
        error = f"The worker process exited with status {exit_code}."
        if exit_code < 0:
            error = f"The worker process was killed by {signal.Signals(-exit_code).name}."
        with suppress(UsageError, OSError):
            record_failure(self._run_directory, error)
        return JobOutcome("failed", error=error)

    def request_stop(self) -> None:
        """Send SIGTERM, on which the job writes a checkpoint and stops."""
        self._is_stop_requested = True
        self._process.terminate()

    def close(self) -> None:
        """Kill the process without waiting for a checkpoint."""
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve_jobs(connection: Connection, command: Sequence[str], accept_changes: bool) -> None:
    # Between jobs, only the parent handles these signals. A running job installs its own handlers.
    for signal_number in (signal.SIGINT, signal.SIGUSR2):
        signal.signal(signal_number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    from hpo_cli.runs.runner import run_job

    def send_message(message: Progress | JobOutcome) -> None:
        with suppress(OSError):  # If the parent has died, the job must still write its checkpoint.
            connection.send(message)

    with suppress(EOFError, OSError):
        while True:
            run_directory = connection.recv()
            try:
                settings = read_settings(run_directory)
                summary = run_job(
                    settings, run_directory, command, send_message, accept_changes=accept_changes
                )
                outcome = JobOutcome(summary.status, summary.final_return, summary.error)
            except UsageError as error:
                outcome = JobOutcome("failed", error=str(error))
            with suppress(OSError):
                sys.stdout.flush()  # The parent may kill this process as soon as it has the outcome.
            send_message(outcome)
