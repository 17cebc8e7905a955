"""The agents' schemas. Each `AgentSettings` subclass in this package with a literal `name` is an agent."""

from typing import get_args

from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.utils.discovery import find_subclasses

AGENTS: dict[str, type[AgentSettings]] = dict(
    sorted(
        {
            name: schema
            for schema in find_subclasses(__name__, AgentSettings)
            for name in get_args(schema.model_fields["name"].annotation)
        }.items()
    )
)
