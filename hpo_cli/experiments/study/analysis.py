"""Score normalization and effect estimates for the study."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpo_cli.experiments.study import design
from hpo_cli.reports.statistics import compute_difference_interval, compute_significance_level

ReturnsByMethod = dict[str, np.ndarray]  # `[task, seed]` final returns


class Difference(NamedTuple):
    """A difference of mean normalized scores, and its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if max(-self.low, self.high) < design.NEGLIGIBLE_DIFFERENCE:
            return "negligible"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unsettled"


def normalize_returns[Key](returns: Mapping[Key, np.ndarray], suite: design.Suite) -> dict[Key, np.ndarray]:
    """Scale `[task, seed]` returns so that, on each task, a random policy is 0 and the mean run is 1."""
    if not returns:
        return {}
    random_returns = np.array(list(suite.random_returns.values()))[:, None]
    scale = np.abs(np.mean(list(returns.values()), axis=(0, 2))[:, None] - random_returns)
    return {key: (table - random_returns) / np.where(scale > 0, scale, 1) for key, table in returns.items()}


def estimate_difference(first: np.ndarray, second: np.ndarray, comparison_count: int) -> Difference:
    """Return the difference of the means of two `[task, seed]` score tables, with its permutation interval.

    Bonferroni's correction makes `comparison_count` such intervals hold simultaneously.
    """
    value, low, high, _ = compute_difference_interval(
        first, second, compute_significance_level(comparison_count)
    )
    return Difference(value, low, high)


def compare_with_baselines(
    returns: Mapping[str, ReturnsByMethod], baselines: Mapping[str, str]
) -> dict[str, dict[str, Difference]]:
    """Return, by suite and method, each method's score minus that of `baselines[method]`, if both exist."""
    comparison_count, differences = len(baselines) * len(design.SUITES), {}
    for suite in design.SUITES:
        scores = normalize_returns(returns[suite.name], suite)
        differences[suite.name] = {
            method: estimate_difference(scores[method], scores[baseline], comparison_count)
            for method, baseline in baselines.items()
            if method in scores and baseline in scores
        }
    return differences
