"""The progress and the scores that a run reports, and their formatting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Progress(NamedTuple):
    """A snapshot of a run for a live view. It is picklable, and no checkpoint stores it."""

    steps: int
    episodes: int
    fraction: float  # the fraction of the budget that has been spent
    steps_per_s: float | None
    seconds_left: float | None
    recent_return: float | None
    return_history: tuple[float, ...] = ()  # `episode/return` at this process's log points, oldest first
    entropy: float | None = None  # the latest `policy/entropy`
    score: Score | None = None  # of the latest evaluation
    value_gap: float | None = None  # the latest `exact/value_gap`, on a finite MDP


ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class Score:
    """The mean return of an evaluation, with the parameters that reproduce it."""

    mean: float
    episodes: int
    greedy: bool
    seed: int
    steps: int  # training steps before the evaluation

    @property
    def mode(self) -> str:
        return "greedy" if self.greedy else "sampled"

    def __str__(self) -> str:
        return (
            f"{format_number(self.mean)} ({self.mode}, {self.episodes:,} episode{'s' * (self.episodes != 1)})"
        )


def format_duration(seconds: float | None) -> str:
    """Return `M:SS` or `H:MM:SS`, or "-" for None."""
    if seconds is None:
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_number(value: float | None) -> str:
    """Return four significant digits, or an integer with separators from 1,000 on, or "-" for None."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
