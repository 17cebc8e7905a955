"""Wrappers for Slurm's scontrol, squeue and scancel."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress

_DEFAULT_MAX_ARRAY_SIZE = 1001


def query_max_array_size() -> int:
    """Return the maximum number of jobs in one job array."""
    config = _capture_output("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE))  # 0 disables job arrays.


def query_queued_job_ids() -> set[str] | None:
    """Return the IDs of this user's pending and running jobs, or None if squeue failed."""
    # submitit would query sacct, which returns nothing on a cluster without accounting.
    output = _capture_output("squeue", "--me", "--all", "--array", "-ho", "%i")
    return None if output is None else set(output.split())


def cancel_arrays(array_ids: Iterable[str]) -> None:
    """Cancel all the arrays in one call, in a new session so that a second Ctrl-C cannot interrupt it."""
    subprocess.run(["scancel", *array_ids], env=_get_unfiltered_environment(), start_new_session=True)


def _capture_output(*command: str) -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(
            command, env=_get_unfiltered_environment(), capture_output=True, text=True, check=True
        ).stdout
    return None


def _get_unfiltered_environment() -> dict[str, str]:
    """Omit variables such as SQUEUE_STATES and SCANCEL_PARTITION, which would filter out some of our jobs."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
