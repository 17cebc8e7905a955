"""Evaluation on an environment as training has left it, without disturbing that training."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from weakref import WeakSet

import gymnasium
import numpy as np

from hpo_cli.envs.gym.adapters import StateMode
from hpo_cli.envs.gym.env_state import Assignment, pool_statistics
from hpo_cli.envs.gym.evaluation_envs import EvaluationSetup
from hpo_cli.envs.gym.instance_factory import InstanceFactory
from hpo_cli.envs.gym.properties import EnvProperties
from hpo_cli.envs.gym.replay import ActionLog, ReplayableEnvs, replay_history
from hpo_cli.envs.gym.seeding import preserve_global_generators
from hpo_cli.envs.gym.subprocess_vector_env import RemoteEnv
from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.envs.gym.worker import FORK_TIMEOUT_SECONDS
from hpo_cli.envs.gym.wrapper_history import depends_on_history
from hpo_cli.errors import UsageError
from hpo_cli.protocols import State
from hpo_cli.settings.envs import GymSettings


class TrainedInstances:
    """A run's sub-environments, and the ways to get one more in the state of the first."""

    _opened: ClassVar[WeakSet[TrainedInstances]] = WeakSet()

    def __init__(
        self, envs: ReplayableEnvs, factory: InstanceFactory, seed: np.random.SeedSequence, cores: int
    ) -> None:
        self.envs, self._factory, self._seed, self._cores = envs, factory, seed, cores
        self._borrowed: GymVectorEnv | None = None
        self._frozen_statistics: list[Assignment] | None = None
        self._next_history_check = 1  # in steps of one sub-environment
        self._opened.add(self)

    @classmethod
    def is_training(cls, settings: GymSettings) -> bool:
        """Return True if this process is logging the steps of an environment with these settings."""
        return any(opened._factory.settings == settings and opened.envs.log.is_open for opened in cls._opened)

    def list_local_envs(self) -> list[gymnasium.Env]:
        return [sub_env.env for sub_env in self.envs.envs.sub_envs]

    def pool_statistics(self) -> list[Assignment]:
        return self._frozen_statistics or pool_statistics(self.list_local_envs())

    def check_wrapper_history(self) -> bool:
        """Return `depends_on_history` for the first sub-environment, each time its step count has doubled."""
        envs = self.envs.envs
        if envs.mode is StateMode.KNOWN or envs.step_count < self._next_history_check:
            return False
        self._next_history_check = 2 * envs.step_count
        return depends_on_history(
            envs.sub_envs[0].env, partial(self._factory.create_env, 0), self._factory.layout
        )

    def get_history(self) -> State:
        """Return what it takes to restore the first sub-environment later, in another process."""
        state, n_envs, cores = self.envs.state_dict(), self.envs.n_envs, self._cores
        if "records" in state:  # A record stands alone, whereas a replay needs all the sub-environments.
            state, n_envs, cores = state | {"records": state["records"][:1]}, 1, 1
        return {"state": state, "n_envs": n_envs, "cores": cores, "spawn_key": self._seed.spawn_key}

    def list_openers(
        self, setup: EvaluationSetup, properties: EnvProperties, is_final: bool
    ) -> Iterator[Callable[[], Any]]:
        """Yield functions that each open the same evaluation environment, the cheapest first."""
        if self._borrowed is None:
            if properties.forkable:
                yield partial(self._open_fork, setup)
            if not properties.single_instance and properties.mode is not StateMode.REPLAY:
                yield partial(self._open_from_protocol, setup)
            elif not properties.single_instance and not is_final:
                yield partial(self._open_from_replay, setup)
        if is_final:
            yield partial(self._borrow_instance, setup)

    def _open_fork(self, setup: EvaluationSetup) -> RemoteEnv:
        def open_envs() -> GymVectorEnv:
            return setup.apply(self.envs.envs.share_first())

        envs = RemoteEnv(open_envs, self.envs.spaces, fork=True, guarded=True, timeout=FORK_TIMEOUT_SECONDS)
        envs.step_limit = setup.step_limit
        return envs

    def _open_from_protocol(self, setup: EvaluationSetup) -> GymVectorEnv:
        original, state = self.envs.envs.sub_envs[0].state, self.get_history()["state"]
        with preserve_global_generators():
            declared_states = original.get_declared_states()
        envs = self._create_spare_factory().open_shard(1, self._seed)
        envs.call_on_close(original.load_declared_states, declared_states)  # They may cover a global.
        try:
            envs.load_state_dict(state)
            if envs.restarted.any():
                raise UsageError("A new instance did not repeat the running episode")
            return setup.apply(envs)
        except BaseException:
            envs.close()
            raise

    def _open_from_replay(self, setup: EvaluationSetup) -> RemoteEnv:
        history, log = self.envs.state_dict(), self.envs.log.copy_for_reading()
        open_envs = partial(_replay_first_env, self._create_spare_factory(), self._seed, log, history, setup)
        envs = RemoteEnv(open_envs, self.envs.spaces, fork=False)
        envs.step_limit, envs.setup_steps = setup.step_limit, history["row_count"] - history["first_row"]
        return envs

    def _borrow_instance(self, setup: EvaluationSetup) -> GymVectorEnv:
        if self._borrowed is None:
            self._frozen_statistics = self.pool_statistics()
            self.envs.freeze_state()
            self._borrowed = self.envs.envs.share_first()
        return setup.apply(self._borrowed)

    def _create_spare_factory(self) -> InstanceFactory:
        """Use a constructor seed that no sub-environment has, so as not to share a scratch file with one."""
        return replace(self._factory, first_index=self.envs.n_envs)


def _replay_first_env(
    factory: InstanceFactory,
    seed: np.random.SeedSequence,
    log: ActionLog,
    history: State,
    setup: EvaluationSetup,
) -> GymVectorEnv:
    envs = factory.open_shard(1, seed)
    try:
        if replay_history(envs, log, history) is not None:
            raise UsageError("A new instance did not repeat the steps of training")
        return setup.apply(envs)
    except BaseException:
        envs.close()
        raise
