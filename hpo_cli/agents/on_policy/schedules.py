"""The hyperparameters of an on-policy agent that change during a run."""

from math import sqrt
from typing import NamedTuple

from hpo_cli.settings.agents.on_policy import OnPolicySettings


class ScheduledValues(NamedTuple):
    learning_rate: float
    ent_coef: float
    barrier_coef: float
    noise_steps: float
    sharpness: float  # the factor on the logits


def compute_scheduled_values(settings: OnPolicySettings, progress: float) -> ScheduledValues:
    """Return the hyperparameters at `progress`, the fraction of the budget that has been spent."""
    initial, final = settings.ent_coef, settings.ent_coef_final
    return ScheduledValues(
        learning_rate=settings.learning_rate * (1 - progress if settings.lr_schedule == "linear" else 1),
        ent_coef=initial if final is None else initial + (final - initial) * progress,
        # The barrier prevents early entropy collapse. Late in a run it only lowers the return.
        barrier_coef=settings.barrier_coef * (1 - progress) ** 2,
        # It decays to 1, so that training ends with independent samples, as in evaluation.
        noise_steps=1 + (settings.noise_steps - 1) * sqrt(1 - progress),
        # It grows only over the last tenth of the budget, when exploration no longer matters.
        sharpness=float(settings.sharpening ** max(0, 10 * progress - 9)),
    )
