"""Formatting, parsing and verification of `episodes.csv` and `metrics.csv`."""

import io
import zlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.protocols import Episodes
from hpo_cli.runs.layout import EPISODES, METRICS, RECOVERY_HINT
from hpo_cli.runs.migrations.summary import find_format1_log_mismatch
from hpo_cli.runs.summary import Checksum, Summary

HEADERS = {EPISODES: b"step,return,length,truncated\n", METRICS: b"step,episodes,tag,value\n"}
_EPISODE_DTYPE = np.dtype(
    [("step", np.int64), ("return", np.float64), ("length", np.int64), ("truncated", bool)]
)


def format_episode_rows(episodes: Episodes) -> bytes:
    """Return a row of `episodes.csv` for each episode."""
    columns = (episodes.steps, episodes.returns, episodes.lengths, episodes.truncated)
    cells = chain.from_iterable(zip(*(column.tolist() for column in columns), strict=True))
    return b"%d,%.12g,%d,%d\n" * len(episodes.steps) % tuple(cells)


def format_metric_rows(steps: int, episodes: int, values: Mapping[str, float]) -> bytes:
    """Return a row of `metrics.csv` for each tag in `values`."""
    return "".join([f"{steps},{episodes},{tag},{value:.12g}\n" for tag, value in values.items()]).encode()


def read_episodes(run_directory: Path) -> np.ndarray:
    """Return a structured array `[episode]` with the fields `step`, `return`, `length` and `truncated`."""
    rows = _read_complete_rows(run_directory / EPISODES)
    try:
        return (
            np.loadtxt(io.BytesIO(rows), _EPISODE_DTYPE, delimiter=",", ndmin=1)
            if rows
            else np.empty(0, _EPISODE_DTYPE)
        )
    except ValueError as error:
        raise UsageError(f"{run_directory / EPISODES} is damaged: {error}") from error


def read_metrics(run_directory: Path) -> dict[str, np.ndarray]:
    """Return an array `[log point, 3]` for each tag, with the columns step, episodes and value."""
    points = defaultdict(list)
    try:
        for row in _read_complete_rows(run_directory / METRICS).decode().splitlines():
            step, episodes, tag, value = row.split(",")
            points[tag].append((float(step), float(episodes), float(value)))
    except ValueError as error:
        raise UsageError(f"{run_directory / METRICS} is damaged: {error}") from error
    return {tag: np.array(rows) for tag, rows in points.items()}


def verify_log_integrity(run_directory: Path, summary: Summary) -> None:
    """Raise a `UsageError` if the CSV files of a finished run have been modified."""
    if summary.status != "finished":
        return
    for name in HEADERS:
        path = run_directory / name
        size, crc32 = summary.tables.get(name, (0, 0)) if summary.tables else (get_file_size(path), None)
        verify_prefix(path, size, crc32, summary.episodes)
        if get_file_size(path) > size:
            raise _create_modified_error(path, "has had rows added")
    if not summary.tables and (
        mismatch := find_format1_log_mismatch(dict(summary), read_metrics(run_directory), run_directory)
    ):
        name, modification = mismatch
        raise _create_modified_error(run_directory / name, modification)


def verify_prefix(path: Path, size: int, expected_crc32: int | None, episode_count: int) -> Checksum:
    """Return the checksum of the first `size` bytes, which must match the count and any given CRC-32."""
    actual_crc32, row_count, block = 0, -1, b""
    try:
        with path.open("rb") as file:
            while block_size := min(size - file.tell(), 2**22):
                if not (block := file.read(block_size)):
                    raise _create_modified_error(path, "has lost rows")
                if b"\r" in block:
                    raise _create_modified_error(path, "has been saved with other line endings (CRLF)")
                actual_crc32, row_count = zlib.crc32(block, actual_crc32), row_count + block.count(b"\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {RECOVERY_HINT}") from error
    if path.name == EPISODES and row_count < episode_count:
        raise _create_modified_error(path, "has lost rows")
    if (
        expected_crc32 not in (None, actual_crc32)
        or not block.endswith(b"\n")
        or (path.name == EPISODES and row_count > episode_count)
    ):
        raise _create_modified_error(path, "has been edited")
    return Checksum(size, actual_crc32)


def _create_modified_error(path: Path, modification: str) -> UsageError:
    return UsageError(f"{path} {modification} since the run wrote it. {RECOVERY_HINT}")


def get_file_size(path: Path) -> int:
    """Return the size of the file in bytes, or 0 if it does not exist."""
    return path.stat().st_size if path.exists() else 0


def _read_complete_rows(path: Path) -> bytes:
    """Return the rows after the header, without a last row that is only partly written."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    return content[content.find(b"\n") + 1 : content.rfind(b"\n") + 1]
