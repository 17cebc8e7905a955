"""Kernels that sample each sub-environment's action from its own random stream."""

import math

import numpy as np

from hpo_cli.jit.decorators import kernel
from hpo_cli.jit.random_streams import sample_uniform, sample_weighted_index


@kernel
def sample_categorical(probabilities: np.ndarray, rng_states: np.ndarray, actions: np.ndarray) -> None:
    """Fill `actions[env]` from `probabilities[env, action]`."""
    for env in range(len(actions)):
        actions[env] = sample_weighted_index(rng_states, env, probabilities[env])


@kernel
def add_gaussian_noise(means: np.ndarray, log_stds: np.ndarray, rng_states: np.ndarray) -> None:
    """Add Gaussian noise to `means[env, dimension]`, by the Box-Muller transform."""
    for env in range(len(means)):
        for dimension in range(len(log_stds)):
            radius = math.sqrt(-2 * math.log(1 - sample_uniform(rng_states, env)))
            noise = radius * math.cos(2 * math.pi * sample_uniform(rng_states, env))
            means[env, dimension] += math.exp(log_stds[dimension]) * noise
