"""The agents' factories. Each `AgentFactory` subclass in this package builds the agent of its `schema`.

These modules import torch only inside the methods that build, so that validating a command stays fast.
"""

from functools import cache
from typing import Any

from hpo_cli.envs.tasks import Task
from hpo_cli.errors import UsageError
from hpo_cli.factory.agents.base import AgentFactory
from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.discovery import find_subclasses


def create_agent_factory(settings: RunSettings, task: Task) -> AgentFactory[Any]:
    """Return the factory of the schema of `settings.agent`, or else that of its nearest base class."""
    factories = _find_factories()
    for schema in type(settings.agent).__mro__:
        if schema in factories:
            return factories[schema](settings, task)
    raise UsageError(
        f"agent={settings.agent.name} has no factory. Add a module to hpo_cli/factory/agents/ with an "
        f"AgentFactory subclass whose schema is {type(settings.agent).__name__}."
    )


@cache
def _find_factories() -> dict[type[AgentSettings], type[AgentFactory[Any]]]:
    subclasses = find_subclasses(__name__, AgentFactory)
    return {factory.schema: factory for factory in subclasses if "schema" in vars(factory)}
