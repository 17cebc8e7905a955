"""Terminal output, and the progress display for one run: live on a terminal, periodic lines otherwise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from hpo_cli.training.progress import Progress, ProgressCallback
from hpo_cli.utils.formatting import escape_unprintable

if TYPE_CHECKING:  # Rich is imported lazily, because most commands only print lines.
    from rich.console import RenderableType

_FIRST_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 2.0, 30.0


def print_message(line: str, file: TextIO | None = None) -> None:
    """Print one line to `file` (default: stdout), with its unprintable characters escaped."""
    with suppress(OSError):  # A closed pipe or terminal must not abort the run.
        print(escape_unprintable(line), file=file, flush=True)


def print_note(note: str) -> None:
    """Print a remark about the configuration or the run."""
    print_message(f"Note: {note}")


@contextmanager
def open_live_display(initial_text: str = "") -> Iterator[Callable[[RenderableType], None]]:
    """Yield a function that redraws a region of the terminal. The region is erased on exit."""
    from rich.live import Live

    def redraw(renderable: RenderableType) -> None:
        with suppress(OSError):
            live.update(renderable, refresh=True)

    # No refresh thread: it would compete with the training loop for the GIL.
    live = Live(initial_text, auto_refresh=False, transient=True)
    live.start(refresh=True)
    try:
        yield redraw
    finally:
        with suppress(OSError):
            live.stop()


@contextmanager
def show_run_progress() -> Iterator[ProgressCallback]:
    """Yield the callback that updates the display."""
    from hpo_cli.cli.dashboard import Dashboard, format_progress_line

    if not sys.stdout.isatty():
        yield _LinePrinter(format_progress_line)
        return
    with open_live_display("Starting. The first run on a machine also compiles its kernels.") as redraw:
        yield lambda progress: redraw(Dashboard(progress))


class _LinePrinter:
    """Prints the first update at once, and later ones at exponentially increasing intervals."""

    def __init__(self, format_line: Callable[[Progress], str]) -> None:
        self._format_line = format_line
        self._next_print_time, self._interval_seconds = 0.0, _FIRST_INTERVAL_SECONDS

    def __call__(self, progress: Progress) -> None:
        if monotonic() >= self._next_print_time:
            print_message(self._format_line(progress))
            self._next_print_time = monotonic() + self._interval_seconds
            self._interval_seconds = min(2 * self._interval_seconds, _MAX_INTERVAL_SECONDS)
