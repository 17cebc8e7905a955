"""Checks that detect a diverged policy before it is evaluated or saved."""

import numpy as np
import torch

from hpo_cli.errors import DivergedError
from hpo_cli.protocols import Agent

_HINT = "Try a lower agent.learning_rate."


def check_weights(agent: Agent) -> None:
    """Raise a `DivergedError` if any of the actor's weights is not finite."""
    for layer, weights in agent.actor.state_dict().items():
        if not torch.as_tensor(weights).isfinite().all():
            raise DivergedError(f"The weights of {layer} are no longer finite. {_HINT}")


def check_outputs(agent: Agent) -> None:
    """Raise a `DivergedError` if the policy overflows on the current observations despite finite weights."""
    actor, envs = agent.actor, agent.envs
    if envs.spaces.action_kind == "continuous":
        outputs = actor.act(envs.observe(), None, None)
    else:
        outputs = actor.probabilities(envs.observe(), envs.get_action_masks())
    if not np.isfinite(outputs).all():
        raise DivergedError(f"The policy's outputs are no longer finite. {_HINT}")
