"""`summary.json`: a run's status and results."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from hpo_cli.errors import UsageError
from hpo_cli.runs.layout import FORMAT, SUMMARY, check_format, open_atomic
from hpo_cli.runs.migrations.summary import migrate_summary
from hpo_cli.training.progress import Score


class Checksum(NamedTuple):
    """The CRC-32 of the first `size` bytes of a CSV file."""

    size: int
    crc32: int


class EarlierVersions(BaseModel):
    """The library versions that trained a run up to `until_step`."""

    model_config = ConfigDict(defer_build=True)

    until_step: int
    versions: dict[str, str]


class Summary(BaseModel):
    """The contents of `summary.json`, as the manual describes them. An agent's final report adds keys."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    format: int = FORMAT
    status: Literal["running", "finished", "interrupted", "failed"]
    ended_by: Literal["budget", "stop_at", "convergence"] | None = None
    steps: int = 0
    episodes: int = 0
    share: float = 0.0
    seconds: float = 0.0
    steps_per_s: float | None = None
    phases: dict[str, float] = {}
    final_return: float | None = None
    recent_return: float | None = None
    evaluation: Score | None = None
    best: Score | None = None
    backend: str | None = None
    games: str | None = None
    device: str | None = None
    command: str = ""
    versions: dict[str, str] = {}
    earlier_versions: list[EarlierVersions] = []
    tables: dict[str, Checksum] = {}
    host: str = ""
    updated: float = 0.0
    error: str | None = None
    signal: int | None = None
    notes: list[str] = []
    texts: dict[str, str] = {}

    @property
    def exit_code(self) -> int:
        if self.status == "interrupted" and self.signal:
            return 128 + self.signal
        return 0 if self.status == "finished" else 1


def read_summary(run_directory: Path) -> Summary:
    """Return the run's summary in the current format."""
    path = run_directory / SUMMARY
    try:
        fields = json.loads(path.read_bytes())
        if isinstance(fields, dict):
            check_format(fields.get("format"), run_directory)
            fields = migrate_summary(fields, run_directory)
        return Summary.model_validate(fields)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise UsageError(f"{path} is damaged ({cause}). Delete it, and `hpo resume` recreates it.") from error


def read_optional_summary(run_directory: Path) -> Summary | None:
    """Return the run's summary, or None if the run has not started."""
    return read_summary(run_directory) if (run_directory / SUMMARY).exists() else None


def write_summary(run_directory: Path, summary: Summary, durable: bool = False) -> None:
    """Replace `summary.json` atomically. It is synced to disk if `durable` or if the run has ended."""
    with open_atomic(run_directory / SUMMARY, durable or summary.status != "running") as file:
        file.write(summary.model_dump_json(indent=2).encode() + b"\n")  # NaN and infinity become null.
