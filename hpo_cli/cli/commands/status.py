"""`hpo status`."""

import json
import os
import shutil
import sys
import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpo_cli.cli.commands.options import AsJson

if TYPE_CHECKING:
    from hpo_cli.runs.status import RunState

# Any other state is red.
_STATE_COLORS = {"finished": "green", "running": "cyan", "interrupted": "yellow", "waiting": None}
_HEADINGS = ("run", "state", "done", "steps", "return", "steps/s", "time", "")
_JSON_KEYS = {
    "steps",
    "episodes",
    "share",
    "seconds",
    "steps_per_s",
    "final_return",
    "recent_return",
    "value_gap",
}


def run_command(
    root_directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="The directory to search.")] = Path(
        "outputs"
    ),
    as_json: AsJson = False,
) -> None:
    """List the runs under a directory: state, progress, score and cause of failure."""
    from hpo_cli.runs.directory import find_runs
    from hpo_cli.runs.status import inspect_run
    from hpo_cli.runs.sweep_record import list_missing_directories

    runs = [
        inspect_run(run) for run in [*find_runs(root_directory), *list_missing_directories(root_directory)]
    ]
    if as_json:
        print(json.dumps([_to_json_record(run) for run in runs], indent=2))
    elif not runs:
        print(f"There are no runs under {root_directory}.")
    else:
        counts = Counter(run.state for run in runs)
        typer.echo(
            _format_table(
                [_HEADINGS, *(_format_row(run, root_directory) for run in runs)], _get_terminal_width()
            )
        )
        print(", ".join(f"{count:,} {state}" for state, count in counts.most_common()) + ".")


def _to_json_record(run: RunState) -> dict[str, Any]:
    metrics = run.summary.model_dump(mode="json", include=_JSON_KEYS) if run.summary else {}
    return {"run": str(run.run_directory), "status": run.state, **metrics, "error": run.error_message}


def _format_row(run: RunState, root_directory: Path) -> tuple[str, ...]:
    from hpo_cli.training.progress import format_duration, format_number
    from hpo_cli.utils.formatting import escape_unprintable

    name = str(
        root_directory
        if run.run_directory == root_directory
        else run.run_directory.relative_to(root_directory)
    )
    metrics, remark = ("-",) * 5, run.error_message or ""
    if summary := run.summary:
        score = summary.final_return if run.state == "finished" else summary.recent_return
        percent, speed = f"{int(summary.share * 100)}%", format_number(summary.steps_per_s)
        metrics = (
            percent,
            f"{summary.steps:,}",
            format_number(score),
            speed,
            format_duration(summary.seconds),
        )
        if isinstance(gap := getattr(summary, "value_gap", None), float):
            remark = f"value gap {format_number(gap)}"
    return (escape_unprintable(name), run.state, *metrics, escape_unprintable(remark))


def _format_table(rows: list[tuple[str, ...]], max_width: int) -> str:
    """Align the rows without Rich, which takes seconds for thousands of rows.

    If a row exceeds `max_width`, its name and remark move to separate lines, so that no number is split.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    metrics_width = sum(2 + width for width in widths[1:-1])
    names_fit = widths[0] + metrics_width <= max_width
    name_width = widths[0] if names_fit else 0
    lines: list[str] = []
    for name, state, *metrics, remark in rows:
        color = _STATE_COLORS.get(state, "red") if lines else None
        if not names_fit:
            lines += textwrap.wrap(name, max_width, break_on_hyphens=False)
        cells = [name.ljust(widths[0]) if names_fit else "", typer.style(state.ljust(widths[1]), fg=color)]
        cells += [metric.rjust(width) for metric, width in zip(metrics, widths[2:], strict=False)]
        line = "  ".join(cells)
        if (name_width + metrics_width + 2 + len(remark)) <= max_width:
            lines.append(f"{line}  {remark}".rstrip())
        else:
            lines += [
                line,
                *textwrap.wrap(remark, max_width, initial_indent="    ", subsequent_indent="    "),
            ]
    return "\n".join(lines)


def _get_terminal_width() -> int:
    """Return the terminal's width. It is unlimited for a pipe, so that `grep` sees one line per run."""
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    return max(shutil.get_terminal_size().columns, 20) if has_width else sys.maxsize
