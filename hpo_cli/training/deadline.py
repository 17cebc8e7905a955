"""A stop request with a timeout, for a `step` that hangs or an iteration that takes minutes."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import ClassVar, Self

from hpo_cli.training import watchdog
from hpo_cli.training.signals import StopRequest
from hpo_cli.utils.resources import STOP_SIGNALS, block_stop_signals

GRACE_SECONDS = 5.0


class StopWithDeadline(StopRequest):
    """Raises `KeyboardInterrupt` in a run that has not stopped `GRACE_SECONDS` after a signal.

    That discards the current iteration. After another `GRACE_SECONDS` the process is killed. Time spent
    saving does not count. A worker whose parent has died is sent SIGTERM.
    """

    _active: ClassVar[StopWithDeadline | None] = None
    _is_saving = False

    def __enter__(self) -> Self:
        if self._signal_numbers:
            self._start_watchdog()
            self._previous_handlers[watchdog.TIMEOUT_SIGNAL] = signal.signal(
                watchdog.TIMEOUT_SIGNAL, self._handle_timeout
            )
            self._previous_wakeup_fd = signal.set_wakeup_fd(self._pipe[1], warn_on_full_buffer=False)
            StopWithDeadline._active = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        if self._signal_numbers:
            StopWithDeadline._active = None
            self._watchdog.kill()
            self._watchdog.wait()
            signal.set_wakeup_fd(self._previous_wakeup_fd)
            for descriptor in self._pipe:
                os.close(descriptor)
        super().__exit__(*exception)

    @contextmanager
    def suspend_deadline(self) -> Iterator[None]:
        self._set_saving(True)
        try:
            yield
        finally:
            self._set_saving(False)

    def _start_watchdog(self) -> None:
        self._pipe = os.pipe()
        os.set_blocking(self._pipe[1], False)
        process = multiprocessing.parent_process()
        parent_fds = [process.sentinel] if process and process.sentinel else []  # joblib's workers have none
        arguments = [os.getpid(), GRACE_SECONDS, *(parent_fds or [-1]), *map(int, STOP_SIGNALS)]
        # The watchdog inherits this mask, so it survives a signal sent to the whole process group.
        with block_stop_signals():
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", watchdog.__file__, *map(str, arguments)],
                stdin=self._pipe[0],
                stdout=subprocess.DEVNULL,
                pass_fds=parent_fds,
            )

    def _set_saving(self, is_saving: bool) -> None:
        self._is_saving = is_saving
        if self._signal_numbers:
            with suppress(BlockingIOError):  # the watchdog was killed, so the pipe is full
                os.write(self._pipe[1], watchdog.SAVING if is_saving else watchdog.SAVED)

    def _handle_timeout(self, signal_number: int, frame: FrameType | None) -> None:
        if self.signal and not self._is_saving:
            raise KeyboardInterrupt

    @classmethod
    def _reset_after_fork(cls) -> None:
        """An environment may fork a simulator and terminate it later. That SIGTERM must not stop the run."""
        if active := cls._active:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, active._previous_handlers.get(signal.SIGTERM, signal.SIG_DFL))


os.register_at_fork(after_in_child=StopWithDeadline._reset_after_fork)
