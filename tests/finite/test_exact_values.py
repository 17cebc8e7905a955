"""Exact policy evaluation, and the metrics that are derived from it."""

import tracemalloc
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from hpo_cli.agents.exact_evaluation import ExactEvaluationWrapper
from hpo_cli.envs.finite.gridworld import make_gridworld
from hpo_cli.envs.finite.gym_model import extract_mdp
from hpo_cli.envs.finite.mdp import Outcomes, make_mdp
from hpo_cli.envs.finite.values import MdpEvaluator
from hpo_cli.errors import UsageError
from hpo_cli.protocols import FinalReport, Labels


def make_uniform_policy(mdp):
    return np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions)


def make_scripted_agent(policies, labels=None):
    """Return a stub agent that advances to the next of `policies` in each iteration."""
    policies = list(policies)
    return SimpleNamespace(
        envs=None,
        run_iteration=lambda progress: policies.pop(0),
        actor=SimpleNamespace(probabilities=lambda states, masks: np.float32(policies[0])[states]),
        get_labels=lambda: labels,
        collect_metrics=dict,
        create_final_report=FinalReport,
    )


def test_gridworld_uniform_policy_metrics():
    mdp = make_gridworld(4)
    agent = ExactEvaluationWrapper(make_scripted_agent([make_uniform_policy(mdp)]), mdp, 0.99)
    assert agent.collect_metrics()["exact/l1"] == 18
    assert agent.create_final_report().summary["values"][15] == pytest.approx(-3.941165, abs=1e-6)


@pytest.mark.parametrize("size", [2, 4, 50])
def test_gridworld_optimal_values_and_actions(gridworld_optimum, size):
    mdp = make_gridworld(size)
    evaluator = MdpEvaluator(mdp, 0.99)
    assert evaluator.optimum.values == pytest.approx(gridworld_optimum(size), abs=1e-12)
    # A cell on the top or left edge has one optimal move, and any other has two.
    edge, inner = 2 * (size - 1), (size - 1) ** 2
    assert evaluator.compute_l1_distance(evaluator.evaluate(make_uniform_policy(mdp))) == 2 * (
        0.75 * edge + 0.5 * inner
    )


@pytest.mark.parametrize("scale", [1e-90, 1.0, 1e90])
@pytest.mark.parametrize("n_states", [10, 200])
def test_values_match_dense_algebra(make_random_mdp, n_states, scale):
    dense = make_random_mdp(0, scale, n_states)
    evaluator = MdpEvaluator(dense.to_sparse(), 0.9)
    policy = np.random.default_rng(0).dirichlet([1] * 4, n_states)
    assert evaluator.evaluate(policy).values / scale == pytest.approx(
        dense.evaluate_policy(policy, 0.9) / scale, abs=1e-12
    )
    assert evaluator.optimum.values / scale == pytest.approx(
        dense.run_value_iteration(0.9) / scale, abs=1e-10
    )


def test_fast_mixing_mdp_is_solved_without_lu(make_random_mdp, monkeypatch):
    monkeypatch.setattr("hpo_cli.envs.finite.values.splu", None)
    dense = make_random_mdp(1, n_states=400)
    policy = make_uniform_policy(dense.to_sparse())
    values = MdpEvaluator(dense.to_sparse(), 0.99).evaluate(policy).values
    assert values == pytest.approx(dense.evaluate_policy(policy, 0.99), abs=1e-11)


def test_advantage_within_rounding_error_is_zero(dense_mdp):
    rewards = np.array([[0.1 + 0.2, 0.3, 0.3], [0.1, 0.2, 0.3]])
    mdp = dense_mdp(np.eye(2)[:, None].repeat(3, 1), rewards).to_sparse()
    advantages = MdpEvaluator(mdp, 0.5).evaluate(make_uniform_policy(mdp)).compute_advantages()
    assert np.sign(advantages).tolist() == [[0, 0, 0], [-1, 0, 1]]


def test_nearly_deterministic_action_keeps_advantage_sign(dense_mdp):
    mdp = dense_mdp(np.ones((1, 2, 1)), np.array([[1.0, 2.0]])).to_sparse()
    advantages = MdpEvaluator(mdp, 0.99).evaluate(np.array([[1, 1e-40]])).compute_advantages()
    assert advantages[0] == pytest.approx([-1e-40, 1], rel=1e-9, abs=0)


def test_evaluator_rejects_gamma_of_one():
    with pytest.raises(UsageError, match=r"agent\.gamma=1\.0"):
        MdpEvaluator(make_gridworld(4), 1.0)


def test_label_accuracy_uses_behavior_policy(dense_mdp):
    # State 0: action 0 stays with reward 0.5, and action 1 leads to state 1. There, action 0 has reward 1.
    transitions = np.array([[[1.0, 0], [0, 1]], [[0, 1], [0, 1]]])
    mdp = dense_mdp(transitions, np.array([[0.5, 0], [1, 0]])).to_sparse()
    good, bad = [[0.5, 0.5], [1, 0]], [[0.5, 0.5], [0, 1]]
    labels = Labels(np.array([0, 0, 0, 0]), np.array([1, 0, 0, 1]), np.array([1, -1, 1, 0]))
    agent = ExactEvaluationWrapper(make_scripted_agent([good, bad], labels), mdp, 0.9)
    agent.run_iteration(0)
    assert agent.collect_metrics() == pytest.approx(
        {"exact/right_labels": 2 / 3, "exact/worst_fall": 10, "exact/value_gap": 10, "exact/l1": 3}
    )


@pytest.mark.parametrize(
    ("mdp", "expected"),
    [
        (make_gridworld(2), "■ ←\n↑ ↑"),
        (
            extract_mdp(gymnasium.make("FrozenLake-v1", desc=["FSH", "FHF", "FGF"], is_slippery=False)),
            "↓ ← ■\n↓ ■ ↓\n→ ■ ←",
        ),
    ],
)
def test_policy_is_formatted_as_arrows(mdp, expected):
    agent = ExactEvaluationWrapper(make_scripted_agent([MdpEvaluator(mdp, 0.99).optimum.policy]), mdp, 0.99)
    assert agent.create_final_report().texts["exact/policy"] == expected


def test_memory_is_linear_in_transition_count(make_tabular_agent):
    def measure_peak_memory(size):
        tracemalloc.start()
        make_tabular_agent(make_gridworld(size), solver_steps=1).run_iteration(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_memory(60) < 10 * measure_peak_memory(20)


@pytest.mark.parametrize("seed", range(4))
def test_iterative_refinement_converges_without_lu(seed, monkeypatch):
    monkeypatch.delattr("hpo_cli.envs.finite.values.splu")
    rng, n_states, gamma = np.random.default_rng(seed), 400, 0.999
    pairs, successors = np.arange(2 * n_states) // 2, rng.integers(n_states, size=2 * n_states)
    probabilities, rewards = rng.dirichlet([1, 1], n_states).ravel(), rng.random(n_states)
    outcomes = Outcomes(pairs, probabilities, successors, rewards[pairs], np.zeros(len(pairs), bool))
    mdp, dense = make_mdp(outcomes, np.full(n_states, 1 / n_states), 1), np.eye(n_states)
    np.subtract.at(dense, (pairs, successors), gamma * probabilities)
    values = MdpEvaluator(mdp, gamma).evaluate(make_uniform_policy(mdp)).values
    assert values == pytest.approx(np.linalg.solve(dense, rewards), rel=1e-11)
