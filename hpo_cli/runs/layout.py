"""The file names in a run directory, and atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hpo_cli.errors import UsageError

FORMAT = 2
RECOVERY_HINT = "Restore it from a backup, or start a new run with `hpo rerun`."  # for a corrupt file

CONFIG = "config.yaml"
SUMMARY = "summary.json"
PROVENANCE = "provenance.json"
EPISODES = "episodes.csv"
METRICS = "metrics.csv"
EVENTS = "events.out.tfevents."  # followed by the number of the run's attempt
ERROR = "error.txt"
LOCK = ".lock"
CHECKPOINTS = "checkpoints"
LATEST = f"{CHECKPOINTS}/latest.pt"
BEST = f"{CHECKPOINTS}/best.pt"
INITIAL = f"{CHECKPOINTS}/initial.pt"  # a copy of the `init_from` checkpoint


def check_format(stored_format: object, path: Path) -> None:
    """Raise a `UsageError` if the file at `path` has a `stored_format` newer than `FORMAT`."""
    if isinstance(stored_format, int) and stored_format > FORMAT:
        raise UsageError(
            f"{path} has format {stored_format}, and this hpo reads format {FORMAT}. Upgrade hpo to open it."
        )


@contextmanager
def open_atomic(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds. `durable` syncs it to disk first."""
    temporary_path = path.with_name(path.name + ".partial")
    temporary_path.unlink(missing_ok=True)
    try:
        with temporary_path.open("xb") as file:
            yield file
            if durable:
                sync_file(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(file: BinaryIO) -> None:
    """Flush `file` and sync it to disk."""
    file.flush()
    os.fsync(file.fileno())


def write_output_file(content: bytes, path: Path, overwrite: bool) -> None:
    """Write `content` to `path`, unless a different file exists there and `overwrite` is False."""
    try:
        if (
            not overwrite
            and path.exists()
            and (path.stat().st_size != len(content) or path.read_bytes() != content)
        ):
            raise UsageError(
                f"{path} exists and is a different file. Choose another --out, or add --overwrite."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
