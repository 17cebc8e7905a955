"""Conversion of a signal into a request to stop at the next point where the run can be saved."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import Any, Self

from hpo_cli.utils.resources import STOP_SIGNALS

# One Ctrl-C can arrive twice, from the terminal and from a parent process.
_DUPLICATE_SIGINT_SECONDS = 1.0


class StopRequest:
    """A context manager that records stop signals. Calling it returns whether a stop was requested.

    A second Ctrl-C raises `KeyboardInterrupt` without waiting for the checkpoint. Python delivers signals
    only to the main thread, so in another thread only `request_stop` has an effect.
    """

    def __init__(self, signal_numbers: Sequence[int] = STOP_SIGNALS) -> None:
        self.signal: int | None = None  # the first signal received
        self.signals: list[int] = []  # all signals received, in order
        self._signal_numbers = signal_numbers if threading.current_thread() is threading.main_thread() else ()
        self._is_requested = False
        self._first_signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def __call__(self) -> bool:
        return self._is_requested

    def request_stop(self) -> None:
        self._is_requested = True

    @property
    def exit_signal(self) -> int | None:
        """The signal that determines the exit status: SIGUSR2 (a requeue) if received, or else the first."""
        return signal.SIGUSR2 if signal.SIGUSR2 in self.signals else self.signal

    @contextmanager
    def suspend_deadline(self) -> Iterator[None]:
        """Mark a block that a deadline must not interrupt."""
        yield

    def __enter__(self) -> Self:
        for signal_number in self._signal_numbers:
            under_nohup = signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN
            if not under_nohup:
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self.signals.append(signal_number)
        self.request_stop()
        if self.signal is None:
            self.signal, self._first_signal_time = signal_number, monotonic()
        elif (
            signal_number == signal.SIGINT
            and monotonic() - self._first_signal_time > _DUPLICATE_SIGINT_SECONDS
        ):
            raise KeyboardInterrupt
