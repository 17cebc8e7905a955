"""The exceptions that the command line reports as a message instead of a traceback."""

from pathlib import Path

# Appended to the error when replaying an environment's actions does not reproduce its observations.
MISMATCH_HINT = (
    "It depends on something that a replay cannot rebuild, such as the clock, another process or globals that"
    " this program has already changed. To save it directly, give it state_dict() and load_state_dict(state)."
)


class UsageError(Exception):
    """Invalid input. The message names the cause and the fix; the exit status is 2."""


class DivergedError(Exception):
    """A loss or gradient is no longer finite, so the run has failed."""


class WorkerError(RuntimeError):
    """A process that steps environments raised an exception, exited or timed out."""


class RunFailedError(Exception):
    """Raised by `train`. The run's last checkpoint is in `folder`, and `__cause__` is the original error."""

    def __init__(self, message: str, folder: Path | None = None) -> None:
        super().__init__(message)
        self.folder = folder
