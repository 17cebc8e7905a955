"""`agent.noise_steps` and `agent.sharpening`."""

import numpy as np
import pytest
import torch
from toy_envs import echo

from hpo_cli.agents.on_policy.action_noise import CorrelatedGumbelNoise
from hpo_cli.factory.context import RunContext
from hpo_cli.runs.checkpoints import load_checkpoint, save_checkpoint

BACKENDS = ["compiled", "plain"]


def sample_noisy_actions(probabilities, mean_steps):
    noise = CorrelatedGumbelNoise(2000, len(probabilities), np.random.SeedSequence(0))
    rollouts = np.concatenate([noise.sample(5, mean_steps) for _ in range(20)], 1)
    return (np.log(probabilities) + rollouts).argmax(2)


@pytest.mark.parametrize("mean_steps", [1, 2.5, 16])
def test_correlated_noise_preserves_action_probabilities(mean_steps):
    actions = sample_noisy_actions([0.1, 0.6, 0.3], mean_steps)
    np.testing.assert_allclose(np.bincount(actions.ravel()) / actions.size, [0.1, 0.6, 0.3], atol=0.015)


@pytest.mark.parametrize("mean_steps", [1, 2.5, 16])
@pytest.mark.parametrize("lag", [1, 7])  # the longer one always crosses from one rollout to the next
def test_correlated_noise_has_geometric_duration(mean_steps, lag):
    actions = sample_noisy_actions([1 / 3] * 3, mean_steps)
    keep_probability = (1 - 1 / mean_steps) ** lag
    assert (actions[:, lag:] == actions[:, :-lag]).mean() == pytest.approx(
        keep_probability + (1 - keep_probability) / 3, abs=0.01
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("env", [["env=breakout"], ["env=gridworld"], echo(mask="info")])
def test_collector_takes_legal_argmax_of_logits_plus_noise(agent_for, env, backend):
    agent = agent_for(*env, f"backend={backend}")
    agent = getattr(agent, "_agent", agent)  # on a finite MDP it is wrapped
    agent.policy.network.scale_logits(100)
    n_envs, n_actions = agent.envs.n_envs, agent.envs.spaces.n_actions
    noise = np.random.default_rng(0).gumbel(size=(n_envs, 9, n_actions))
    rollout = agent.policy.create_collector(agent.envs, np.zeros(n_envs, np.uint64)).collect(9, noise)
    expected = (rollout.outputs[..., :n_actions] + noise).argmax(2)
    np.testing.assert_array_equal(rollout.actions, expected)
    assert rollout.masks is None or np.take_along_axis(rollout.masks, expected[..., None], 2).all()


def test_noise_duration_decreases_with_progress(agent_for):
    def measure_repeat_fraction(progress):
        agent = agent_for("agent.noise_steps=11", "agent.n_envs=64")  # its policy is nearly uniform
        agent.run_iteration(progress)
        actions = agent._metrics.latest_update.rollout.actions
        return (actions[:, 1:] == actions[:, :-1]).mean()

    expected = [1 - 5 / 6 / mean_steps for mean_steps in (11, 6, 1)]
    assert [measure_repeat_fraction(progress) for progress in (0, 0.75, 1)] == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_sharpening_scales_only_logits_and_is_reversible(agent_for, backend):
    agent = agent_for(f"backend={backend}", "agent.sharpening=16", "agent.learning_rate=1e-30")
    frames = torch.tensor(agent.envs.observe())
    with torch.no_grad():
        before = agent.policy.network(frames)
    for progress, factor in [(0.9, 1), (0.95, 4), (0.975, 8), (0.5, 1)]:
        agent.run_iteration(progress)
        with torch.no_grad():
            expected = before * torch.tensor([factor] * 6 + [1] * 6)
            torch.testing.assert_close(agent.policy.network(frames), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_resume_restores_noise_and_logit_scale(settings_for, backend, tmp_path):
    settings = settings_for("agent.noise_steps=50", "agent.sharpening=8", "agent.n_epochs=1")
    uninterrupted, restored = (
        RunContext(settings, backend=backend, games="compiled").create_agent() for _ in range(2)
    )
    uninterrupted.run_iteration(0.93)
    save_checkpoint(tmp_path / "saved.pt", uninterrupted.state_dict())
    restored.load_state_dict(load_checkpoint(tmp_path / "saved.pt"))
    np.testing.assert_equal(uninterrupted.run_iteration(0.96), restored.run_iteration(0.96))
    torch.testing.assert_close(uninterrupted.actor.state_dict(), restored.actor.state_dict(), rtol=0, atol=0)


def test_init_from_undoes_sharpening(hpo, tmp_path):
    frozen = "agent.learning_rate=1e-12", "agent.n_steps=4", "agent.batch_size=32", "eval.episodes=0"
    sharpened = "steps=640", "agent.sharpening=16"  # the last of 20 rollouts is at progress 0.95
    assert hpo("train", *frozen, *sharpened, "hydra.run.dir=a").code == 0
    assert hpo("train", *frozen, "steps=32", "init_from=a", "hydra.run.dir=b").code == 0
    a, b = (
        load_checkpoint(tmp_path / run / "checkpoints/latest.pt")["model"]["heads.weight"] for run in "ab"
    )
    torch.testing.assert_close(a, b * torch.tensor([4] * 6 + [1] * 6)[:, None])
