"""The interface between a run and the code that validates and builds one kind of agent."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

import numpy as np

from hpo_cli.envs.tasks import Task
from hpo_cli.protocols import Actor, Agent, VectorEnv
from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.settings.run import OBJECTIVE_PARTS, RunSettings
from hpo_cli.utils.timing import Stopwatch

if TYPE_CHECKING:
    from hpo_cli.objectives.hinge import Objective


class BuildContext(Protocol):
    """The resources of the run that an agent is built for. `RunContext` implements it."""

    cores: int
    stopwatch: Stopwatch
    notes: list[str]  # messages for the user

    @property
    def device(self) -> str: ...

    def should_use_kernels(self, check_equivalence: Callable[[], bool]) -> bool:
        """Return whether to build the compiled implementation.

        Args:
            check_equivalence: Returns whether the kernels compute what the PyTorch code does. It is called
                only on the compiled backend.
        """


class AgentFactory[Schema: AgentSettings]:
    """Validates, estimates and builds one kind of agent for one task."""

    schema: ClassVar[type[AgentSettings]]

    def __init__(self, run_settings: RunSettings, task: Task) -> None:
        self.run_settings = run_settings
        self.settings = cast(Schema, run_settings.agent)
        self.task = task

    def check_settings(self) -> None:
        """Raise a `UsageError` if the agent cannot run on the task with these settings."""

    def check_user_code(self) -> None:
        """Import and test the user's functions that the settings name. This imports torch if there is any."""
        if any(hasattr(getattr(self.run_settings, part), "fn") for part in OBJECTIVE_PARTS):
            self.create_objective()

    def list_ignored_keys(self) -> Iterator[tuple[str, str]]:
        """Yield `(key, reason)` for each key that the run has but does not read."""
        yield from ()

    def get_unsupported_reason(self) -> str | None:
        """Return why the compiled backend does not support these settings, or None if it does."""
        return f"agent={self.settings.name} has no compiled network"

    def estimate_memory(self, compiled: bool) -> int:
        """Return an approximate upper bound on the agent's memory, in bytes."""
        return 0

    def estimate_multiplications(self, compiled: bool) -> int:
        """Return the approximate number of multiplications in a forward pass on one minibatch."""
        return 0

    def create_actor(self, context: BuildContext) -> Actor:
        """Return an untrained policy, to load saved weights into."""
        raise NotImplementedError

    def create_agent(self, context: BuildContext, envs: VectorEnv, seed: np.random.SeedSequence) -> Agent:
        """Return an untrained agent that acts in `envs` and derives all its randomness from `seed`."""
        raise NotImplementedError

    def create_objective(self) -> Objective:
        """Return the hinge objective of an agent whose schema has `has_objective`."""
        from hpo_cli.objectives.build import build_objective

        return build_objective(*(getattr(self.run_settings, part) for part in OBJECTIVE_PARTS))
