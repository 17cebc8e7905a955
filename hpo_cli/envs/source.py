"""The source of a run's environments, for training and for evaluation."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from hpo_cli.envs.minatar.specs import Rules
from hpo_cli.envs.tasks import Task, create_gym_task, load_task
from hpo_cli.protocols import State, VectorEnv
from hpo_cli.settings.envs import EnvSettings, GymSettings, MinAtarSettings

if TYPE_CHECKING:
    from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
    from hpo_cli.envs.gym.source import GymSource

# Evaluation must end, so it truncates an episode here if the environment has no time limit.
MAX_EVALUATION_STEPS = 100_000


class EnvSource:
    """Creates every environment of one run, and closes those that are still open when it is closed."""

    def __init__(self, env: EnvSettings, seed: int, run_directory: Path | None, compiled_games: bool) -> None:
        self._env, self._run_directory, self._compiled_games = env, run_directory, compiled_games
        self._exit_stack = ExitStack()
        self._last_evaluation: VectorEnv | None = None
        self.gym: GymSource | None = None
        if isinstance(env, GymSettings):
            from hpo_cli.envs.gym import source

            log_directory = run_directory or Path(self._exit_stack.enter_context(TemporaryDirectory()))
            self.gym = source.GymSource(env, seed, log_directory)

    @property
    def task(self) -> Task:
        """After `load_state_dict` it comes from the checkpoint, and no environment is created to find it."""
        if not self.gym:
            return load_task(self._env, self._run_directory)
        description = self.gym.description
        if description and not (description.has_table and self.gym.can_create_env()):
            return Task(description.kinds, description.layout.spaces, notes=description.notes)
        return create_gym_task(self.gym.properties)

    @property
    def can_drift(self) -> bool:
        """Whether the task may change as training proceeds, as under a curriculum."""
        return bool(self.gym and self.gym.uses_one_instance and not self.task.mdp)

    def open_training_envs(self, n_envs: int, seed: np.random.SeedSequence, cores: int = 1) -> VectorEnv:
        if isinstance(self._env, MinAtarSettings):
            envs = _open_minatar_envs(self._env, n_envs, seed, self._compiled_games)
        elif self.gym and not self.task.mdp:
            envs = self.gym.open_training_envs(n_envs, seed, cores)
        else:
            envs = self._open_finite_envs(n_envs, seed, None)
        self._exit_stack.callback(envs.close)
        return envs

    def open_evaluation_envs(
        self, n_envs: int, seed: np.random.SeedSequence, render: bool = False
    ) -> VectorEnv:
        """Open up to `n_envs` environments in the state that training has reached. The caller closes them."""
        self._last_evaluation = next(self.list_evaluation_openers(n_envs, seed, render=render))()
        return self._last_evaluation

    def list_evaluation_openers(
        self,
        n_envs: int,
        seed: np.random.SeedSequence,
        step_limit: int | None = None,
        *,
        render: bool = False,
        is_final: bool = False,
    ) -> Iterator[Callable[[], VectorEnv]]:
        """Yield functions that do what `open_evaluation_envs` does. Each is a fallback for the one before.

        Args:
            n_envs: The largest number of sub-environments to open.
            seed: Of their episodes.
            step_limit: Lowers `MAX_EVALUATION_STEPS`.
            render: Whether the first sub-environment must be able to render.
            is_final: No training follows, so a training instance may be used.
        """
        if isinstance(self._env, MinAtarSettings):
            yield partial(_open_minatar_envs, self._env, n_envs, seed, self._compiled_games)
            return
        gym, mdp = self.gym, self.task.mdp
        step_limit = min(step_limit or MAX_EVALUATION_STEPS, MAX_EVALUATION_STEPS)
        if not gym or gym.properties.time_limit or "atari" in self.task.kinds:
            step_limit = None
        if gym and (not mdp or gym.properties.declares_table or (render and mdp.grid is None)):
            yield from gym.list_evaluation_openers(n_envs, seed, step_limit, render, is_final)
        else:
            yield partial(self._open_finite_envs, n_envs, seed, step_limit)

    def state_dict(self) -> State:
        """Return what a policy needs of its environment besides the settings."""
        return self.gym.state_dict() if self.gym else {}

    def load_state_dict(self, state: State) -> None:
        if self.gym:
            self.gym.load_state_dict(state)

    def load_initial_state(self, state: State) -> None:
        """Take from another run's `state_dict` what its weights depend on, for `init_from`."""
        if self.gym and state:
            self.gym.load_initial_state(state)

    def close(self) -> None:
        with self._exit_stack:
            if self._last_evaluation:
                self._last_evaluation.close()

    def _open_finite_envs(
        self, n_envs: int, seed: np.random.SeedSequence, step_limit: int | None
    ) -> FiniteVectorEnv:
        from hpo_cli.envs.finite.vector_env import FiniteVectorEnv

        task = self.task
        assert task.mdp is not None
        envs = FiniteVectorEnv(
            task.mdp, n_envs, seed, task.own_limit or self._env.max_episode_steps or step_limit
        )
        envs.step_limit = step_limit
        return envs


def _open_minatar_envs(
    env: MinAtarSettings, n_envs: int, seed: np.random.SeedSequence, compiled: bool
) -> VectorEnv:
    if compiled:
        from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
    else:
        from hpo_cli.envs.minatar.reference import make_reference_envs

    rules = Rules(env.actions == "minimal", env.sticky, env.ramping, env.max_episode_steps)
    return (MinAtarVectorEnv if compiled else make_reference_envs)(env.name, n_envs, seed, rules)
