"""The schema of a run's `config.yaml`. `conf/config.yaml` documents each key."""

from typing import TYPE_CHECKING, Annotated, Literal, Self, Union

from pydantic import Field, model_validator

from hpo_cli.settings.agents import AGENTS
from hpo_cli.settings.agents.base import AgentSettings
from hpo_cli.settings.base import Count, Positive, Scope, Settings, Text
from hpo_cli.settings.envs import EnvSettings
from hpo_cli.settings.network import NetworkSettings
from hpo_cli.settings.objective import (
    VARIANTS,
    ClassifierSettings,
    LossSettings,
    MarginSettings,
    Variant,
    WeightSettings,
)

if TYPE_CHECKING:
    AnyAgent = AgentSettings
else:
    AnyAgent = Union[*AGENTS.values()]
Preset = Literal["paper", "tuned"]
HINGE_AGENTS = tuple(name for name, schema in AGENTS.items() if schema.has_objective)
OBJECTIVE_PARTS = ("classifier", "margin", "weight", "loss")


class EvalSettings(Settings):
    every: Count | None  # in the budget's unit; None is automatic
    episodes: Annotated[int, Field(ge=0, le=10**6)]  # 0 disables evaluation
    greedy: bool


class LogSettings(Settings):
    every: Count | None  # in the budget's unit; None is automatic


class CheckpointSettings(Settings):
    seconds: Positive
    on_mismatch: Literal["stop", "restart"] = "stop"


class RunSettings(Settings):
    env: Annotated[EnvSettings, Field(discriminator="name"), Scope.ENV]
    agent: Annotated[AnyAgent, Field(discriminator="name")]
    network: Annotated[NetworkSettings, Field(discriminator="name")] | None
    # The parts of the objective, which are None for an agent without one.
    classifier: Annotated[ClassifierSettings, Field(discriminator="name")] | None
    margin: Annotated[MarginSettings, Field(discriminator="name")] | None
    weight: Annotated[WeightSettings, Field(discriminator="name")] | None
    loss: Annotated[LossSettings, Field(discriminator="name")] | None
    variant: Variant | None  # the paper's name for this margin and weight, if it has one
    objective: Text | None = None  # the file of `conf/objective/` whose values these parts have
    preset: Preset
    backend: Literal["auto", "compiled", "plain"]
    device: Annotated[Literal["auto", "cpu", "cuda"], Scope.EXECUTION]
    cores: Annotated[Annotated[int, Field(ge=1, le=256)] | None, Scope.EXECUTION]
    steps: Annotated[Count | None, Scope.BUDGET]
    episodes: Annotated[Count | None, Scope.BUDGET]
    stop_at: Annotated[float | None, Scope.BUDGET] = None
    seed: Annotated[int, Field(ge=0, lt=2**63), Scope.SEED]
    name: Annotated[Annotated[Text, Field(max_length=200)] | None, Scope.LABEL]
    init_from: Text | None
    workers: Annotated[Annotated[int, Field(ge=1, le=4096)] | None, Scope.EXECUTION]
    eval: Annotated[EvalSettings, Scope.MONITORING]
    log: Annotated[LogSettings, Scope.MONITORING]
    checkpoint: Annotated[CheckpointSettings, Scope.EXECUTION]

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if (self.steps is None) == (self.episodes is None):
            raise ValueError("A run has exactly one budget: set either steps or episodes.")
        return self

    @model_validator(mode="after")
    def _check_objective_parts(self) -> Self:
        has_objective = self.agent.has_objective
        for key in OBJECTIVE_PARTS:
            if (getattr(self, key) is not None) != has_objective:
                raise ValueError(f"agent={self.agent.name} {'needs a' if has_objective else 'has no'} {key}.")
        if self.variant and self.margin and self.weight:
            margin, weight = VARIANTS[self.variant]
            if (margin, weight) != (self.margin.name, self.weight.name):
                raise ValueError(
                    f"variant={self.variant} means margin={margin} weight={weight}, which contradicts "
                    f"margin={self.margin.name} weight={self.weight.name}. Set the variant or its parts."
                )
        return self

    def list_user_functions(self) -> list[str]:
        """Return the custom network and objective parts, each as `module.function`."""
        groups = (getattr(self, group) for group in ("network", *OBJECTIVE_PARTS))
        return [fn for group in groups if (fn := getattr(group, "fn", None))]

    def list_user_modules(self) -> list[str]:
        """Return the user's modules that building this run imports."""
        modules = [
            *self.env.list_user_modules(),
            *(fn.rpartition(".")[0] for fn in self.list_user_functions()),
        ]
        return list(dict.fromkeys(modules))
