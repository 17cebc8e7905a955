"""Keeping a forked copy of an environment away from whatever it still shares with the original.

A fork duplicates memory, but neither threads nor files, sockets and other processes.
"""

import fcntl
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_EXTERNAL_EVENTS = frozenset(
    {
        *("os.fork", "os.kill", "os.posix_spawn", "os.system", "subprocess.Popen"),
        *("os.link", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.truncate"),
        *("socket.bind", "socket.connect", "socket.sendto", "sqlite3.connect"),
    }
)


def list_unforkable_resources() -> set[str]:
    """Return this process's threads and writable shared memory mappings, whose use a guard cannot see."""
    resources = {f"thread {thread.native_id}" for thread in threading.enumerate()}
    with suppress(OSError):  # Only Linux lists the mappings, and the threads that C code has started.
        resources |= {f"thread {task.name}" for task in Path("/proc/self/task").iterdir()}
        mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        resources |= {mapping for mapping in mappings if " rw-s " in mapping}
    return resources


def guard_external_state(kept_descriptor: int, report: Callable[[str], None]) -> None:
    """In a forked child, detach the inherited descriptors and exit before any other external effect.

    Args:
        kept_descriptor: The connection to the parent. It and the standard streams stay usable.
        report: Called with the cause just before such an exit.
    """
    discarded_files = _detach_descriptors(kept_descriptor)
    sys.dont_write_bytecode = True

    def is_external(event: str, arguments: tuple[Any, ...]) -> bool:
        if event != "open" or isinstance(arguments[0], int) or arguments[0] == os.devnull:
            return event in _EXTERNAL_EVENTS
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return True
        with suppress(OSError):
            return any(
                os.path.samestat(Path(os.fsdecode(arguments[0])).stat(), file) for file in discarded_files
            )
        return False

    def audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if is_external(event, arguments):
            report("The environment uses files, sockets or other processes")
            os._exit(0)

    sys.addaudithook(audit_event)


def _detach_descriptors(kept_descriptor: int) -> list[os.stat_result]:
    """Give read-only files their own offset, discard writes to logs, and make all other descriptors fail.

    Returns the status of each file whose writes are discarded.
    """
    descriptors = [int(path.name) for path in Path("/dev/fd").iterdir()]
    discarded_files = []
    for descriptor in (number for number in descriptors if number > 2 and number != kept_descriptor):
        with suppress(OSError):  # The listing includes its own descriptor, which is closed by now.
            status, access = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if stat.S_ISREG(status.st_mode) and access == os.O_WRONLY:
                replacement = os.open(os.devnull, os.O_WRONLY)
                discarded_files.append(status)
            elif stat.S_ISREG(status.st_mode) and access == os.O_RDONLY and sys.platform == "linux":
                replacement = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(replacement, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            else:
                replacement = os.open("/", os.O_RDONLY)  # A directory can be neither read nor written.
            os.dup2(replacement, descriptor)
            os.close(replacement)
    return discarded_files
