"""The tabular agent: its solver, metrics, sampled advantages and resume."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch

from hpo_cli.agents.tabular.returns import estimate_advantages
from hpo_cli.envs.finite.gridworld import make_gridworld
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv, Trajectories
from hpo_cli.errors import DivergedError
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.objectives.custom import CustomWeight
from hpo_cli.objectives.losses import LOSSES
from hpo_cli.objectives.margins import ConstantMargin, KlMargin

STATES = np.arange(16)


def test_final_report_states_convergence(make_tabular_agent):
    agent = make_tabular_agent(make_gridworld(4))
    assert not agent.run_iteration(0).converged
    assert agent.create_final_report().summary["converged"] is False
    assert "Did not reach the optimum" in agent.create_final_report().notes[0]
    assert any(agent.run_iteration(0).converged for _ in range(100))
    assert agent.create_final_report().summary["converged"] is True


def test_solver_step_cap_hits_are_counted(make_tabular_agent):
    agent = make_tabular_agent(make_gridworld(4), solver_steps=1, step_size=1e-3)
    agent.run_iteration(0)
    agent.run_iteration(0)
    assert agent.collect_metrics()["solver/capped_share"] == 1
    assert agent.create_final_report().summary["cap_hits"] == 2 * 15


def test_metrics_on_two_armed_bandit(dense_mdp, make_tabular_agent):
    mdp = dense_mdp(np.ones((1, 2, 1)), np.array([[2.0, 0.0]])).to_sparse()
    agent = make_tabular_agent(mdp, gamma=0.0)
    agent.run_iteration(0)
    best = 1 / (1 + np.exp(-1))  # one step of 0.5 each way
    assert agent.collect_metrics() == pytest.approx(
        {
            "loss/policy": 0.5 - (2 * best - 1),
            "policy/past_margin": 0,
            "policy/kl": 0.5 * np.log(0.25 / (best * (1 - best))),
            "hinge/active_share": 1,
            "hinge/mean_margin": 0.5,
            "hinge/positive_labels": 0.5,
            "policy/entropy": -best * np.log(best) - (1 - best) * np.log(1 - best),
            "solver/capped_share": 0,
            "solver/steps": 1,
            "exact/value_gap": 2 * (1 - best),
            "exact/l1": 2 * (1 - best),
            "exact/worst_fall": 0,
            "exact/right_labels": 1,
        }
    )


def test_custom_classifier_solves_gridworld(solve_tabular, gridworld_optimum):
    values = solve_tabular(make_gridworld(4), lambda log_new, log_old: torch.tanh(log_new - log_old))
    assert values == pytest.approx(gridworld_optimum(4), abs=1e-8)


@pytest.mark.parametrize(
    "parts",
    [
        *({"loss": LOSSES[name]} for name in ("squared_hinge", "quadratic")),
        {"margin": KlMargin(0.001)},
        {"margin": ConstantMargin(0.2, 0.28), "weight": CustomWeight(lambda a: a.abs() / a.abs().max(), "f")},
    ],
)
def test_other_objectives_solve_the_gridworld(solve_tabular, gridworld_optimum, parts):
    assert solve_tabular(make_gridworld(3), parts=parts, solver_steps=8) == pytest.approx(
        gridworld_optimum(3), abs=1e-8
    )


@pytest.mark.parametrize(("loss", "margin"), [("sigmoid", 0), ("truncated", 0.28), ("quadratic", 0.2)])
def test_nonsaturating_loss_improves_values_monotonically(make_tabular_agent, loss, margin):
    agent = make_tabular_agent(
        make_gridworld(3), parts={"loss": LOSSES[loss], "margin": ConstantMargin(margin)}, solver_steps=8
    )
    first = agent.collect_metrics()["exact/value_gap"]
    for _ in range(10):
        agent.run_iteration(0)
        assert agent.collect_metrics()["exact/worst_fall"] < 1e-13
    assert agent.collect_metrics()["exact/value_gap"] < first / 5


def test_solver_minimizes_configured_loss(dense_mdp, make_tabular_agent):
    # Two good arms and a bad one. A loss on negative labels alone cannot distinguish the good arms.
    mdp = dense_mdp(np.ones((1, 3, 1)), np.array([[3.0, 2.0, -5.0]])).to_sparse()

    def train_one_iteration(loss):
        agent = make_tabular_agent(mdp, parts={"loss": loss}, variant="wce", gamma=0.0)
        agent.run_iteration(0)
        return agent.actor.probabilities([0])[0]

    assert np.diff(train_one_iteration(LOSSES["hinge"])).max() < -0.01
    one_sided = train_one_iteration(lambda score, label, margin: (label < 0) * (margin + score).relu())
    assert one_sided[0] == one_sided[1] > one_sided[2]


def test_decaying_margin_follows_progress(dense_mdp, make_tabular_agent):
    mdp = dense_mdp(np.ones((1, 2, 1)), np.array([[2.0, 0.0]])).to_sparse()
    agent = make_tabular_agent(mdp, parts={"margin_decays": True}, gamma=0.0, solver_steps=1, step_size=1e-6)
    agent.run_iteration(0.75)
    assert agent.collect_metrics()["hinge/mean_margin"] == 0.125
    assert agent.actor.probabilities([0])[0] == pytest.approx([0.5625, 0.4375])  # the closed form


@pytest.mark.parametrize(
    ("classifier", "variant"),
    [("ratio", "wae"), ("sub", "ae"), ("log", "ce"), (lambda new, old: new.exp() / old.exp() - 1, "wae")],
)
def test_optimum_respects_action_masks(make_random_mdp, make_tabular_agent, classifier, variant):
    dense, masks = make_random_mdp(4), np.random.default_rng(0).random((8, 4)) < 0.6
    masks[:, 2] |= ~masks.any(1)
    dense.rewards[~masks] = 50
    optimum = dense._replace(rewards=np.where(masks, dense.rewards, -np.inf)).run_value_iteration(0.9)
    agent = make_tabular_agent(replace(dense.to_sparse(), masks=masks), classifier, variant, gamma=0.9)
    first = dense.evaluate_policy(masks / masks.sum(1, keepdims=True), 0.9)
    assert agent.collect_metrics()["exact/value_gap"] == pytest.approx((optimum - first).max())
    assert any(agent.run_iteration(0).converged for _ in range(300))
    assert np.array_equal(agent.actor.probabilities(np.arange(8)) > 0, masks)
    assert agent.create_final_report().summary["values"] == pytest.approx(optimum, abs=1e-7)
    assert np.isfinite(list(agent.collect_metrics().values())).all()


def test_load_model_masks_illegal_actions(dense_mdp, make_tabular_agent):
    mdp = dense_mdp(np.ones((1, 3, 1)), np.zeros((1, 3))).to_sparse()
    agent = make_tabular_agent(replace(mdp, masks=np.array([[True, False, True]])))
    agent.load_model({"model": {"log_policy": torch.tensor([[0.1, 0.6, 0.3]], dtype=torch.float64).log()}})
    assert agent.actor.probabilities([0])[0] == pytest.approx([0.25, 0, 0.75])


def test_nonfinite_loss_raises_diverged_error(make_tabular_agent):
    with pytest.raises(DivergedError):
        make_tabular_agent(
            make_gridworld(4), lambda log_new, log_old: (log_new - log_old).sqrt()
        ).run_iteration(0)


@pytest.mark.parametrize("flip", [0.0, 0.25, 1.0])
def test_labels_flip_with_configured_probability(make_tabular_agent, flip):
    agent = make_tabular_agent(make_gridworld(20), flip=flip)
    agent.run_iteration(0)
    assert agent.collect_metrics()["exact/right_labels"] == pytest.approx(1 - flip, abs=0.04)


def test_flipped_labels_decrease_values(make_tabular_agent):
    agent = make_tabular_agent(make_gridworld(4), flip=1.0)
    agent.run_iteration(0)
    assert agent.collect_metrics()["exact/worst_fall"] > 1


def test_probabilities_stay_positive_under_extreme_steps(make_tabular_agent):
    agent = make_tabular_agent(make_gridworld(4), "log", "ce", step_size=100.0, flip=0.1, solver_steps=3)
    for _ in range(50):
        agent.run_iteration(0)
    assert (agent.actor.probabilities(STATES) > 0).all()


def test_estimates_match_hand_computed_values():
    # V(1) = 5. From state 0, action 0 terminates in state 1, action 1 is truncated there, and 2 is unused.
    batch = Trajectories(
        states=np.array([[0, 0, 1, 1]]),
        actions=np.array([[0, 1, 0, 0]]),
        rewards=np.array([[1.0, 1.0, 4.0, 6.0]]),
        terminated=np.array([[True, False, True, True]]),
        truncated=np.array([[False, True, False, False]]),
        next_states=np.array([[1, 1, 2, 2]]),
    )
    advantages = estimate_advantages(batch, np.full((3, 3), 1 / 3), gamma=0.9)
    assert advantages == pytest.approx(np.array([[1 - 3.25, 5.5 - 3.25, 0], [0, 0, 0], [0, 0, 0]]))


def test_estimates_approach_the_true_advantages(make_random_mdp):
    dense, seed = make_random_mdp(0), np.random.SeedSequence(0)
    policy = np.random.default_rng(0).dirichlet([5] * 4, 8)
    batch = FiniteVectorEnv(dense.to_sparse(), 4, seed, 5).collect_trajectories(
        policy, 50_000, create_rng_states(seed.spawn(1)[0], 4)
    )
    values = dense.evaluate_policy(policy, 0.9)
    expected = dense.rewards + 0.9 * dense.transitions @ values - values[:, None]
    assert estimate_advantages(batch, policy, 0.9) == pytest.approx(expected, abs=0.05)


def test_sampled_advantages_learn_without_the_model(make_tabular_agent, monkeypatch):
    agent = make_tabular_agent(make_gridworld(4), advantages="sampled")
    monkeypatch.setattr(agent._agent, "_evaluator", None)
    iterations = [agent.run_iteration(0) for _ in range(20)]
    assert iterations[0].steps == 16 * 1024
    assert len(iterations[-1].episodes.returns) > 3 * len(iterations[0].episodes.returns)
    assert agent.collect_metrics()["exact/l1"] < 3
    assert agent.collect_metrics()["exact/right_labels"] < 1


@pytest.mark.parametrize("advantages", ["exact", "sampled"])
def test_resume_and_metrics_do_not_affect_training(make_tabular_agent, advantages):
    def make_agent(seed=0):
        return make_tabular_agent(make_gridworld(4), seed=seed, advantages=advantages, flip=0.2, n_steps=50)

    uninterrupted, stopped, resumed = make_agent(), make_agent(), make_agent(seed=1)
    for _ in range(3):
        uninterrupted.run_iteration(0)
        stopped.run_iteration(0)
        stopped.collect_metrics()
    file = io.BytesIO()
    torch.save(stopped.state_dict(), file)
    file.seek(0)
    resumed.load_state_dict(torch.load(file, weights_only=False))
    for _ in range(3):
        np.testing.assert_equal(resumed.run_iteration(0), uninterrupted.run_iteration(0))
        assert resumed.collect_metrics() == uninterrupted.collect_metrics()
    assert resumed.create_final_report() == uninterrupted.create_final_report()


def test_episode_runner_follows_learned_policy(make_tabular_agent):
    mdp, seed = make_gridworld(4), np.random.SeedSequence(0)
    agent = make_tabular_agent(mdp)
    for _ in range(10):
        agent.run_iteration(0)
    episodes = agent.actor.create_episode_runner(
        FiniteVectorEnv(mdp, 8, seed, 512), seed, greedy=True
    ).run_steps(100)
    assert set(episodes.lengths) == {1, 2, 3, 4, 5, 6}
