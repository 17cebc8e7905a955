"""The paper's lemmas and theorems, checked against dense linear algebra and value iteration."""

import gymnasium
import numpy as np
import pytest
import torch

from hpo_cli.agents.tabular.mirror_descent import compute_closed_form_update, improve_policy
from hpo_cli.envs.finite.gridworld import make_gridworld
from hpo_cli.envs.finite.gym_model import extract_mdp
from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.hinge import Objective, PerActionEstimates, hinge
from hpo_cli.objectives.margins import AdaptiveMargin, ConstantMargin
from hpo_cli.objectives.weights import advantage_weight, unit_weight

VARIANTS = ["wae", "ae", "wce", "ce"]
SCALES = [1e-30, 1e-7, 1.0, 3e8, 1e30]


def sample_states(seed, count=500):
    """Sample policies from uniform to nearly deterministic, and advantages with zeros or one sign."""
    rng = np.random.default_rng(seed)
    logits = torch.tensor(rng.normal(size=(5, count)) * rng.choice([0.1, 1, 5], count))
    advantages = torch.tensor(rng.normal(size=(5, count)) * (rng.random((5, count)) < 0.7))
    return logits.T.log_softmax(-1), advantages.T


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_all_classifiers_and_variants_solve_gridworld(solve_tabular, gridworld_optimum, classifier, variant):
    assert solve_tabular(make_gridworld(4), classifier, variant) == pytest.approx(
        gridworld_optimum(4), abs=1e-8
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_values_are_monotonic_and_probabilities_positive(
    make_random_mdp, make_tabular_agent, classifier, variant
):
    for seed, scale in enumerate(SCALES):
        dense = make_random_mdp(seed, scale)
        agent = make_tabular_agent(dense.to_sparse(), classifier, variant, gamma=0.9, solver_steps=8)
        first = previous = dense.evaluate_policy(agent.actor.probabilities(np.arange(8)), 0.9)
        for _ in range(12):
            agent.run_iteration(0)
            policy = agent.actor.probabilities(np.arange(8))
            values = dense.evaluate_policy(policy, 0.9)
            assert (policy > 0).all()
            assert (values >= previous - 1e-12 * scale).all()
            previous = values
        assert values.sum() > first.sum()


@pytest.mark.parametrize("variant", ["wae", "ae"])
@pytest.mark.parametrize("classifier", ["ratio", "log", "root"])
def test_proved_classifiers_reach_the_optimum(make_random_mdp, solve_tabular, classifier, variant):
    for seed, scale in enumerate(SCALES):
        dense = make_random_mdp(10 + seed, scale)
        optimum = dense.run_value_iteration(0.9)
        values = solve_tabular(dense.to_sparse(), classifier, variant, gamma=0.9)
        assert np.abs(values - optimum).max() <= 2e-9 * np.abs(optimum).max()


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.99])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_closed_form_has_zero_loss_except_for_square(name, alpha):
    log_old, advantage = sample_states(0)
    classifier = CLASSIFIERS[name]
    margin = AdaptiveMargin(alpha)(classifier, None, None, PerActionEstimates(log_old, advantage))[:, None]
    score = classifier(compute_closed_form_update(log_old, advantage, alpha), log_old)
    loss = unit_weight(advantage) * hinge(score, advantage.sign(), margin)
    assert (loss.max() < 1e-13) == (name != "square")


def test_closed_form_matches_hand_computed_values():
    old = torch.tensor([[0.1, 0.3, 0.4, 0.2]], dtype=torch.float64)
    new = compute_closed_form_update(old.log(), torch.tensor([[1.0, 2.0, 0.0, -3.5]]).double(), 0.5).exp()
    assert new.ravel().tolist() == pytest.approx([0.125, 0.375, 0.4, 0.1])


@pytest.mark.parametrize("zeta", [0.1, 0.9])
def test_solved_state_satisfies_lemma_5(zeta):
    log_old, advantage = sample_states(1)
    objective = Objective(CLASSIFIERS["ratio"], AdaptiveMargin(0.5), advantage_weight)
    result = improve_policy(objective, log_old, advantage, 0, zeta=zeta, step_size=0.5, max_steps=50)
    movement = advantage.sign() * ((result.log_new - log_old).exp() - 1)
    assert (movement[advantage != 0] >= zeta * result.margin - 1e-13).all()
    assert 0 < result.is_capped.sum() < result.has_both_labels.sum()


def test_solver_step_matches_line_7_of_algorithm_2():
    old, advantage = np.array([0.5, 0.3, 0.2]), np.array([1.0, -1.0, -1.0])
    objective = Objective(CLASSIFIERS["ratio"], AdaptiveMargin(0.5), advantage_weight)
    rows = (torch.tensor(array)[None] for array in (np.log(old), advantage))
    result = improve_policy(objective, *rows, 0, zeta=0.1, step_size=0.5, max_steps=50)
    gradient = -advantage / old
    moved = old * np.exp(-0.5 * gradient / np.abs(gradient).max())
    assert result.step_count == 1
    assert result.log_new.exp().ravel().numpy() == pytest.approx(moved / moved.sum())


@pytest.mark.parametrize("margin", [AdaptiveMargin(0.5), ConstantMargin(0.1)])
def test_state_without_both_labels_is_unchanged(margin):
    log_old = torch.tensor([[0.0, 1.0, 2.0]] * 3, dtype=torch.float64).log_softmax(-1)
    advantage = torch.tensor([[0.0, 0, 0], [1, 2, 0], [-1, 0, -2]], dtype=torch.float64)
    objective = Objective(CLASSIFIERS["ratio"], margin, unit_weight)
    result = improve_policy(objective, log_old, advantage, 0, zeta=0.5, step_size=0.5, max_steps=50)
    assert torch.equal(result.log_new, log_old)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [("Taxi-v4", {}), ("FrozenLake-v1", {"map_name": "8x8", "is_slippery": True}), ("CliffWalking-v1", {})],
)
def test_gymnasium_models_reach_the_optimum(solve_tabular, name, kwargs):
    env = gymnasium.make(name, **kwargs)
    table = env.unwrapped.P
    outcomes = np.zeros((len(table), len(table[0]), 3, 4))
    for state, action in np.ndindex(outcomes.shape[:2]):
        outcomes[state, action, : len(table[state][action])] = table[state][action]
    probabilities, successors, rewards, terminated = np.moveaxis(outcomes, 3, 0)
    optimum = np.zeros(len(table))
    for _ in range(1000):
        optimum = (
            (probabilities * (rewards + 0.99 * (1 - terminated) * optimum[successors.astype(int)]))
            .sum(2)
            .max(1)
        )
    assert solve_tabular(extract_mdp(env)) == pytest.approx(optimum, abs=1e-7)


def test_large_gridworld_is_solved(solve_tabular, gridworld_optimum):
    assert solve_tabular(make_gridworld(50)) == pytest.approx(gridworld_optimum(50), abs=1e-7)


def test_large_penalty_does_not_hide_small_advantages(make_random_mdp, solve_tabular):
    dense = make_random_mdp(3, scale=1e-3)
    dense.rewards[:, -1] = -1e12
    assert solve_tabular(dense.to_sparse(), gamma=0.9) == pytest.approx(
        dense.run_value_iteration(0.9), rel=1e-7
    )


@pytest.mark.parametrize("rewards", [[0.0, -1.0], [0.0, 0.0]])
def test_agent_converges_when_optimal_value_is_zero(dense_mdp, solve_tabular, rewards):
    mdp = dense_mdp(np.ones((1, 2, 1)), np.array([rewards])).to_sparse()
    assert solve_tabular(mdp) == pytest.approx([0], abs=1e-8)
