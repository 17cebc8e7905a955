"""The live dashboard, and the progress lines written when stdout is not a terminal."""

import io
import math

import pytest
from rich.console import Console

from hpo_cli.cli.dashboard import Dashboard, format_progress_line, render_curve
from hpo_cli.training.progress import Progress, Score

PROGRESS = Progress(
    *(2_100_000, 900, 0.42, 31_000.0, 92.0, 12.5),
    return_history=tuple(map(float, range(300))),
    entropy=0.83,
    score=Score(14.25, 10, True, 0, 2_000_000),
    value_gap=0.012,
)
FIELDS = (
    *("42%", "2,100,000 steps", "31,000 steps/s", "1:32 left"),
    *("return 12.5", "entropy 0.83", "value gap 0.012", "evaluation 14.25 (greedy, 10 episodes)"),
)


@pytest.mark.parametrize(("width", "encoding"), [(200, "utf-8"), (40, "utf-8"), (80, "ascii")])
def test_dashboard_shows_curve_and_unbroken_fields(width, encoding):
    with io.TextIOWrapper(io.BytesIO(), encoding=encoding) as file:
        Console(file=file, width=width).print(Dashboard(PROGRESS))
        file.seek(0)
        output = file.read()
    assert [field for field in FIELDS if field not in output] == []
    assert ("#" if encoding == "ascii" else "█") in output
    assert max(map(len, output.splitlines())) == min(width, 80)


def test_progress_line_omits_unreported_metrics():
    assert format_progress_line(PROGRESS).split() == " ".join(FIELDS).split()
    assert format_progress_line(Progress(0, 0, 0.0, None, None, None)) == "  0%  0 steps  - steps/s  - left"


def test_curve_averages_values_to_fit_the_width():
    assert render_curve([-1, 1, 14, 16, 31, 31], width=12) == [
        "     31 │  █",
        "        │  █",
        "        │ ██",
        "      0 │▁██",
    ]


def test_curve_handles_constant_short_and_non_finite_input():
    assert render_curve([2.0, math.nan, 2.0, math.inf], width=80)[-1] == "      2 │▁▁"
    assert render_curve([1.0], width=80) == render_curve([1.0, 2.0], width=5) == []
    assert max(map(len, render_curve([-1.234e-5, -1.234e-7] * 50, width=40))) == 40


def test_piped_tabular_run_prints_value_gap_without_escape_codes(hpo):
    result = hpo("train", "env=gridworld", "agent=tabular", "steps=3")
    progress_line = next(line for line in result.out.splitlines() if " left" in line)
    assert "value gap" in progress_line and "\x1b" not in result.out
