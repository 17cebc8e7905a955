"""Creating a run's sub-environments, in this process or in another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from hpo_cli.envs.gym.env_state import Assignment, assign_attributes
from hpo_cli.envs.gym.factory_registry import EnvFactory, register_factory
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.envs.gym.subprocess_vector_env import SubprocessVectorEnv
from hpo_cli.envs.gym.variables import make_env_from_settings
from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.settings.envs import GymSettings


@dataclass(frozen=True)
class InstanceFactory:
    """All that creating an instance takes. It can be sent to a new interpreter."""

    settings: GymSettings
    run_seed: int
    layout: Layout
    function: EnvFactory | None  # given to `train(env=...)`
    spec: EnvSpec | None  # for an id that the program has registered itself
    attributes: Sequence[Assignment]  # set on each new instance
    index_stride: int  # between the constructor seeds of neighbouring sub-environments
    first_index: int = 0

    def create_env(self, env_index: int, render: bool = False) -> gymnasium.Env:
        if self.spec:
            gymnasium.registry.setdefault(self.spec.id, self.spec)
        with register_factory(self.settings.id, self.function):
            env = make_env_from_settings(
                self.settings, self.run_seed, render, self.first_index + env_index * self.index_stride
            )
        assign_attributes(env, self.attributes)
        return env

    def open_shard(
        self,
        n_envs: int,
        seed: np.random.SeedSequence,
        env_indices: range | None = None,
        render: bool = False,
    ) -> GymVectorEnv:
        """Open the sub-environments `env_indices` of `n_envs`. With `render`, the first can be rendered."""
        instances = (self.create_env(index, render and not index) for index in env_indices or range(n_envs))
        return GymVectorEnv(partial(next, instances), n_envs, seed, self.layout, env_indices)

    def open_envs(
        self, n_envs: int, seed: np.random.SeedSequence, cores: int, fork: bool, render: bool = False
    ) -> GymVectorEnv | SubprocessVectorEnv:
        """Open `n_envs` sub-environments, distributed across up to `cores` processes."""
        cores = min(cores, n_envs)
        bounds = pairwise(n_envs * core // cores for core in range(cores + 1))
        shards = [partial(self.open_shard, n_envs, seed, range(*pair), render) for pair in bounds]
        return SubprocessVectorEnv(shards, fork) if cores > 1 else shards[0]()
