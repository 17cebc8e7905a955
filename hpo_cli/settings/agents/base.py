"""The `agent.*` keys that several agents share."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from hpo_cli.settings.base import Count, Settings, UnitInterval

LayerWidths = Annotated[
    tuple[Count, ...],
    Field(max_length=64),
    BeforeValidator(lambda widths: [widths] if isinstance(widths, int | float) else widths),
]


class AgentSettings(Settings):
    """The base of every agent's schema. A concrete schema narrows `name` to a `Literal`."""

    name: str
    n_envs: Count
    gamma: UnitInterval

    has_objective: ClassVar[bool] = False  # whether it takes a classifier, a margin, a weight and a loss
    has_network: ClassVar[bool] = True
    logs_every_iteration: ClassVar[bool] = False

    @property
    def step_unit(self) -> str:
        """The unit of the `steps` budget."""
        return "environment steps"


class NeuralSettings(AgentSettings):
    """The keys of an agent that trains a neural network."""

    batch_size: Count
    filters: Count | None  # None if no built-in convolution is used
    hidden: LayerWidths
    normalize_observations: bool = False
    normalize_rewards: bool = False
