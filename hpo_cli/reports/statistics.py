"""Statistics over seeds, for reports, the paper's claims and the study. A sample is one score per seed.

Every comparison of two methods is a permutation test, so its error rate holds for any score distribution.
Each task is a stratum: a permutation reassigns runs to the two methods only within their task.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, count
from math import ceil, comb, log2, prod

import numpy as np
from scipy import stats

from hpo_cli.utils.confidence_intervals import CONFIDENCE, Estimate

ERROR_RATE = round(1 - CONFIDENCE, 10)
MIN_SEEDS = 3  # for a bootstrap interval or an established lead
BOOTSTRAP_RESAMPLES = 2000
# A test enumerates all permutations if their count fits its budget, and otherwise samples that many.
MIN_PERMUTATIONS, MAX_PERMUTATIONS = 2**14, 2**18
_TAIL_PERMUTATIONS = 200  # expected in the rejection region, which bounds the Monte Carlo error
_TIE_TOLERANCE = 1e-9
_BISECTION_STEPS = 30

Samples = Sequence[np.ndarray]  # one `[seed]` array per task
SeedCounts = tuple[tuple[int, int], ...]  # per task: of the first and of the second method


def compute_significance_level(pair_count: int) -> float:
    """Return the one-sided level that holds `ERROR_RATE` over both directions of `pair_count` pairs."""
    return ERROR_RATE / (2 * max(pair_count, 1))


def compute_p_value(first: Samples, second: Samples, level: float = ERROR_RATE) -> np.ndarray:
    """Return the one-sided permutation p-value for "`first` has the greater mean".

    The statistic is the studentized difference of means, summed over tasks. The level is exact for
    identical methods. Studentizing makes it asymptotically valid for equal means with unequal variances too.

    Args:
        first: One `[..., seed]` array per task. Leading axes are independent tests.
        second: The same for the other method, whose seed counts may differ.
        level: The level that the result will be compared with. It sets the permutation budget.

    Returns:
        `[...]` p-values.
    """
    pooled = [np.concatenate(pair, axis=-1, dtype=float) for pair in zip(first, second, strict=True)]
    # The scale of a task depends only on its pooled scores, so that it is the same in every permutation.
    scales = [scores.max(-1, initial=0) - scores.min(-1, initial=0) for scores in pooled]
    centered = [
        (scores - np.median(scores, axis=-1, keepdims=True)) / np.where(scale, scale, 1)[..., None]
        for scores, scale in zip(pooled, scales, strict=True)
    ]
    magnitude = np.abs(np.concatenate(centered, axis=-1)).max(-1, keepdims=True)
    permutations = _build_permutations(_get_seed_counts(first, second), _get_permutation_budget(level))
    difference = variance = np.zeros(1)
    for scores, (masks, indices) in zip(centered, permutations, strict=True):
        scores = scores / np.where(magnitude, magnitude, 1)
        first_mean, first_variance = _compute_mean_and_variance(scores, masks)
        second_mean, second_variance = _compute_mean_and_variance(scores, ~masks)
        difference = difference + (first_mean - second_mean)[..., indices]
        variance = variance + (first_variance + second_variance)[..., indices]
    # Monotonic in difference / sqrt(variance), but bounded, so that ties survive rounding at zero variance.
    statistic = difference / np.sqrt(variance + difference**2 + _TIE_TOLERANCE)
    return (statistic >= statistic[..., :1] - _TIE_TOLERANCE).mean(axis=-1)


def can_reach_level(first: Samples, second: Samples, level: float) -> bool:
    """Return True if some scores with these seed counts would give a p-value of at most `level`."""
    return _has_enough_permutations(_get_seed_counts(first, second), level)


def is_greater(first: Samples, second: Samples, level: float) -> bool:
    """Return True if the permutation test shows, at the one-sided `level`, that `first` is greater."""
    return can_reach_level(first, second, level) and bool(compute_p_value(first, second, level) <= level)


def compute_required_seeds(task_count: int, level: float) -> int | None:
    """Return the minimum seeds per method and task that can reach `level`, or None if no count can."""
    if level * MAX_PERMUTATIONS < 1:
        return None
    return next(n for n in count(MIN_SEEDS) if _has_enough_permutations(((n, n),) * task_count, level))


def compute_difference_interval(first: np.ndarray, second: np.ndarray, level: float) -> Estimate:
    """Return the difference of means, with the interval of shifts that a permutation test does not reject.

    Args:
        first: `[task, seed]` scores, on one scale for all tasks.
        second: The other method's, with the same shape.
        level: The one-sided level at each end. An end is infinite if the seeds cannot reach it.
    """
    low, high = _find_lower_bound(first, second, level), -_find_lower_bound(second, first, level)
    return Estimate(float(first.mean() - second.mean()), low, high, first.size)


def is_majority(outcomes: np.ndarray, level: float) -> bool:
    """Return True if a sign test at `level` shows that the `[seed]` booleans are True with p > 1/2."""
    return bool(stats.binom.sf(outcomes.sum() - 1, len(outcomes), 0.5) <= level)


def compute_interquartile_mean(samples: Samples) -> Estimate:
    """Return the interquartile mean (IQM) of scores over tasks and seeds, as in rliable.

    Every task contributes as many seeds as the one with the fewest, so that all tasks have equal weight. The
    interval is a stratified bootstrap, and is NaN with fewer than `MIN_SEEDS`.
    """
    seed_count = min(map(len, samples))
    table = np.array([sample[:seed_count] for sample in samples])
    value = float(stats.trim_mean(table, 0.25, axis=None))
    if seed_count < MIN_SEEDS:
        return Estimate(value, np.nan, np.nan, table.size)
    indices = np.random.default_rng(0).integers(seed_count, size=(BOOTSTRAP_RESAMPLES, *table.shape))
    resampled = np.take_along_axis(table[None], indices, axis=2).reshape(BOOTSTRAP_RESAMPLES, -1)
    values = stats.trim_mean(resampled, 0.25, axis=1)
    # The expanded percentile interval. Plain percentiles are too narrow for few seeds, so the tail
    # probability is Phi(-sqrt(n / (n - 1)) * t) instead of 2.5%, where t is Student's 97.5% quantile.
    inflation = np.sqrt(seed_count / (seed_count - 1))
    tail = stats.norm.cdf(-inflation * stats.t.ppf((1 + CONFIDENCE) / 2, table.size - len(samples)))
    low, high = np.quantile(values, [tail, 1 - tail]).tolist()
    return Estimate(value, low, high, table.size)


def compute_win_fraction(first: Samples, second: Samples) -> float:
    """Return the fraction of pairs of runs that `first` wins, averaged over tasks. A tie counts half.

    It is NaN for so few seeds that one of two identical methods would win every pair over 5% of the time.
    """
    has_enough_seeds = min(map(len, [*first, *second])) >= MIN_SEEDS
    if not has_enough_seeds or not can_reach_level(first, second, compute_significance_level(1)):
        return np.nan
    signs = [np.sign(sample[:, None] - other).mean() for sample, other in zip(first, second, strict=True)]
    return float(np.mean(signs) + 1) / 2


def _find_lower_bound(first: np.ndarray, second: np.ndarray, level: float) -> float:
    """Return the greatest shift at which `first - shift` is greater than `second` at the one-sided `level`.

    The first task's permutations are combined with those of the others by binary search, not enumerated.
    This keeps three tasks of five seeds, with 16 million permutations, exact.
    """
    head_sums, head_counts = _compute_swaps(first[:1], second[:1])
    tail_sums, tail_counts = _compute_swaps(first[1:], second[1:])
    sorted_sums = {
        swap_count: np.sort(tail_sums[tail_counts == swap_count]) for swap_count in np.unique(tail_counts)
    }
    max_count = level * len(head_sums) * len(tail_sums)
    if max_count < 1:
        return -np.inf
    low, high = float(first.min() - second.max()), float(first.max() - second.min())
    tolerance = _TIE_TOLERANCE * (high - low)
    for _ in range(_BISECTION_STEPS):
        shift = (low + high) / 2
        # A permutation is at least as extreme as the observed one if its swaps' mean difference is <= shift.
        extreme_count = sum(
            np.searchsorted(sums, shift * (head_counts + swap_count) - head_sums + tolerance, "right").sum()
            for swap_count, sums in sorted_sums.items()
        )
        low, high = (shift, high) if extreme_count <= max_count else (low, shift)
    return low


def _compute_swaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per permutation of `[task, seed]` scores, the swapped runs' summed difference and count."""
    sums, counts = np.zeros(1), np.zeros(1, dtype=int)
    if not len(first):
        return sums, counts
    permutations = _build_permutations(_get_seed_counts(first, second), MAX_PERMUTATIONS)
    for sample, other, (masks, indices) in zip(first, second, permutations, strict=True):
        sums = sums + (sample.sum() - masks @ np.concatenate([sample, other]))[indices]
        counts = counts + masks[:, len(sample) :].sum(axis=1)[indices]
    return sums, counts


def _get_seed_counts(first: Samples | np.ndarray, second: Samples | np.ndarray) -> SeedCounts:
    return tuple((sample.shape[-1], other.shape[-1]) for sample, other in zip(first, second, strict=True))


def _count_permutations(seed_counts: SeedCounts) -> int:
    return prod(comb(first + second, first) for first, second in seed_counts)


def _has_enough_permutations(seed_counts: SeedCounts, level: float) -> bool:
    return 1 / min(_count_permutations(seed_counts), MAX_PERMUTATIONS) <= level


def _get_permutation_budget(level: float) -> int:
    return min(max(2 ** ceil(log2(_TAIL_PERMUTATIONS / level)), MIN_PERMUTATIONS), MAX_PERMUTATIONS)


@lru_cache(maxsize=4)
def _build_permutations(seed_counts: SeedCounts, budget: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, per task, `[assignment, run]` masks of the first method and `[permutation]` indices into them.

    Permutation 0 is the observed assignment. Sampling has a fixed seed, so that a report is reproducible.
    """
    rng = np.random.default_rng(0)
    masks = [_build_masks(first, second, budget, rng) for first, second in seed_counts]
    if _count_permutations(seed_counts) <= budget:
        indices = np.indices([len(mask) for mask in masks]).reshape(len(masks), -1)
    else:
        indices = np.array(
            [
                np.arange(budget) if len(mask) == budget else rng.integers(len(mask), size=budget)
                for mask in masks
            ]
        )
        indices[:, 0] = 0
    return list(zip(masks, indices, strict=True))


def _build_masks(first_count: int, second_count: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Return all `[assignment, run]` masks, or a sample of `budget`. Row 0 is the observed assignment."""
    run_count = first_count + second_count
    if comb(run_count, first_count) > budget:
        masks = np.tile(np.arange(run_count) < first_count, (budget, 1))
        masks[1:] = rng.permuted(masks[1:], axis=1)
        return masks
    selected = np.array(list(combinations(range(run_count), first_count)))
    masks = np.zeros((len(selected), run_count), dtype=bool)
    np.put_along_axis(masks, selected, True, axis=1)
    return masks


def _compute_mean_and_variance(scores: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[..., assignment]` mean of the masked `[..., run]` scores, and that mean's variance."""
    seed_count = int(masks[0].sum())
    weights = masks.T / seed_count
    mean = scores @ weights
    return mean, (scores**2 @ weights - mean**2).clip(min=0) / max(seed_count - 1, 1)
