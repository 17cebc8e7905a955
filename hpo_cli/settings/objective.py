"""Settings that select a member of the HPO family: a classifier, a margin, a weight and a loss."""

from typing import Annotated, Literal

from pydantic import Field

from hpo_cli.errors import UsageError
from hpo_cli.settings.base import FunctionPath, NonNegative, OpenUnitInterval, Positive, Settings

Variant = Literal["wae", "ae", "wce", "ce"]

# The margin and the weight that each variant selects.
VARIANTS: dict[Variant, tuple[str, str]] = {
    "wae": ("adaptive", "advantage"),
    "ae": ("adaptive", "unit"),
    "wce": ("constant", "advantage"),
    "ce": ("constant", "unit"),
}
LOSSES_WITHOUT_MARGIN = ("logistic", "sigmoid", "truncated")  # these have a gradient at a margin of 0


class CustomSettings(Settings):
    name: Literal["custom"]
    fn: FunctionPath


class BuiltInClassifierSettings(Settings):
    name: Literal["ratio", "log", "root", "sub", "square"]


class _BaseMarginSettings(Settings):
    name: str
    schedule: Literal["constant", "linear"] = "constant"


class AdaptiveMarginSettings(_BaseMarginSettings):
    name: Literal["adaptive"]
    alpha: OpenUnitInterval


class ConstantMarginSettings(_BaseMarginSettings):
    name: Literal["constant"]
    epsilon: NonNegative
    epsilon_positive: NonNegative | None = None


class KlMarginSettings(_BaseMarginSettings):
    name: Literal["kl"]
    delta: Annotated[float, Field(ge=1e-8, le=1)]


class CustomMarginSettings(_BaseMarginSettings):
    name: Literal["custom"]
    fn: FunctionPath


class BuiltInWeightSettings(Settings):
    name: Literal["advantage", "unit"]


class HingeSettings(Settings):
    name: Literal["hinge"]


class ParameterlessLossSettings(Settings):
    name: Literal["squared_hinge", "quadratic", "truncated"]


class LogisticSettings(Settings):
    name: Literal["logistic"]
    temperature: Positive


class LeakyHingeSettings(Settings):
    name: Literal["leaky_hinge"]
    slope: Annotated[float, Field(le=1)]


class CappedHingeSettings(Settings):
    name: Literal["capped_hinge"]
    cap: Positive


class SigmoidSettings(Settings):
    name: Literal["sigmoid"]
    tau: Positive
    tau_positive: Positive | None


ClassifierSettings = BuiltInClassifierSettings | CustomSettings
MarginSettings = AdaptiveMarginSettings | ConstantMarginSettings | KlMarginSettings | CustomMarginSettings
WeightSettings = BuiltInWeightSettings | CustomSettings
LossSettings = (
    HingeSettings
    | ParameterlessLossSettings
    | LogisticSettings
    | LeakyHingeSettings
    | CappedHingeSettings
    | SigmoidSettings
    | CustomSettings
)


def get_discrete_only_reason(classifier: ClassifierSettings, margin: MarginSettings) -> str | None:
    """Return why these parts do not support continuous actions, or None if they do."""
    if margin.name == "adaptive":
        return "margin=adaptive needs the label of every action"
    if margin.name == "kl":
        return "margin=kl needs the probability of the action taken, not its density"
    if classifier.name == "sub":
        return "classifier=sub subtracts probabilities, and would subtract densities"
    return None


def check_nonzero_gradient(margin: MarginSettings, loss: LossSettings) -> None:
    """Reject a margin of 0 with a loss that then has no gradient at a score of 0, where updates start."""
    is_zero = margin.name == "constant" and not (margin.epsilon or margin.epsilon_positive)
    if is_zero and loss.name not in (*LOSSES_WITHOUT_MARGIN, "custom"):
        raise UsageError(
            f"With margin.epsilon=0, every sample starts at its margin, so loss={loss.name} has no "
            "gradient. Set margin.epsilon above 0."
        )
