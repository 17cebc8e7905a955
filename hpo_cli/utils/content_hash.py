"""Hashes of the contents of data files and directories, independent of their location."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

MAX_FILE_COUNT = 200_000
# Timestamps are coarse, so a file changed this recently could change again without its ctime changing.
_CTIME_RESOLUTION_SECONDS = 2.0
_SKIPPED_NAMES = {".git", "__pycache__", ".ipynb_checkpoints", ".DS_Store"}
# A directory with one of these contains hpo's own output or a virtual environment, not data.
_SKIPPED_MARKERS = {"provenance.json", "hpo-sweep.json", "pyvenv.cfg"}
_FILE_URL = re.compile(r"^(?:file://|sqlite:///)")


class TooManyFilesError(Exception):
    """A path names more than `MAX_FILE_COUNT` files."""


def compute_content_hash(path_text: str) -> str | None:
    """Return a hash of the data that `path_text` names, or None if it names no readable data.

    Args:
        path_text: Any string. It may be a file, a directory, a glob pattern, or a `file:` or `sqlite:` URL.

    Raises:
        TooManyFilesError: If it names more than `MAX_FILE_COUNT` files.
    """
    if not path_text.strip("/") or len(path_text) > 4096 or "\0" in path_text:
        return None
    path_text = os.path.expanduser(_FILE_URL.sub("", path_text))  # noqa: PTH111 (Path raises for `~nobody`)
    if os.path.isfile(path_text):  # noqa: PTH113 (Path raises for a name that is too long)
        return _hash_file(Path(path_text))
    if os.path.isdir(path_text):  # noqa: PTH112
        return _hash_files(_walk_files(Path(path_text)), Path(path_text))
    if glob.has_magic(path_text) and re.search(r"\w/|\.\w", path_text):
        paths = [Path(match) for match in islice(glob.iglob(path_text, recursive=True), MAX_FILE_COUNT + 1)]  # noqa: PTH207
        return _hash_files(paths, Path(os.path.commonpath(paths))) if paths else None
    return None


def _walk_files(root_directory: Path) -> Iterator[Path]:
    visited: set[str] = set()
    for parent, directory_names, file_names in os.walk(root_directory, followlinks=True):
        real_path = os.path.realpath(parent)
        is_nested_output = visited and not _SKIPPED_MARKERS.isdisjoint(file_names)
        if real_path in visited or is_nested_output:
            directory_names.clear()
            continue
        visited.add(real_path)
        directory_names[:] = sorted(set(directory_names) - _SKIPPED_NAMES)
        yield from (Path(parent, name) for name in file_names if name not in _SKIPPED_NAMES)


def _hash_files(paths: Iterable[Path], root_directory: Path) -> str | None:
    paths = sorted(islice(paths, MAX_FILE_COUNT + 1))
    if len(paths) > MAX_FILE_COUNT:
        raise TooManyFilesError
    entries = [(str(path.relative_to(root_directory)), _hash_file(path)) for path in paths if path.is_file()]
    if not any(file_hash for _, file_hash in entries):
        return None
    return hashlib.sha256(ascii(entries).encode()).hexdigest()


def _hash_file(path: Path) -> str | None:
    try:
        status = path.stat()
        if not status.st_size:
            return None
        is_recent = time.time() - status.st_ctime < _CTIME_RESOLUTION_SECONDS
        read_hash = _read_file_hash.__wrapped__ if is_recent else _read_file_hash
        return read_hash(path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:  # the environment cannot read it either
        return None


@lru_cache(maxsize=MAX_FILE_COUNT)
def _read_file_hash(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
