"""The entry point of `hpo`, which maps usage errors and Ctrl-C to exit statuses.

Top-level imports are minimal, because Ctrl-C prints a traceback until `main` has installed its handler.
"""

import io
import os
import signal
import sys
from types import FrameType

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_INTERRUPTED_STATUS = 128 + signal.SIGINT
_SHOW_CURSOR = b"\x1b[?25h\n"


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments` (default: `sys.argv[1:]`), and exit with its status."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler is signal.default_int_handler:  # A script's background job ignores SIGINT.
        signal.signal(signal.SIGINT, _handle_interrupt)
    try:
        _run_app(arguments)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _run_app(arguments: list[str] | None) -> None:
    # Set before NumPy is imported, and inherited by workers: the thread count affects floating-point sums.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    from hpo_cli.cli.commands import app
    from hpo_cli.errors import UsageError
    from hpo_cli.utils.formatting import escape_unprintable

    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not cover a path or a grid's arrows.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="hpo")
    except UsageError as error:
        print("\n".join(map(escape_unprintable, f"Error: {error}".splitlines())), file=sys.stderr)
        sys.exit(2)


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, but exit during an import: a library may convert the exception or abort."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt
    if os.isatty(1):
        os.write(1, _SHOW_CURSOR)
    os._exit(_INTERRUPTED_STATUS)
