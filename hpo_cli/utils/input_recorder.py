"""Recording the files and environment variables that a block of user code reads."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hpo_cli.utils.source_files import is_library

_SYSTEM_DIRECTORIES = ("/dev/", "/etc/", "/proc/", "/sys/", "/usr/", f"{Path(__file__).parents[1]}/")
_PATH_EVENTS = ("open", "sqlite3.connect", "os.listdir", "os.scandir")
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".nbc", ".nbi")


@dataclass
class RecordedInputs:
    read_paths: set[str] = field(default_factory=set)
    written_paths: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # those that the user's own files looked up
    # Directories that were listed, or from which an episode loaded a file. Later episodes may load others.
    data_directories: set[str] = field(default_factory=set)

    def exclude_modified_files(self, start_time: float) -> None:
        """Mark the files changed since `start_time` as written. SQLite and other processes write unseen."""
        for path in self.read_paths - self.written_paths:
            with suppress(OSError):
                if Path(path).stat().st_ctime > start_time:
                    self.written_paths.add(path)

    def list_data_files(self) -> list[Path]:
        """Return the files that were only read, apart from code and the files of libraries and the system."""
        paths = set(filter(_is_data_file, map(Path, self.read_paths - self.written_paths)))
        patterns = {(path.parent, path.suffix) for path in paths if str(path.parent) in self.data_directories}
        paths.update(path for directory, suffix in patterns for path in directory.glob(f"*{suffix}"))
        return sorted(path for path in paths if str(path) not in self.written_paths and path.is_file())


class _Recordings(threading.local):
    active: tuple[RecordedInputs, ...] = ()


_recordings = _Recordings()


@contextmanager
def record_inputs(inputs: RecordedInputs) -> Iterator[None]:
    """Add to `inputs` what this thread opens through Python, or looks up in `os.environ`."""
    _install_hooks()
    outer = _recordings.active
    _recordings.active = (*outer, inputs)
    try:
        yield
    finally:
        _recordings.active = outer


@cache
def _install_hooks() -> None:
    environ_class: Any = type(os.environ)
    get_variable = environ_class.__getitem__

    def record_variable(environ: Any, name: Any) -> Any:
        if _recordings.active and isinstance(name, str) and _is_called_by_user():
            for inputs in _recordings.active:
                inputs.variables.add(name)
        return get_variable(environ, name)

    environ_class.__getitem__ = record_variable
    sys.addaudithook(_record_event)


def _record_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _PATH_EVENTS or not _recordings.active or isinstance(arguments[0], int):
        return
    name = os.fsdecode(arguments[0] or ".")
    if event == "sqlite3.connect" and name.startswith("file:"):
        name = name.removeprefix("file:").partition("?")[0]
    path = os.path.abspath(name)  # noqa: PTH100 (`resolve` would follow links)
    for inputs in _recordings.active:
        if event.startswith("os."):
            if "importlib" not in sys._getframe(1).f_code.co_filename:  # An import lists each of `sys.path`.
                inputs.data_directories.add(path)
        elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            inputs.written_paths.add(path)
        else:
            inputs.read_paths.add(path)


def _is_called_by_user() -> bool:
    """Return True if the lookup comes from the user's file, directly or through `get`, `getenv` or `in`."""
    frame = sys._getframe(2)
    while frame.f_code.co_name in ("get", "getenv", "__contains__") and frame.f_code.co_filename.startswith(
        "<frozen"
    ):
        frame = frame.f_back or frame
    filename = frame.f_code.co_filename
    return not filename.startswith(("<frozen", *_SYSTEM_DIRECTORIES)) and not is_library(Path(filename))


def _is_data_file(path: Path) -> bool:
    is_metadata = any(
        part in (".cache", ".config", "__pycache__") or part.endswith("-info") for part in path.parts
    )
    is_code = path.suffix in _CODE_SUFFIXES or is_library(path) or path.is_relative_to(sys.prefix + "/lib")
    is_system_file = str(path).startswith(_SYSTEM_DIRECTORIES) and not path.is_relative_to(Path.cwd())
    return not (is_metadata or is_code or is_system_file) and path.is_file()
