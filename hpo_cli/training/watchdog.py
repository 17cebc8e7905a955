"""The watchdog process of `deadline.py`, which kills a run that does not stop after a signal.

It is a process because no thread of the run can execute while C code holds the GIL.
Python writes the number of each signal that the run receives to this script's standard input.
"""

import os
import select
import signal
import sys
from time import monotonic

SAVING, SAVED = b"\xfe", b"\xff"  # no signal has these numbers
TIMEOUT_SIGNAL = signal.SIGURG  # harmless to a process that does not expect it


def watch_run(run_pid: int, grace_seconds: float, stop_signals: set[int], parent_fd: int) -> None:
    """Send `TIMEOUT_SIGNAL`, and then SIGKILL, to a run that outlasts a stop signal by `grace_seconds` each.

    `parent_fd` is a file descriptor that closes when the run's parent exits, or -1.
    """
    descriptors = [0] + [parent_fd] * (parent_fd >= 0)
    is_saving = has_sent_timeout = False
    deadline: float | None = None  # a repeated signal does not extend it
    while True:
        timeout = None if deadline is None or is_saving else max(deadline - monotonic(), 0)
        ready, _, _ = select.select(descriptors, [], [], timeout)
        if os.getppid() != run_pid:
            return
        if parent_fd in ready:
            descriptors.remove(parent_fd)
            os.kill(run_pid, signal.SIGTERM)
        elif ready:
            if not (message := os.read(0, 1)):
                return
            if message in (SAVING, SAVED):
                is_saving, has_sent_timeout = message == SAVING, False
            if (message[0] in stop_signals and deadline is None) or (
                message == SAVED and deadline is not None
            ):
                deadline = monotonic() + grace_seconds
        elif not has_sent_timeout:
            has_sent_timeout, deadline = True, monotonic() + grace_seconds
            os.kill(run_pid, TIMEOUT_SIGNAL)
        else:
            try:
                print("The run did not stop and is killed. Its last checkpoint is kept.", file=sys.stderr)
            finally:
                os.kill(run_pid, signal.SIGKILL)
            return


if __name__ == "__main__":
    watch_run(int(sys.argv[1]), float(sys.argv[2]), set(map(int, sys.argv[4:])), int(sys.argv[3]))
