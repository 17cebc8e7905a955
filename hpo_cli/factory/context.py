"""The objects of one run. Heavy libraries are imported lazily, to keep start-up fast."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from hpo_cli.envs.cores import select_core_count
from hpo_cli.envs.source import EnvSource
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.factory.backend import select_backend
from hpo_cli.protocols import Actor, Agent
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.timing import Stopwatch


class RunContext:
    """Builds a run's environments, agent and actors. Exiting its `with` block closes the environments.

    Building may change `backend` and `device`, and then appends the reason to `notes`.

    Args:
        settings: The run's settings.
        run_directory: The directory with the run's copy of its input files, if it has one.
        backend: The backend that a resumed run started with.
        games: The MinAtar implementation that a resumed run started with: "compiled" is the built-in one, and
            "plain" is the `minatar` package.
    """

    def __init__(
        self,
        settings: RunSettings,
        run_directory: Path | None = None,
        backend: str | None = None,
        games: str | None = None,
    ) -> None:
        self.settings = settings
        self.stopwatch = Stopwatch()
        self.notes: list[str] = []
        self.cores = 1
        self.games = games or backend or ("plain" if settings.backend == "plain" else "compiled")
        self.envs = EnvSource(settings.env, settings.seed, run_directory, self.games == "compiled")
        self._select_backend = partial(select_backend, settings, previous_backend=backend)
        if backend:  # The task will come from a checkpoint, without creating an environment.
            self.backend, self.device = backend, "cuda" if settings.device == "cuda" else "cpu"
        else:
            self.backend, self.device, _ = self._select_backend(self.envs.task)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.envs.close()

    def create_actor(self) -> Actor:
        """Return an untrained policy, to load saved weights into."""
        from hpo_cli.agents.devices import configure_torch

        with configure_torch():  # the caller's torch settings, such as its default dtype, must not apply
            return create_agent_factory(self.settings, self.envs.task).create_actor(self)

    def create_agent(self) -> Agent:
        """Open the training environments, and return an untrained agent that acts in them."""
        settings = self.settings
        self._update_backend(detect_gpu=True)
        if self.device == "cuda":
            from hpo_cli.agents.devices import use_cuda

            use_cuda()
        env_seed, agent_seed = np.random.SeedSequence(settings.seed).spawn(2)
        properties = self.envs.gym.properties if self.envs.gym else None
        self.cores = select_core_count(settings.cores, settings.env, self.envs.task, properties)
        envs = self.envs.open_training_envs(settings.agent.n_envs, env_seed, self.cores)
        agent = create_agent_factory(settings, self.envs.task).create_agent(self, envs, agent_seed)
        if (mdp := self.envs.task.mdp) is None:
            return agent
        from hpo_cli.agents.exact_evaluation import ExactEvaluationWrapper

        return ExactEvaluationWrapper(agent, mdp, settings.agent.gamma)

    def should_use_kernels(self, check_equivalence: Callable[[], bool]) -> bool:
        """Return whether the backend is still the compiled one after `check_equivalence()`."""
        if self.backend == "compiled" and not check_equivalence():
            self._update_backend(kernels_match=False)
        return self.backend == "compiled"

    def _update_backend(self, **options: Any) -> None:
        backend, device, note = self._select_backend(self.envs.task, **options)
        if note and (backend, device) != (self.backend, self.device):
            self.backend, self.device = backend, device
            self.notes.append(note)
