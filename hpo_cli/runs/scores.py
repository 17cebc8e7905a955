"""A run's score, computed from `episodes.csv`."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from hpo_cli.runs.layout import EPISODES


def compute_final_return(run_directory: Path, duration: int, in_episodes: bool) -> float | None:
    """Return the mean return of the episodes that ended in the last tenth of training.

    If that window is empty, as with long episodes that all sub-environments end together, it is shifted back
    so that it ends with the last episode. The result is None only if no episode has ended.

    Args:
        run_directory: Contains `episodes.csv`.
        duration: The number of steps taken, or of episodes if `in_episodes`.
        in_episodes: Whether the budget counts episodes.
    """
    window_start = duration * 9 // 10
    if in_episodes:
        return _compute_mean_return(islice(_read_rows(run_directory), window_start, None))
    mean_return = _compute_mean_return(_read_rows_after(run_directory, window_start))
    if mean_return is not None:
        return mean_return
    last_step = max(map(_parse_step, _read_rows(run_directory)), default=0)
    return _compute_mean_return(_read_rows_after(run_directory, last_step - (duration - window_start)))


def _read_rows(run_directory: Path) -> Iterator[bytes]:
    with (run_directory / EPISODES).open("rb") as file:  # Streamed: a long run has millions of rows.
        yield from islice(file, 1, None)


def _read_rows_after(run_directory: Path, step: int) -> Iterator[bytes]:
    return (row for row in _read_rows(run_directory) if _parse_step(row) > step)


def _parse_step(row: bytes) -> int:
    return int(row.partition(b",")[0])


def _compute_mean_return(rows: Iterator[bytes]) -> float | None:
    returns = np.fromiter((float(row.split(b",")[1]) for row in rows), np.float64)
    return math.fsum(returns) / len(returns) if len(returns) else None
