"""The status of a run, as observed from another process."""

from pathlib import Path
from typing import Literal, NamedTuple

from hpo_cli.errors import UsageError
from hpo_cli.runs.lock import acquire_run_lock, is_live
from hpo_cli.runs.summary import Summary, read_optional_summary, write_summary


class RunState(NamedTuple):
    """A run's status, with its summary and the error message if it has them."""

    run_directory: Path
    state: Literal["waiting", "running", "dead", "interrupted", "failed", "finished", "unreadable"]
    summary: Summary | None
    error_message: str | None


def inspect_run(run_directory: Path) -> RunState:
    """Return the run's status. It is `dead` if the summary says `running` but no process is live."""
    try:
        summary = read_optional_summary(run_directory)
        if summary and summary.status == "running" and not is_live(run_directory, summary):
            summary = read_optional_summary(run_directory)  # It may have exited since the first read.
            if summary and summary.status == "running":
                return RunState(run_directory, "dead", summary, "The process exited while status='running'.")
    except UsageError as error:
        return RunState(run_directory, "unreadable", None, str(error))
    if summary is None:
        return RunState(run_directory, "waiting", None, None)
    return RunState(run_directory, summary.status, summary, summary.error)


def record_failure(run_directory: Path, message: str) -> None:
    """Mark an unfinished run as failed, on behalf of a process that could not record `message` itself."""
    with acquire_run_lock(run_directory):
        summary = read_optional_summary(run_directory) or Summary(status="failed")
        if summary.status != "finished":
            summary.status, summary.error = "failed", message
            write_summary(run_directory, summary)
