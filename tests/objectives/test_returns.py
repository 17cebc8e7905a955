import numpy as np
import pytest

from hpo_cli.agents.on_policy.returns import fill_lambda_returns


def compute_returns(rewards, next_values, baselines, ends, gae_lambda):
    """`ends` has one character per step: T for terminated, C for truncated, and - for neither."""
    terminated, truncated = (np.array([[end == letter for end in ends]]) for letter in "TC")
    next_values, baselines = np.float32([next_values]), np.float32([baselines])
    returns = np.empty_like(baselines)
    fill_lambda_returns(
        np.float64([rewards]), terminated, truncated, next_values, baselines, 0.9, gae_lambda, returns
    )
    return returns[0].tolist()


@pytest.mark.parametrize(("end", "target"), [("C", 5.5), ("T", 1), ("-", 5.5)])
def test_return_bootstraps_unless_terminated(end, target):
    assert compute_returns([1], [5], [0], end, 0.95) == [target]


@pytest.mark.parametrize(("end", "target"), [("C", 5.5), ("T", 1)])
def test_return_excludes_next_episode(end, target):
    assert compute_returns([1, 1000], [5, 0], [0, 0], end + "-", 0.95)[0] == target


def test_lambda_interpolates_between_td_and_monte_carlo():
    steps = [1, 2, 3], [10, 20, 30], [0, 10, 20], "---"
    assert compute_returns(*steps, 0.0) == pytest.approx([10, 20, 30])
    assert compute_returns(*steps, 1.0) == pytest.approx([1 + 0.9 * (2 + 0.9 * 30), 2 + 0.9 * 30, 30])
    assert compute_returns(*steps, 0.5) == pytest.approx([10 + 0.45 * (24.5 - 10), 20 + 0.45 * (30 - 20), 30])
