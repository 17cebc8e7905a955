"""Keeping what an environment prints out of a command's own output."""

import atexit
import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

_STDOUT, _STDERR = 1, 2


@contextmanager
def redirect_output_to_stderr() -> Iterator[None]:
    """Redirect stdout, including the output of C libraries, child processes and exit handlers."""
    _flush_stdout()
    stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(stdout, _STDOUT)
        os.close(stdout)
        atexit.register(_redirect_stdout)  # the last to be registered is the first to run


def _redirect_stdout() -> None:
    _flush_stdout()
    os.dup2(_STDERR, _STDOUT)


def _flush_stdout() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
