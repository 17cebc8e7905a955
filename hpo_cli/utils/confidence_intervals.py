"""The Student-t confidence interval of a mean, over episodes or over seeds."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # scipy.stats is slow to import

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A point estimate from `n` samples, with interval bounds that are NaN if `n` is too small."""

    value: float
    low: float
    high: float
    n: int


def compute_half_width(samples: np.ndarray) -> np.ndarray:
    """Return the half-width `[...]` of the interval of the mean of `samples`, `[sample, ...]`."""
    n = len(samples)
    if n < 2:
        return np.full(samples.shape[1:], np.nan)
    return stdtrit(n - 1, (1 + CONFIDENCE) / 2) * samples.std(axis=0, ddof=1) / np.sqrt(n)


def compute_mean_interval(sample: np.ndarray) -> Estimate:
    """Return the mean of the 1-D array `sample`, with its confidence interval."""
    mean, radius = float(sample.mean()), float(compute_half_width(sample))
    return Estimate(mean, mean - radius, mean + radius, len(sample))
