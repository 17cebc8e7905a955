"""Formatting of a run's `Progress`: the live dashboard for a terminal, and the single line for a log."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from rich.console import Console, ConsoleOptions, RenderResult
from rich.progress_bar import ProgressBar
from rich.text import Text

from hpo_cli.training.progress import Progress, format_duration, format_number

_MAX_WIDTH, _CURVE_ROW_COUNT = 80, 4
_LABEL_WIDTH = 7  # A minimum, so that the curve does not shift when its labels change.
# One character cell, from empty to full.
_UNICODE_LEVELS, _ASCII_LEVELS = " ▁▂▃▄▅▆▇█", " .:#"
_SEPARATOR = "  "


@dataclass
class Dashboard:
    """A Rich renderable with a progress bar, the return's curve and the latest metrics."""

    progress: Progress

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = min(options.max_width, _MAX_WIDTH)
        yield ProgressBar(1.0, self.progress.fraction, width=width)
        yield Text()  # The bar does not end its line.
        yield from map(Text, _wrap_fields(_format_position(self.progress), width))
        for line in render_curve(self.progress.return_history, width, options.ascii_only):
            yield Text(line, style="cyan", no_wrap=True, overflow="crop")
        yield from map(Text, _wrap_fields(_format_metrics(self.progress), width))


def format_progress_line(progress: Progress) -> str:
    """Return all of `progress` except the curve as one line."""
    return _SEPARATOR.join([*_format_position(progress), *_format_metrics(progress)])


def render_curve(values: Sequence[float], width: int, ascii_only: bool = False) -> list[str]:
    """Return the lines of a bar chart of `values`, labelled with its maximum and minimum.

    Consecutive values are averaged if they do not fit in `width`. Fewer than two finite values give no lines.
    """
    values = [value for value in values if math.isfinite(value)]
    column_count = min(len(values), width - _LABEL_WIDTH - 2)
    if column_count < 2:
        return []
    means = _downsample(values, column_count)
    low, high = min(means), max(means)
    labels = [format_number(high), *[""] * (_CURVE_ROW_COUNT - 2), format_number(low)]
    label_width = max(_LABEL_WIDTH, *map(len, labels))
    means = _downsample(means, max(1, min(column_count, width - label_width - 2)))  # for a longer label
    levels, axis = (_ASCII_LEVELS, "|") if ascii_only else (_UNICODE_LEVELS, "│")
    cell_height = len(levels) - 1
    scale = (_CURVE_ROW_COUNT * cell_height - 1) / (high - low) if high > low else 0
    heights = [1 + round((mean - low) * scale) for mean in means]
    lines = []
    for row, label in zip(reversed(range(_CURVE_ROW_COUNT)), labels, strict=True):
        cells = (levels[min(max(height - row * cell_height, 0), cell_height)] for height in heights)
        lines.append(f"{label:>{label_width}} {axis}{''.join(cells)}")
    return lines


def _downsample(values: Sequence[float], count: int) -> list[float]:
    bounds = (index * len(values) // count for index in range(count + 1))
    return [fmean(values[start:stop]) for start, stop in pairwise(bounds)]


def _format_position(progress: Progress) -> list[str]:
    return [
        f"{int(progress.fraction * 100):3}%",
        f"{progress.steps:,} steps",
        f"{format_number(progress.steps_per_s)} steps/s",
        f"{format_duration(progress.seconds_left)} left",
    ]


def _format_metrics(progress: Progress) -> list[str]:
    """Return a field for each metric that the run has reported."""
    metrics = {"return": progress.recent_return, "entropy": progress.entropy, "value gap": progress.value_gap}
    fields = [f"{name} {format_number(value)}" for name, value in metrics.items() if value is not None]
    return [*fields, f"evaluation {progress.score}"] if progress.score else fields


def _wrap_fields(fields: Sequence[str], width: int) -> Iterator[str]:
    """Join `fields` into lines of at most `width` characters, breaking only between fields."""
    line = ""
    for field in fields:
        if line and len(line) + len(_SEPARATOR) + len(field) > width:
            yield line
            line = ""
        line += _SEPARATOR + field if line else field
    if line:
        yield line
