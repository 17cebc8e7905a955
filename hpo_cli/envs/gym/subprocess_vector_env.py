"""Sub-environments that are distributed across several processes.

Each has its own seed and the agent sees all of them at every step, so the number of processes changes
neither a result nor a checkpoint.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import Any

import numpy as np

from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.envs.gym.worker import EnvWorker, OpenEnvs, call_method
from hpo_cli.protocols import Spaces, State, Step


class SubprocessVectorEnv:
    """A `VectorEnv`. This process steps the first shard, and a worker steps each of the others."""

    def __init__(self, open_shards: Sequence[Callable[[], GymVectorEnv]], fork: bool) -> None:
        with ExitStack() as stack:
            self._workers = [
                stack.enter_context(closing(EnvWorker(shard, fork=fork))) for shard in open_shards[1:]
            ]
            self._local = local = stack.enter_context(closing(open_shards[0]()))
            self._replies = [call_method(local, "observe"), *(worker.receive() for worker in self._workers)]
            self._exit_stack = stack.pop_all()
        self.spaces, self.sub_envs, self.mode, self.render = (
            local.spaces,
            local.sub_envs,
            local.mode,
            local.render,
        )
        ends = np.cumsum([len(reply.observations) for reply in self._replies]).tolist()
        self._shards = [slice(*bounds) for bounds in pairwise([0, *ends])]
        self.n_envs, self.restarted = ends[-1], np.zeros(ends[-1], bool)

    @property
    def step_count(self) -> int:
        return self._local.step_count

    def observe(self) -> np.ndarray:
        return _concatenate_shards([reply.observations for reply in self._replies])

    def get_action_masks(self) -> np.ndarray | None:
        return _concatenate_shards([reply.masks for reply in self._replies])

    def step(self, actions: np.ndarray) -> Step:
        steps = self._call_shards("step", [[actions[shard]] for shard in self._shards])
        return Step._make(map(_concatenate_shards, zip(*steps, strict=True)))

    def close(self) -> None:
        self._exit_stack.close()

    def share_first(self) -> GymVectorEnv:
        return self._local.share_first()

    def detach_first(self) -> GymVectorEnv:
        with closing(self):
            return self._local.detach_first()

    def state_dict(self) -> State:
        states = self._call_shards("state_dict", [[] for _ in self._shards])
        return states[0] | {"records": [record for state in states for record in state["records"]]}

    def load_state_dict(self, state: State) -> None:
        states = [[state | {"records": state["records"][shard]}] for shard in self._shards]
        self.restarted = _concatenate_shards(self._call_shards("load_state_dict", states))

    def _call_shards(self, method: str, arguments: list[list[Any]]) -> list[Any]:
        """Call `method` on all shards concurrently, each with its entry of `arguments`."""
        for worker, worker_arguments in zip(self._workers, arguments[1:], strict=True):
            worker.send(method, *worker_arguments)
        local_reply = call_method(self._local, method, *arguments[0])
        self._replies = [local_reply, *(worker.receive() for worker in self._workers)]
        return [reply.result for reply in self._replies]


class RemoteEnv:
    """A single sub-environment in a worker, with the part of `VectorEnv` that evaluation uses."""

    n_envs = 1
    step_limit: int | None = None
    setup_steps = 0  # replayed to reach the state of training

    def __init__(self, open_envs: OpenEnvs, spaces: Spaces, **worker_options: Any) -> None:
        self.spaces, self._worker = spaces, EnvWorker(open_envs, **worker_options)
        try:
            self._reply = self._worker.receive()
        except BaseException:
            self.close()
            raise

    def observe(self) -> np.ndarray:
        return self._reply.observations

    def get_action_masks(self) -> np.ndarray | None:
        return self._reply.masks

    def step(self, actions: np.ndarray) -> Step:
        self._worker.send("step", actions)
        self._reply = self._worker.receive()
        return self._reply.result

    def close(self) -> None:
        self._worker.close()


def _concatenate_shards(arrays: Sequence[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)
