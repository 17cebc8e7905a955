"""The two sources of exploration: noise on the weights, and random actions."""

import numpy as np
import torch

from hpo_cli.jit.decorators import kernel
from hpo_cli.jit.random_streams import sample_integer, sample_uniform
from hpo_cli.settings.agents.rainbow import RainbowSettings


def sample_noise(generator: torch.Generator, *shape: int) -> np.ndarray:
    """Sample noise factors `sign(x) * sqrt(abs(x))` with standard normal `x` (Fortunato et al. 2018)."""
    normal = torch.randn(shape, generator=generator)
    return normal.abs().sqrt_().copysign_(normal).numpy()


def compute_epsilon(settings: RainbowSettings, steps: int) -> float:
    """Return the probability of a random action after `steps`. Without noisy layers it decays from 1."""
    if settings.noisy:
        return settings.epsilon
    remaining_fraction = 1 - (steps - settings.warmup_steps) / settings.epsilon_decay_steps
    return settings.epsilon + (1 - settings.epsilon) * min(max(remaining_fraction, 0), 1)


@kernel
def sample_epsilon_greedy(
    greedy_action: int, n_actions: int, epsilon: float, rng_states: np.ndarray, env: int
) -> int:
    """Return a uniformly random action with probability `epsilon`, and otherwise `greedy_action`."""
    return (
        sample_integer(rng_states, env, n_actions)
        if sample_uniform(rng_states, env) < epsilon
        else greedy_action
    )
