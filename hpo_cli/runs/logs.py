"""A run's append-only files. A checkpoint records their sizes, and a resume truncates them to those."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.protocols import Episodes, State
from hpo_cli.runs.csv_logs import (
    HEADERS,
    format_episode_rows,
    format_metric_rows,
    get_file_size,
    verify_prefix,
)
from hpo_cli.runs.layout import CHECKPOINTS, EPISODES, EVENTS, LATEST, METRICS, RECOVERY_HINT, sync_file
from hpo_cli.runs.summary import Checksum
from hpo_cli.runs.tensorboard import EventWriter

FileSizes = dict[str, int]


class Logs:
    """The open CSV files and TensorBoard event file of a run."""

    def __init__(
        self, run_directory: Path, sizes: FileSizes, checksums: Mapping[str, Checksum], first_step: int
    ) -> None:
        """Truncate the files to `sizes` and open them. `checksums` comes from `check_logs`.

        Both are empty for a new run.
        """
        event_files = _find_event_files(run_directory)
        self.checksums = {name: checksums.get(name, Checksum(0, 0)) for name in HEADERS}
        # Truncate instead of deleting: a running TensorBoard waits indefinitely for a deleted file.
        for name in (*HEADERS, *event_files.values()):
            if get_file_size(run_directory / name) > sizes.get(name, 0):
                os.truncate(run_directory / name, sizes.get(name, 0))
        self._closed_sizes = {name: sizes[name] for name in event_files.values() if name in sizes}
        # Start a new file, since a running TensorBoard has read past the end of the truncated one.
        events_name = f"{EVENTS}{max(event_files, default=0) + 1:05}"
        self._files = {name: (run_directory / name).open("ab") for name in (*HEADERS, events_name)}
        for name, header in HEADERS.items():
            if name not in sizes:
                self._append_rows(name, header)
        self.events = EventWriter(self._files[events_name], first_step)

    def write_episodes(self, episodes: Episodes) -> None:
        self._append_rows(EPISODES, format_episode_rows(episodes))

    def write_scalars(self, steps: int, episodes: int, values: Mapping[str, float]) -> None:
        self._append_rows(METRICS, format_metric_rows(steps, episodes, values))
        self.events.write_scalars(steps, values)

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def sync_files(self) -> FileSizes:
        """Sync the files to disk, and return the size of each in bytes."""
        for file in self._files.values():
            sync_file(file)
        return self._closed_sizes | {name: file.tell() for name, file in self._files.items()}

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):  # a full disk has already failed the run
                file.close()

    def _append_rows(self, name: str, rows: bytes) -> None:
        self._files[name].write(rows)
        size, crc32 = self.checksums[name]
        self.checksums[name] = Checksum(size + len(rows), zlib.crc32(rows, crc32))


def _find_event_files(run_directory: Path) -> dict[int, str]:
    """Return the names of hpo's event files, by the number of the attempt that wrote them."""
    names = {path.name.removeprefix(EVENTS): path.name for path in run_directory.glob(f"{EVENTS}*")}
    return {int(suffix): name for suffix, name in names.items() if suffix.isdecimal()}


def check_logs(run_directory: Path, checkpoint: State | None) -> dict[str, Checksum]:
    """Verify that the logs can be resumed from `checkpoint`, and return the CSV files' checksums there."""
    for path in (
        run_directory / name for name in (*HEADERS, *_find_event_files(run_directory).values(), CHECKPOINTS)
    ):
        if path.is_symlink():
            raise UsageError(
                f"{path} is a symlink, and a run writes only in its own directory. Replace it with a copy."
            )
    if not checkpoint:
        return {}
    try:
        sizes, episodes = (
            {name: checkpoint["logs"][name] for name in HEADERS},
            checkpoint["trainer"]["position"]["episodes"],
        )
    except (LookupError, TypeError) as error:
        raise UsageError(f"{run_directory / LATEST} is damaged: it lacks {error}. {RECOVERY_HINT}") from error
    checksums = checkpoint["checksums"]
    return {
        name: verify_prefix(run_directory / name, sizes[name], checksums[name], episodes) for name in HEADERS
    }
