"""Saving environments of any kind, by logging every action and replaying the log on new instances.

A replay rebuilds whatever an environment keeps, in attributes, closures, iterators or globals. A running
checksum of the observations and rewards shows whether it has.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from copy import copy
from pathlib import Path
from time import perf_counter
from typing import BinaryIO

import numpy as np

from hpo_cli.envs.gym.adapters import StateMode
from hpo_cli.envs.gym.subprocess_vector_env import SubprocessVectorEnv
from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.errors import UsageError
from hpo_cli.protocols import Spaces, State, Step, VectorEnv
from hpo_cli.utils.input_recorder import RecordedInputs, record_inputs

ACTION_LOG = "actions.bin"
_CHUNK_BYTES = 2**20


class ActionLog:
    """An append-only file with a row for each step: the actions, and two checksums up to that step.

    `checksums[0]` covers all sub-environments, and `checksums[1]` only the first.
    """

    def __init__(self, path: Path, spaces: Spaces, n_envs: int) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        if spaces.action_kind == "continuous":
            dtype, shape = np.dtype("<f4"), (n_envs, spaces.n_actions)
        else:
            dtype = np.min_scalar_type(spaces.n_actions).newbyteorder("<")
            shape = (n_envs, len(spaces.choices)) if spaces.choices else (n_envs,)  # type: ignore[assignment]
        self._row = np.zeros((), [("actions", dtype, shape), ("checksums", "<u4", 2)])
        self.row_count = 0

    def append(self, actions: np.ndarray, checksums: tuple[int, int]) -> None:
        """Write row number `row_count`. The first call drops any later rows, which no checkpoint covers."""
        if self._file is None:
            self._file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b")
            self._file.truncate(self._file.seek(self.row_count * self._row.nbytes))
        self._row["actions"], self._row["checksums"] = actions, checksums
        self._file.write(self._row.tobytes())
        self.row_count += 1

    def read_rows(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """Yield the actions and the checksums of each row from `start` up to `stop`."""
        if start == stop:
            return
        if not self._path.is_file() or self._path.stat().st_size < stop * self._row.nbytes:
            raise UsageError(f"{self._path} is missing or truncated. Restore it from a copy of the run.")
        chunk_rows = max(_CHUNK_BYTES // self._row.nbytes, 1)
        for first in range(start, stop, chunk_rows):
            count, offset = min(chunk_rows, stop - first), first * self._row.nbytes
            rows = np.fromfile(self._path, self._row.dtype, count, offset=offset)
            actions = rows["actions"].astype(np.float32 if rows["actions"].dtype.kind == "f" else np.int64)
            yield from zip(actions, rows["checksums"].tolist(), strict=True)

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def copy_for_reading(self) -> ActionLog:
        """Return a copy without the open file, which can be sent to another process."""
        reader = copy(self)
        reader._file = None
        return reader

    def sync(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if file := self._file:
            self._file = None
            file.close()


def compute_checksum(envs: VectorEnv, step: Step | None, checksum: int, rows: slice = slice(None)) -> int:
    """Extend `checksum` by all that the agent gets from the sub-environments `rows` at one step."""
    arrays = [*(step or ()), envs.get_action_masks()]
    if step is None or step.terminated[rows].any() or step.truncated[rows].any():
        arrays.append(envs.observe())
    for array in arrays:
        if array is not None:
            checksum = zlib.crc32(array[rows].tobytes(), checksum)
    return checksum


def replay_history(envs: VectorEnv, log: ActionLog, history: State) -> int | None:
    """Bring new instances to the end of `history`. Returns the step of the first mismatch, or None.

    `envs` holds all the sub-environments of the run, or only the first.
    """
    column = int(envs.n_envs != history["n_envs"])
    if origin := history["origin"]:
        envs.load_state_dict(origin | {"records": origin["records"][: envs.n_envs]})
    checksum = compute_checksum(envs, None, 0)
    if checksum != history["initial_checksums"][column]:
        return 0
    for index, (actions, expected) in enumerate(log.read_rows(history["first_row"], history["row_count"]), 1):
        checksum = compute_checksum(envs, envs.step(actions[: envs.n_envs]), checksum)
        if checksum != expected[column]:
            return index * history["n_envs"]
    return None


class ReplayableEnvs:
    """A `VectorEnv` that logs its actions if its stack is in `REPLAY` mode, and otherwise only delegates."""

    _history: State
    _checksums: tuple[int, int]

    def __init__(
        self,
        open_envs: Callable[[], GymVectorEnv | SubprocessVectorEnv],
        path: Path,
        announce: Callable[[State], None],
    ) -> None:
        """`announce` is called with a history before that is replayed."""
        self._open_envs, self._announce = open_envs, announce
        self.envs = envs = open_envs()
        self.spaces, self.n_envs, self.restarted = envs.spaces, envs.n_envs, envs.restarted
        self.log = ActionLog(path, envs.spaces, envs.n_envs)
        self.mismatch_step: int | None = None  # at which the last `load_state_dict` left the stored history
        self.inputs = RecordedInputs()  # what the steps of training have read
        self._frozen_state: State | None = None
        self._begin_history(None)

    def observe(self) -> np.ndarray:
        return self.envs.observe()

    def get_action_masks(self) -> np.ndarray | None:
        return self.envs.get_action_masks()

    def render(self) -> np.ndarray:
        return self.envs.render()

    def step(self, actions: np.ndarray) -> Step:
        if self.envs.mode is StateMode.KNOWN:
            return self.envs.step(actions)
        start_time = perf_counter()
        with record_inputs(self.inputs):
            step = self.envs.step(actions)
        if self.envs.mode is StateMode.REPLAY:
            self._checksums = self._compute_checksums(step, self._checksums)
            self.log.append(actions, self._checksums)
            self._history["seconds"] += perf_counter() - start_time
        return step

    def close(self) -> None:
        try:
            self.log.close()
        finally:
            self.envs.close()

    def freeze_state(self) -> None:
        """Make `state_dict` keep its present value, so that the instances can be used for something else."""
        self._frozen_state = self.state_dict()

    def state_dict(self) -> State:
        if self._frozen_state:
            return self._frozen_state
        if self.envs.mode is not StateMode.REPLAY:
            return self.envs.state_dict()
        self.log.sync()
        return self._history | {"row_count": self.log.row_count, "checksums": self._checksums}

    def load_state_dict(self, state: State) -> None:
        """Restore `state`. After a mismatch in a replay, all instances are new and `restarted` is set."""
        if "row_count" not in state:
            self.envs.load_state_dict(state)
            self.restarted = self.envs.restarted.copy()
            self._begin_history(state if "records" in state else None)
            return
        if self.log.row_count:
            self._reopen_envs()
        self._announce(state)
        self.mismatch_step = replay_history(self.envs, self.log, state)
        self.restarted = np.full(self.n_envs, self.mismatch_step is not None)
        self.log.row_count = state["row_count"]
        if self.mismatch_step is None:
            self._history, self._checksums = dict(state), tuple(state["checksums"])
        else:
            self._reopen_envs()
            self._begin_history(None)

    def _reopen_envs(self) -> None:
        self.close()
        self.envs = self._open_envs()

    def _begin_history(self, origin: State | None) -> None:
        """`origin` is a state that new instances load before the first logged action."""
        self._checksums = self._compute_checksums(None, (0, 0))
        self._history = {
            "n_envs": self.n_envs,
            "origin": origin,
            "initial_checksums": self._checksums,
            "first_row": self.log.row_count,
            "seconds": 0.0,
        }

    def _compute_checksums(self, step: Step | None, previous: tuple[int, int]) -> tuple[int, int]:
        envs = self.envs
        return compute_checksum(envs, step, previous[0]), compute_checksum(envs, step, previous[1], slice(1))
