"""Numba's disk cache, extended to treat a corrupt file as a cache miss."""

import pickle
import sys
import zlib
from contextlib import suppress
from functools import cache
from typing import Any

from numba.core.serialize import dumps


def enable_disk_cache(dispatcher: Any) -> None:
    """Enable the disk cache of a Numba `dispatcher`, or warn if no cache directory is writable."""
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn_unwritable_cache()
    else:
        dispatcher._cache._cache_file = _ChecksummedCacheFile(dispatcher._cache._cache_file)


@cache
def _warn_unwritable_cache() -> None:
    """Print the warning once per process."""
    print(
        "Warning: the kernel cache is not writable, so every start compiles the kernels again."
        " Set NUMBA_CACHE_DIR to a writable directory with free space.",
        file=sys.stderr,
    )


class _ChecksummedCacheFile:
    """Wraps Numba's cache file and stores a checksum and the key with each entry.

    The checksum detects corrupt machine code. The key detects a race: two processes that compile different
    signatures concurrently can leave an index that refers to the other's data file.
    """

    def __init__(self, cache_file: Any) -> None:
        self._cache_file = cache_file

    def load(self, key: Any) -> Any:
        try:
            if (entry := self._cache_file.load(key)) is None:
                return None
            checksum, content = entry
            if zlib.crc32(content) == checksum:
                stored_key, code = pickle.loads(content)
                return code if stored_key == key else None
        except Exception:  # unpickling a corrupt file can raise any exception
            self.flush()
        return None

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        with suppress(Exception):  # a corrupt index only causes a recompilation in the next run
            try:
                self._cache_file.save(key, (zlib.crc32(content), content))
            except OSError:
                _warn_unwritable_cache()

    def flush(self) -> None:
        with suppress(OSError):
            self._cache_file.flush()
