"""The tabular agent's schema. `conf/agent/tabular.yaml` documents each key."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.settings.base import Count, OpenUnitInterval, Positive, UnitInterval


class TabularSettings(AgentSettings):
    name: Literal["tabular"]
    advantages: Literal["exact", "sampled"]
    flip: UnitInterval
    n_steps: Count
    zeta: OpenUnitInterval
    step_size: Positive
    solver_steps: Annotated[int, Field(ge=1, le=100_000)]
    tolerance: OpenUnitInterval

    has_objective: ClassVar[bool] = True
    has_network: ClassVar[bool] = False
    logs_every_iteration: ClassVar[bool] = True  # it may converge in a few iterations, whatever its budget

    @property
    def step_unit(self) -> str:
        return "policy iterations" if self.advantages == "exact" else super().step_unit
