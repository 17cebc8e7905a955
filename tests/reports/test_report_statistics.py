import numpy as np
import pytest
from scipy import stats

from hpo_cli.reports.statistics import (
    compute_difference_interval,
    compute_interquartile_mean,
    compute_p_value,
    compute_required_seeds,
    compute_significance_level,
    compute_win_fraction,
)
from hpo_cli.utils.confidence_intervals import compute_half_width, compute_mean_interval


def test_mean_interval_is_students_t():
    # The standard error is 1/sqrt(2), and the table's t for four degrees of freedom is 2.776.
    assert compute_mean_interval(np.arange(1.0, 6.0)) == pytest.approx((3, 1.037, 4.963, 5), abs=1e-3)


@pytest.mark.parametrize("seed_count", [2, 5, 10])
def test_mean_interval_has_95_percent_coverage(seed_count):
    samples = np.random.default_rng(0).normal(7, 2, (seed_count, 20_000))
    assert (abs(samples.mean(axis=0) - 7) < compute_half_width(samples)).mean() == pytest.approx(
        0.95, abs=0.006
    )


@pytest.mark.parametrize("seed_count", [3, 5])
def test_iqm_interval_has_about_95_percent_coverage(seed_count):
    rng = np.random.default_rng(0)
    means, stds = np.array([[0.6], [0.8], [1.0]]), np.array([[0.2], [0.1], [0.15]])
    expected = stats.trim_mean(rng.normal(means, stds, (3, 200_000)).ravel(), 0.25)
    intervals = [
        compute_interquartile_mean(list(rng.normal(means, stds, (3, seed_count)))) for _ in range(400)
    ]
    assert 0.91 < np.mean([interval.low < expected < interval.high for interval in intervals]) < 0.985


def test_iqm_trims_whole_runs():
    scores = np.random.default_rng(0).exponential(size=(3, 5))
    assert compute_interquartile_mean(list(scores)).value == pytest.approx(
        np.sort(scores, axis=None)[3:12].mean()
    )


def test_iqm_weights_games_equally():
    assert compute_interquartile_mean([np.zeros(2), np.ones(30)]).value == pytest.approx(0.5)


def test_bootstrap_is_stratified_by_game():
    assert compute_interquartile_mean([np.zeros(3), np.ones(3)]) == pytest.approx((0.5, 0.5, 0.5, 6))


def test_iqm_interval_requires_three_seeds_per_game():
    assert np.isnan(compute_interquartile_mean([np.arange(2.0), np.arange(5.0)]).low)


def test_win_fraction_equals_mean_mann_whitney_statistic():
    first, second = np.random.default_rng(0).integers(0, 4, (2, 3, 6)).astype(float)
    expected = stats.mannwhitneyu(first, second, axis=1).statistic.mean() / 36
    assert compute_win_fraction(first, second) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("game_count", "seed_count", "is_defined"), [(5, 2, False), (1, 3, False), (2, 3, True), (1, 4, True)]
)
def test_win_fraction_requires_enough_seeds(game_count, seed_count, is_defined):
    assert (
        np.isnan(compute_win_fraction(np.ones((game_count, seed_count)), np.zeros((game_count, seed_count))))
        != is_defined
    )


def test_p_value_equals_scipys_exact_permutation_test():
    first, second = np.array([3.0, 4, 6, 9]), np.array([1.0, 2, 2.5, 4, 7, 0.5])
    expected = stats.ttest_ind(
        first, second, equal_var=False, alternative="greater", method=stats.PermutationMethod(np.inf)
    ).pvalue
    assert compute_p_value([first], [second]) == pytest.approx(expected)
    assert compute_p_value([1e9 + first], [1e9 + second]) == pytest.approx(expected)
    assert compute_p_value([1e-12 * first], [1e-12 * second]) == pytest.approx(expected)


def test_sampled_p_value_is_close_to_the_exact_one():
    first, second = np.random.default_rng(0).normal([[0.5], [0]], 1, (2, 9))  # 48,620 permutations
    exact = compute_p_value([first], [second], level=1e-3)
    assert compute_p_value([first], [second], level=0.05) == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([0.3] * 3, [0.1] * 3, 1 / 20), ([0.1] * 3, [0.1] * 3, 1), ([0.3] * 3, [0.3, 0.1, 0.1], 4 / 20)],
)
def test_tied_permutations_count_against_a_lead(first, second, expected):
    assert compute_p_value([np.array(first)], [np.array(second)]) == pytest.approx(expected)


def test_permutations_are_stratified_by_task():
    first, second = np.array([[4.0, 5, 6], [400, 500, 600]]), np.array([[1.0, 2, 3], [100, 200, 300]])
    assert compute_p_value(first, second) == pytest.approx(1 / 20**2)


@pytest.mark.parametrize(
    ("task_count", "pair_count", "expected"),
    [(1, 1, 4), (1, 28, 7), (1, 190, 8), (2, 3, 3), (1, 10**5, None)],
)
def test_required_seed_count(task_count, pair_count, expected):
    assert compute_required_seeds(task_count, compute_significance_level(pair_count)) == expected


def test_interval_ends_are_the_shifts_at_which_the_test_starts_to_reject():
    first, second = np.random.default_rng(0).exponential(size=(2, 1, 5))
    _, low, high, _ = compute_difference_interval(first, second, 0.025)
    assert compute_p_value(first - low + 1e-5, second) <= 0.025 < compute_p_value(first - low - 1e-5, second)
    assert (
        compute_p_value(second, first - high - 1e-5) <= 0.025 < compute_p_value(second, first - high + 1e-5)
    )


def test_interval_is_unbounded_with_too_few_seeds():
    interval = compute_difference_interval(np.ones((1, 3)), np.zeros((1, 3)), 0.025)
    assert interval == (1, -np.inf, np.inf, 3)
