"""One sub-environment: an instance with its own random state and a snapshot to resume from."""

from collections.abc import Callable
from copy import deepcopy
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.gym.adapters import StateMode, get_state_mode
from hpo_cli.envs.gym.env_state import StackState
from hpo_cli.envs.gym.seeding import GlobalGenerators
from hpo_cli.envs.gym.wrappers import meter_raw_rewards
from hpo_cli.protocols import State

_SNAPSHOT_TIME_FRACTION = 0.002  # of the elapsed time, for each sub-environment


class SubEnv:
    """Wraps `reset` and `step`. Unless `mode` is `KNOWN`, call it inside `preserve_global_generators`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.reward_meter = env, meter_raw_rewards(env)
        self.mode, self.state = get_state_mode(env), StackState(env)
        self.step: Callable[[Any], Any] = env.step if self.mode is StateMode.KNOWN else self._step_isolated
        self.seed = 0
        self.snapshot: State | None = None  # from just before a reset; None stands for `start(seed)`
        self._generators: GlobalGenerators | None = None
        self._next_snapshot_time = 0.0

    def start(self, seed: int, is_first: bool = True) -> Any:
        """Seed every generator and reset. Returns the observation and the info.

        A user's `reset` gets the seed only if `is_first`, since it may take one as the signal to start over.
        """
        self.seed, self.snapshot = seed, None
        self.state.seed_generators(seed)
        if self.mode is not StateMode.KNOWN:
            self._generators = GlobalGenerators.from_seed(seed, np.random.MT19937(seed))
        self._first_reset = self.reset(seed if is_first or self.mode is StateMode.KNOWN else None)
        return self._first_reset

    def restart_from_snapshot(self, snapshot: State | None) -> Any:
        """After `start`, go to the beginning of the episode that follows `snapshot`."""
        if snapshot is None:
            return self._first_reset
        self.restore_snapshot(snapshot)
        return self.reset()

    def reset(self, seed: int | None = None) -> Any:
        self.state.prepare_reset()
        if not self._generators:
            return self.env.reset(seed=seed)
        self._generators.activate()
        result = self.env.reset(seed=seed)
        self._generators.capture()
        return _copy_observation(result[0]), result[1]

    def update_snapshot(self, force: bool = False) -> bool:
        """Take a snapshot before a reset, and return False if the previous one was kept instead.

        A wrapper's `state_dict` can be large, so it is called only as often as keeps its cost negligible.
        """
        if self.mode is StateMode.KNOWN:
            self.snapshot = self.take_snapshot()
        elif self.mode is StateMode.WRAPPER_PROTOCOL:
            if (start_time := perf_counter()) < self._next_snapshot_time and not force:
                return False
            self.snapshot = self.take_snapshot()
            self._next_snapshot_time = start_time + (perf_counter() - start_time) / _SNAPSHOT_TIME_FRACTION
        return True

    def take_snapshot(self, mid_episode: bool = False) -> State:
        snapshot = self.state.take_snapshot(mid_episode)
        snapshot["globals"] = self._generators.state_dict() if self._generators else {}
        return snapshot

    def restore_snapshot(self, snapshot: State) -> None:
        self.snapshot = snapshot
        if self._generators:
            self._generators.activate()
        self.state.restore_snapshot(snapshot)
        if self._generators:
            self._generators.capture()
            self._generators.load_state_dict(snapshot["globals"])

    def _step_isolated(self, action: Any) -> Any:
        assert self._generators
        self._generators.activate()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._generators.capture()
        return _copy_observation(observation), reward, terminated, truncated, info


def _copy_observation(observation: Any) -> Any:
    """Instances may write their observations into one shared array."""
    return observation.copy() if type(observation) is np.ndarray else deepcopy(observation)
