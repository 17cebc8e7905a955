"""The update of HPO, PPO and A2C, on both backends."""

import math

import numpy as np
import pytest
import torch

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.agents.on_policy.returns import compute_estimates
from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.errors import DivergedError
from hpo_cli.factory.context import RunContext
from hpo_cli.networks.distributions import MASKED_LOGIT, Categorical


def train_and_get_weights(agent, iteration_count=3):
    for _ in range(iteration_count):
        agent.run_iteration(0.0)
    return torch.cat([weights.ravel() for weights in agent.state_dict()["model"].values()])


@pytest.mark.parametrize("backend", ["compiled", "plain"])
def test_seed_determines_weights(agent_for, backend):
    overrides = f"backend={backend}", "agent.n_steps=32", "agent.n_epochs=2"
    first, repeated, other = (
        train_and_get_weights(agent_for(*overrides, f"seed={seed}")) for seed in (0, 0, 1)
    )
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("backend", ["compiled", "plain"])
@pytest.mark.parametrize("name", ["hpo", "ppo"])
def test_minibatch_of_one_sample_gives_finite_update(agent_for, name, backend):
    sizes = "agent.n_envs=1", "agent.n_steps=65", "agent.batch_size=64"
    agent = agent_for(f"agent={name}", f"backend={backend}", *sizes)
    assert train_and_get_weights(agent, 1).isfinite().all()
    assert all(math.isfinite(value) for value in agent.collect_metrics().values())


@pytest.mark.parametrize(
    "overrides",
    [
        (),
        ("preset=tuned", "agent.dueling=true", "agent.trace=q"),
        ("agent=ppo",),
        ("agent=a2c",),
        ("agent.hidden=[64,32]",),
        ("agent.filters=80", "agent.hidden=[16]", "agent.n_epochs=1"),
        ("env=gridworld",),
    ],
)
def test_backends_compute_same_update(settings_for, overrides):
    settings = settings_for("env=space_invaders", *overrides)
    compiled, plain = (
        RunContext(settings, backend=backend, games="compiled").create_agent()
        for backend in ("compiled", "plain")
    )
    compiled.run_iteration(0.0)
    compiled.collect_metrics()
    plain.load_state_dict(compiled.state_dict())
    before = train_and_get_weights(plain, 0)
    actual, expected = train_and_get_weights(compiled, 1), train_and_get_weights(plain, 1)
    assert (actual - expected).norm() < 1e-3 * (expected - before).norm()
    assert compiled.collect_metrics() == pytest.approx(plain.collect_metrics(), rel=1e-3, abs=1e-5)


def test_log_barrier_has_gradient_on_improbable_legal_actions():
    logits = torch.tensor([[30.0, 0.0, 0.0], [0.0, MASKED_LOGIT, math.log(3)]], requires_grad=True)
    barrier = Categorical(logits).log_barrier()
    barrier.sum().backward()
    assert barrier.tolist() == pytest.approx([20, -math.log(1 / 4 * 3 / 4) / 2])
    # The policy minus the uniform one.
    torch.testing.assert_close(logits.grad, torch.tensor([[2 / 3, -1 / 3, -1 / 3], [-1 / 4, 0, 1 / 4]]))


@pytest.mark.parametrize("backend", ["compiled", "plain"])
def test_weight_decay_matches_adamw_on_hidden_weights_only(agent_for, backend):
    overrides = f"backend={backend}", "agent.n_epochs=3", "agent.hidden=[20,10]", "agent.learning_rate=0.002"
    undecayed, decayed = (agent_for(*overrides, f"agent.weight_decay={decay}") for decay in (0, 0.5))
    for agent in (undecayed, decayed):
        agent.run_iteration(0.5)
    expected = undecayed.actor.state_dict()
    for name in ("torso.linear.0.weight", "torso.linear.1.weight"):
        expected[name] *= (1 - 0.5 * 0.001) ** 6  # half the learning rate, and 3 x 2 minibatches
    torch.testing.assert_close(decayed.actor.state_dict(), expected, rtol=2e-6, atol=0)


def test_metrics_and_evaluation_do_not_affect_training(agent_for):
    observed, envs = agent_for(), agent_for().envs
    for _ in range(3):
        observed.run_iteration(0.0)
        observed.collect_metrics()
        observed.actor.create_episode_runner(envs, np.random.SeedSequence(0), greedy=False).run_steps(10)
    assert torch.equal(train_and_get_weights(observed, 0), train_and_get_weights(agent_for()))


@pytest.mark.parametrize("backend", ["compiled", "plain"])
def test_divergence_raises_diverged_error(agent_for, backend):
    with pytest.raises(DivergedError):
        train_and_get_weights(agent_for(f"backend={backend}", "agent.learning_rate=1e30"))


def create_two_step_rollout():
    """The policy is (3/4, 1/4) throughout. Q is (1, 5), then (4, 0), then (8, 8); actions are 1, then 0."""
    outputs = np.float32([[[math.log(3), 0, 1, 5], [math.log(3), 0, 4, 0]]])
    next_outputs = np.float32([[[np.nan] * 4, [math.log(3), 0, 8, 8]]])
    rewards, all_false = np.array([[-9.0, 2]]), np.zeros((1, 2), bool)
    return RolloutBuffer(
        observations=None,
        masks=None,
        actions=np.array([[1, 0]]),
        rewards=rewards,
        raw_rewards=rewards,
        terminated=all_false,
        truncated=all_false,
        outputs=outputs,
        next_outputs=next_outputs,
    )


@pytest.mark.parametrize(
    ("trace_q", "first_return"), [(False, -9 + 0.5 * (3 + 3)), (True, -9 + 0.5 * (3 + 2))]
)
@pytest.mark.parametrize("labels_from_q", [True, False])
def test_hinge_targets_on_worked_values(agent_for, trace_q, first_return, labels_from_q):
    options = f"agent.trace={'q' if trace_q else 'v'}", f"agent.labels={'q' if labels_from_q else 'gae'}"
    two_actions = "env=gym", "margin=adaptive", "agent.scale_advantages=false"
    agent = agent_for(*two_actions, *options, "agent.gamma=0.5", "agent.gae_lambda=1")
    estimates = compute_estimates(create_two_step_rollout(), agent.policy.network, agent.settings)
    assert estimates.values.tolist() == pytest.approx([2, 3])
    assert estimates.returns.tolist() == pytest.approx([first_return, 6])

    log_old, label, margin, weight = agent.policy_loss.compute_targets(estimates, 0.0)
    assert log_old.exp().tolist() == pytest.approx([0.25, 0.75])
    assert (label * weight).tolist() == pytest.approx([3, 1] if labels_from_q else [first_return - 2, 3])
    assert margin.tolist() == pytest.approx([0.5, 0.5 / 3])


def test_episode_statistics_span_rollouts_in_order():
    statistics, all_false = EpisodeStatistics(2), np.zeros((2, 2), bool)
    assert len(statistics.add(np.ones((2, 2)), all_false, all_false).returns) == 0
    episodes = statistics.add(
        np.ones((2, 2)), np.array([[0, 0], [1, 0]], bool), np.array([[0, 1], [0, 0]], bool)
    )
    assert [field.tolist() for field in episodes] == [[2, 4], [1, 0], [3, 4], [3, 4], [False, True]]
