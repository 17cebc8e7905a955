"""Detection of an imported module whose source file has changed since. Python records no import time."""

import marshal
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from hpo_cli.errors import UsageError
from hpo_cli.utils.module_globals import list_changed_constants

_PYC_HEADER_BYTES = 16


def is_module_stale(name: str, source_path: Path) -> bool:
    """Return whether the module `name` is imported and may differ from the current `source_path`."""
    module = sys.modules.get(name)
    if module is None or source_path.suffix != ".py":
        return False
    if Path(getattr(module, "__file__", None) or "").resolve() != source_path.resolve():
        return True
    if source_path.stat().st_ctime < _get_process_start_time():
        return False
    try:
        code = compile(source_path.read_bytes(), "", "exec", dont_inherit=True)
    except SyntaxError, ValueError:  # importing it again reports the error
        return True
    if not _has_same_functions(module, code):
        return True
    with suppress(OSError, EOFError, ValueError):  # Importing wrote the bytecode of the version that it ran.
        return (
            marshal.loads(Path(cache_from_source(str(source_path))).read_bytes()[_PYC_HEADER_BYTES:]) != code
        )
    if names := list_changed_constants(module, source_path):
        raise UsageError(
            f"{name}.{next(iter(names))} differs from its value in {source_path.name}, which has been written"
            " since Python started, so it is unclear which value is meant. Restart Python, or pass it in"
            " env.kwargs."
        )
    return True


def remove_stale_bytecode(source_path: Path) -> None:
    """Delete a `.pyc` older than its source. Python trusts it after an edit of the same size and second."""
    if source_path.suffix == ".py" and not _has_fresh_bytecode(source_path):
        with suppress(OSError):
            Path(cache_from_source(str(source_path))).unlink()


def _has_fresh_bytecode(source_path: Path) -> bool:
    try:
        return Path(cache_from_source(str(source_path))).stat().st_mtime_ns > source_path.stat().st_ctime_ns
    except OSError:
        return False


def _has_same_functions(module: ModuleType, code: CodeType) -> bool:
    compiled = set(_list_code_objects(code))
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    return all(
        value.__code__ in compiled
        for owner in (module, *classes)
        for value in vars(owner).values()
        if isinstance(value, FunctionType) and value.__code__.co_filename == module.__file__
    )


def _list_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_code_objects(constant)


def _get_process_start_time() -> float:
    """Return a Unix time just after this process started, or 0 on a system without `/proc`."""
    try:
        start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        uptime = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return 0.0
    return time.time() - uptime + start_ticks / os.sysconf("SC_CLK_TCK") + 0.02  # both have 10 ms ticks
