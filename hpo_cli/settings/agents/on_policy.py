"""The schemas of HPO, PPO and A2C. The files in `conf/agent/` document each key."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hpo_cli.settings.agents.base import LayerWidths, NeuralSettings
from hpo_cli.settings.base import Count, NonNegative, OpenUnitInterval, Positive, UnitInterval

Schedule = Literal["linear", "constant"]


class OnPolicySettings(NeuralSettings):
    """The keys of an actor-critic that trains on its latest rollout."""

    n_steps: Count
    learning_rate: Positive
    lr_schedule: Schedule
    vf_coef: NonNegative
    ent_coef: NonNegative
    ent_coef_final: NonNegative | None
    gae_lambda: UnitInterval
    max_grad_norm: Positive
    optimizer: Literal["adam", "rmsprop"]
    optimizer_eps: Positive
    hidden: Annotated[LayerWidths, Field(min_length=1)]
    layer_norm: bool
    barrier_coef: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    noise_steps: Annotated[float, Field(ge=1, le=10_000)] = 1.0
    sharpening: Annotated[float, Field(ge=1, le=100)] = 1.0

    @property
    def epochs(self) -> int:
        """`n_epochs`, or 1 for an agent without that key."""
        return getattr(self, "n_epochs", 1)

    @property
    def traces_q(self) -> bool:
        """Whether the lambda-return's later TD errors use Q(s, a) instead of V(s)."""
        return getattr(self, "trace", "v") == "q"

    @model_validator(mode="wrap")
    @classmethod
    def _resolve_batch_size(cls, values: Any, validate: Any) -> Self:
        """Replace `batch_size=null` with the rollout size, `n_envs * n_steps`."""
        if isinstance(values, dict) and values.get("batch_size", 0) is None:
            validated = validate(values | {"batch_size": 1})
            values = values | {"batch_size": validated.n_envs * validated.n_steps}
        return validate(values)


class HpoSettings(OnPolicySettings):
    name: Literal["hpo"]
    n_epochs: Count
    dueling: bool
    labels: Literal["q", "gae"]
    trace: Literal["v", "q"]
    critic: Literal["q", "auto"] = "q"
    scale_advantages: bool = False
    max_kl: Positive | None = None

    has_objective: ClassVar[bool] = True


class PpoSettings(OnPolicySettings):
    name: Literal["ppo"]
    n_epochs: Count
    clip_range: OpenUnitInterval
    clip_schedule: Schedule
    normalize_advantage: bool
    max_kl: Positive | None = None


class A2cSettings(OnPolicySettings):
    name: Literal["a2c"]
