"""SplitMix64 random number generators for compiled code.

`rng_states` is `uint64[stream]`, with one independent generator state per stream.
"""

import numpy as np

from hpo_cli.jit.decorators import inline, kernel


def create_rng_states(seed: np.random.SeedSequence, count: int) -> np.ndarray:
    """Return `uint64[count]` initial states derived from `seed`."""
    return seed.generate_state(count, np.uint64)


@kernel
def sample_uniform(rng_states: np.ndarray, index: int) -> float:
    """Advance `rng_states[index]` and return a uniform sample in [0, 1)."""
    rng_states[index] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng_states[index]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inline
def sample_integer(rng_states: np.ndarray, index: int, limit: int) -> int:
    """Return a uniform sample from `range(limit)`."""
    return int(sample_uniform(rng_states, index) * limit)


@inline
def sample_weighted_index(rng_states: np.ndarray, index: int, probabilities: np.ndarray) -> int:
    """Sample an index of `probabilities`, which sum to 1. An index with probability 0 is never returned."""
    remainder = sample_uniform(rng_states, index)
    chosen = 0
    for option in range(len(probabilities)):
        if probabilities[option] > 0:
            chosen = option
            remainder -= probabilities[option]
            if remainder < 0:
                break
    return chosen
