"""Rainbow's schema. `conf/agent/rainbow.yaml` documents each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpo_cli.settings.agents.base import NeuralSettings
from hpo_cli.settings.base import Count, Positive, UnitInterval

_TARGET_STEPS_PER_ITERATION = 100  # enough to make the trainer's overhead per iteration negligible


class RainbowSettings(NeuralSettings):
    name: Literal["rainbow"]
    double: bool
    dueling: bool
    noisy: bool
    multi_step: bool
    distributional: bool
    prioritized: bool
    update_every: Count
    replay_size: Count
    warmup_steps: Annotated[int, Field(ge=0, le=10**12)]
    target_every: Count
    learning_rate: Positive
    optimizer_eps: Positive
    # None if observations are not images.
    padding: bool | None = Field(default_factory=lambda agent: False if agent.get("filters") else None)
    epsilon: UnitInterval
    epsilon_decay_steps: Count
    noise_scale: Positive
    horizon: Count
    atoms: Annotated[int, Field(ge=2, le=10**4)]
    v_min: Annotated[float, Field(ge=-1e30)]
    v_max: Annotated[float, Field(le=1e30)]
    priority_exponent: UnitInterval
    importance_exponent: UnitInterval

    @property
    def return_steps(self) -> int:
        """The number of rewards that a target sums before it bootstraps."""
        return self.horizon if self.multi_step else 1

    @property
    def outputs_per_action(self) -> int:
        return self.atoms if self.distributional else 1

    @property
    def updates_per_iteration(self) -> int:
        """The number of updates per iteration. Each follows `update_every` steps of every sub-environment."""
        return max(1, _TARGET_STEPS_PER_ITERATION // (self.n_envs * self.update_every))

    @property
    def iteration_shape(self) -> tuple[int, int]:
        """The `[env, step]` shape of one iteration's transitions."""
        return self.n_envs, self.updates_per_iteration * self.update_every

    @model_validator(mode="after")
    def _check_support_and_capacity(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"agent.v_min={self.v_min:g} must be below agent.v_max={self.v_max:g}")
        min_size = self.n_envs * self.return_steps
        if self.replay_size < min_size:
            raise ValueError(
                f"agent.replay_size={self.replay_size} cannot hold one {self.return_steps}-step return "
                f"of each of {self.n_envs} environments; make it at least {min_size}"
            )
        return self
