"""The Gymnasium environments of one run, for training and for evaluation in the state that it has reached."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.gym.adapters import StateMode
from hpo_cli.envs.gym.description import EnvDescription
from hpo_cli.envs.gym.env_state import Assignment, assign_attributes, freeze_statistics
from hpo_cli.envs.gym.evaluation_envs import EvaluationSetup, finish_episode
from hpo_cli.envs.gym.factory import find_spec
from hpo_cli.envs.gym.factory_registry import get_factory, register_factory
from hpo_cli.envs.gym.instance_factory import InstanceFactory
from hpo_cli.envs.gym.properties import EnvProperties, StoredLayout, inspect_env
from hpo_cli.envs.gym.replay import ACTION_LOG, ReplayableEnvs
from hpo_cli.envs.gym.trained_instances import TrainedInstances
from hpo_cli.envs.gym.wrappers import find_outer_normalizer
from hpo_cli.errors import MISMATCH_HINT, UsageError
from hpo_cli.protocols import State
from hpo_cli.settings.envs import PYTHON_ENV_PREFIX, GymSettings
from hpo_cli.utils.safe_pickle import deserialize, serialize

_MAX_FINISHING_STEPS = 10_000  # for `make_env`, in an environment without a time limit

_logger = logging.getLogger(__name__)


class GymSource:
    def __init__(self, settings: GymSettings, seed: int, run_directory: Path) -> None:
        self._settings, self._seed, self._function = settings, seed, get_factory(settings.id)
        self._start_time = time.time()
        self._log_path = run_directory / ACTION_LOG
        self.allows_restart = False  # whether a replay that fails its check gives a new instance
        self.announce: Callable[[str], None] = _logger.warning
        self.check_inputs: Callable[[], None] = lambda: None  # called before the first instance is created
        self._training: TrainedInstances | None = None
        self.description: EnvDescription | None = None  # from a checkpoint
        self._stored_layout: StoredLayout = None
        self._initial_attributes: list[Assignment] = []
        self._attributes: list[Assignment] | None = []  # for evaluation; None if they were not saved
        self._index_stride, self._needs_env = 1, False
        self._history: State | None = None

    @cached_property
    def properties(self) -> EnvProperties:
        with register_factory(self._settings.id, self._function):
            self.check_inputs()
            return inspect_env(self._settings, self._seed, self._stored_layout)

    @property
    def uses_one_instance(self) -> bool:
        """Whether evaluation plays on a single instance in the state that training has reached."""
        return self.properties.mode is not StateMode.KNOWN or self.properties.single_instance

    def list_late_files(self) -> list[Path]:
        """Return the data files that training has read and that `properties.inputs` does not cover."""
        if not self._training:
            return []
        inputs = self._training.envs.inputs
        inputs.exclude_modified_files(self._start_time)
        return sorted({*inputs.list_data_files()} - {*self.properties.inputs.list_data_files()})

    def can_create_env(self) -> bool:
        return self._function is not None or not self._settings.id.startswith(PYTHON_ENV_PREFIX)

    def open_training_envs(self, n_envs: int, seed: np.random.SeedSequence, cores: int = 1) -> ReplayableEnvs:
        if self.properties.single_instance and n_envs > 1:
            raise UsageError(f"Only one instance of {self._settings.id} can be open. Set agent.n_envs=1.")
        self._training = self._open_instances(n_envs, seed, cores)
        return self._training.envs

    def list_evaluation_openers(
        self, n_envs: int, seed: np.random.SeedSequence, step_limit: int | None, render: bool, is_final: bool
    ) -> Iterator[Callable[[], Any]]:
        """Yield the ways to open evaluation environments. Each is a fallback for the one before.

        `is_final` permits using up a training instance, because no training follows.
        """
        setup = EvaluationSetup(seed, step_limit, self._get_attributes())
        if not self.uses_one_instance:
            yield lambda: setup.apply(self._create_factory().open_shard(n_envs, seed, render=render))
        elif self._training:
            yield from self._training.list_openers(setup, self.properties, is_final)
        else:
            yield lambda: setup.apply(self._restore_instance(render))

    def create_policy_env(self) -> gymnasium.Env:
        """Return an instance as evaluation gets it, less the normalization that the policy itself applies."""
        attributes = self._get_attributes()
        if self._history:
            envs = self._restore_instance(render=False)
            finish_episode(envs, None if self.properties.time_limit else _MAX_FINISHING_STEPS)
            env = envs.sub_envs[0].env
        else:
            env = self._create_factory().create_env(0)
        assign_attributes(env, attributes)
        freeze_statistics(env)
        if self.describe().layout.observations.parts[0].mean and (normalizer := find_outer_normalizer(env)):
            normalizer.observation = lambda observation: observation  # type: ignore[method-assign]
            normalizer.observation_space = normalizer.env.observation_space
        return env

    def describe(self) -> EnvDescription:
        if self.description and not self._training:
            return self.description
        properties = self.properties
        if self._training and properties.forkable and not self._needs_env:
            self._needs_env = self._training.check_wrapper_history()
        description = EnvDescription(
            properties.kinds, properties.notes, properties.layout, self._needs_env, properties.mdp is not None
        )
        if not self._training:
            return description
        return description.with_wrappers(self._training.list_local_envs()[0], self._get_attributes())

    def state_dict(self) -> State:
        """Return all that a policy needs: the description, and how to restore an instance."""
        history = self._history
        if self._training:
            history = self._training.get_history() if self.properties.mode is not StateMode.KNOWN else None
        return self.describe().to_state() | {
            "attributes": serialize(self._get_attributes()),
            "initial_attributes": serialize(self._initial_attributes),
            "index_stride": self._index_stride,
            "history": history,
        }

    def load_state_dict(self, state: State) -> None:
        """Take over the `state_dict` of this run. `state["layout"]` may be None beside a `read_layout`."""
        self.description = EnvDescription.from_state(state) if state["layout"] else None
        self._stored_layout = self.description.env_layout if self.description else state["read_layout"]
        self._needs_env = bool(self.description and self.description.needs_env)
        self._attributes = deserialize(state["attributes"])
        self._initial_attributes = deserialize(state["initial_attributes"])
        self._index_stride, self._history = state["index_stride"], state["history"]
        vars(self).pop("properties", None)

    def load_initial_state(self, state: State) -> None:
        """Take over another run's normalizer moments, and its layout if that fits this environment."""
        self._attributes = self._initial_attributes = deserialize(state["attributes"]) or []
        layout = EnvDescription.from_state(state).env_layout if state["layout"] else state["read_layout"]
        with suppress(UsageError), register_factory(self._settings.id, self._function):
            self.properties = inspect_env(self._settings, self._seed, layout)

    def _get_attributes(self) -> list[Assignment]:
        if self._training:
            return self._training.pool_statistics()
        if self._attributes is None and self.properties.normalizes_observations:
            raise UsageError(
                f"A wrapper of {self._settings.id} keeps statistics, which hpo 0.2.1 did not save with this"
                " checkpoint, so the policy would not see what it was trained on. Train a little more to get"
                " them back, with `hpo resume RUN` (add steps=N if it is finished), and use the latest"
                " checkpoint."
            )
        return self._attributes or []

    def _create_factory(self) -> InstanceFactory:
        settings = self._settings
        spec = None if ":" in settings.id or self._function else find_spec(settings.id)
        layout, attributes = self.properties.layout, self._initial_attributes
        return InstanceFactory(
            settings, self._seed, layout, self._function, spec, attributes, self._index_stride
        )

    def _open_instances(
        self, n_envs: int, seed: np.random.SeedSequence, cores: int, render: bool = False
    ) -> TrainedInstances:
        factory = self._create_factory()
        open_envs = partial(factory.open_envs, n_envs, seed, cores, self.properties.forkable, render)
        envs = ReplayableEnvs(open_envs, self._log_path, self._announce_replay)
        return TrainedInstances(envs, factory, seed, cores)

    def _restore_instance(self, render: bool) -> Any:
        """Return a `GymVectorEnv` of the first sub-environment, in the state that the checkpoint recorded."""
        if not (history := self._history):
            return self._create_factory().open_shard(1, np.random.SeedSequence(self._seed), render=render)
        if TrainedInstances.is_training(self._settings):
            raise UsageError(
                f"Restoring {self._settings.id} here could change the run that this process is training."
                " Do it after `train` has returned, or in another process."
            )
        seed = np.random.SeedSequence(self._seed, spawn_key=history["spawn_key"])
        instances = self._open_instances(history["n_envs"], seed, history["cores"], render)
        with ExitStack() as on_failure:
            on_failure.callback(instances.envs.close)
            instances.envs.load_state_dict(history["state"])
            if instances.envs.restarted.any():
                message = (
                    f"{self._settings.id} did not repeat its steps in training, so its state is unknown."
                )
                if not self.allows_restart:
                    raise UsageError(
                        f"{message} {MISMATCH_HINT} To use a new instance instead, add --accept-changes (in"
                        " Python, accept_changes=True)."
                    )
                self.announce(f"{message} This uses a new instance.")
            on_failure.pop_all()
        return instances.envs.envs.detach_first()

    def _announce_replay(self, history: State) -> None:
        step_count = (history["row_count"] - history["first_row"]) * history["n_envs"]
        if step_count and (names := " and ".join(self.properties.unknown_classes)):
            self.announce(
                f"Replaying {step_count:,} steps to restore the environment, which takes about"
                f" {max(history['seconds'], 1):,.0f} s. With state_dict() and load_state_dict(state)"
                f" in {names}, that is instant."
            )
