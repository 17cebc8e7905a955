"""Rainbow's training loop, schedules and settings."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

from hpo_cli.agents.rainbow.exploration import compute_epsilon, sample_noise
from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.errors import DivergedError, UsageError
from hpo_cli.runs.checkpoints import load_checkpoint, save_checkpoint

SMALL = {"filters": None, "hidden": (16,)}
CARTPOLE = partial(GymVectorEnv, partial(gymnasium.make, "CartPole-v1"))


class ConstantReward(gymnasium.Env):
    """Gives reward 1 for any action, and ends the episode after one step."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, space, truncates=False):
        self.observation_space, self.truncates = space, truncates
        self.observation_space.seed(0)
        self.observation = space.sample()

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 1.0, not self.truncates, self.truncates, {}


def create_envs_factory(space=None, **options):
    return partial(GymVectorEnv, lambda: ConstantReward(space or gymnasium.spaces.Discrete(1), **options))


@pytest.mark.parametrize(
    "case",
    [
        {"compiled": True, "envs": "seaquest", "n_envs": 2},
        {"compiled": True, "noisy": False, "prioritized": False, "epsilon_decay_steps": 300},
        {"update_every": 25, "batch_size": 4},
        {"envs": CARTPOLE, "update_every": 10, **SMALL},
    ],
)
def test_resume_is_bit_exact(create_rainbow, case, tmp_path):
    uninterrupted, restored = (
        create_rainbow(seed=seed, replay_size=150, target_every=130, **case) for seed in (0, 1)
    )
    for _ in range(2):
        uninterrupted.run_iteration(0.0)
    save_checkpoint(tmp_path / "saved.pt", uninterrupted.state_dict())
    restored.load_state_dict(load_checkpoint(tmp_path / "saved.pt"))
    restored.actor.probabilities(restored.envs.observe())
    np.testing.assert_equal(uninterrupted.run_iteration(0.0), restored.run_iteration(0.0))
    assert uninterrupted.collect_metrics() == restored.collect_metrics()
    expected, actual = uninterrupted.state_dict(), restored.state_dict()
    np.testing.assert_equal(expected["replay"], actual["replay"])
    for part in ("model", "target", "optimizer"):
        torch.testing.assert_close(expected[part], actual[part], rtol=0, atol=0)


def test_load_model_sets_both_networks_across_backends(create_rainbow):
    compiled, plain = create_rainbow(compiled=True), create_rainbow(seed=1)
    compiled.run_iteration(0.0)
    plain.load_model(compiled.state_dict())
    frame = compiled.envs.observe()
    np.testing.assert_allclose(
        plain.actor.compute_q_values(frame), compiled.actor.compute_q_values(frame), atol=1e-4
    )
    torch.testing.assert_close(plain.state_dict()["target"], compiled.state_dict()["model"], rtol=0, atol=0)


@pytest.mark.parametrize("distributional", [True, False])
@pytest.mark.parametrize("truncates", [True, False])
def test_values_converge_to_closed_form(create_rainbow, distributional, truncates):
    learning = {"learning_rate": 0.01, "update_every": 1, "n_envs": 2, "target_every": 20, "noisy": False}
    envs, support = create_envs_factory(truncates=truncates), {"atoms": 9, "v_min": -4, "v_max": 4}
    agent = create_rainbow(envs, gamma=0.5, distributional=distributional, **learning, **support, **SMALL)
    for _ in range(4):
        agent.run_iteration(0.0)
    np.testing.assert_allclose(agent.actor.compute_q_values(np.array([0])), 2 if truncates else 1, atol=0.1)
    assert not any("agent.v_max" in note for note in agent.create_final_report().notes)


def test_returns_outside_support_are_reported(create_rainbow):
    agent = create_rainbow(create_envs_factory(), v_min=-0.5, v_max=0.5, update_every=50, **SMALL)
    agent.run_iteration(0.0)
    assert "agent.v_max" in agent.create_final_report().notes[0]


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float32])
def test_images_round_trip_through_replay(create_rainbow, dtype):
    space = gymnasium.spaces.Box(0, 255 if dtype == np.uint8 else 1, (5, 7, 3), dtype)
    agent = create_rainbow(create_envs_factory(space), noisy=False, update_every=100)
    agent.run_iteration(0.0)
    batch = agent.replay.sample()
    replayed = agent.network.compute_q_values(agent.learner.forward(batch)[0]).detach()
    np.testing.assert_allclose(
        replayed, agent.actor.compute_q_values(agent.envs.observe())[0, batch.actions], atol=1e-4
    )
    assert batch.observations.shape[1] == {np.bool_: 14, np.uint8: 105, np.float32: 420}[dtype]


def test_updates_and_target_copies_follow_schedule(create_rainbow):
    agent = create_rainbow(compiled=True, warmup_steps=120, target_every=300)
    counts, is_synchronized = [], []
    for _ in range(4):
        assert agent.run_iteration(0.0).steps == 100
        counts.append(agent.learner.optimizer.step_count)
        is_synchronized.append(
            torch.equal(agent.learner.online.head.weight, agent.learner.target.head.weight)
        )
    assert counts == [0, 20, 45, 70]
    assert is_synchronized == [True, False, True, False]


def test_epsilon_decays_after_warmup_only_without_noise(create_rainbow):
    settings = create_rainbow(warmup_steps=100, epsilon=0.2, epsilon_decay_steps=1000).settings
    assert compute_epsilon(settings, 0) == 0.2
    without_noise = settings.model_copy(update={"noisy": False})
    assert [compute_epsilon(without_noise, steps) for steps in (0, 100, 600, 1100, 9999)] == pytest.approx(
        [1, 1, 0.6, 0.2, 0.2]
    )


def test_noise_factors_are_signed_roots_of_normal_samples():
    noise = sample_noise(torch.Generator().manual_seed(0), 100_000)
    assert (noise.mean(), (noise**2).mean(), (noise**4).mean()) == pytest.approx(
        (0, (2 / np.pi) ** 0.5, 1), abs=0.02
    )


def test_policy_is_epsilon_greedy(create_rainbow):
    agent = create_rainbow(epsilon=0.06)
    frame = agent.envs.observe()
    expected = 0.01 + 0.94 * (np.arange(6) == agent.actor.compute_q_values(frame).argmax())
    np.testing.assert_allclose(agent.actor.probabilities(frame)[0], expected)


@pytest.mark.parametrize("compiled", [True, False])
def test_non_finite_loss_raises_diverged_error(create_rainbow, compiled):
    with pytest.raises(DivergedError):
        create_rainbow(compiled=compiled, learning_rate=1e30).run_iteration(0.0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["agent.v_min=100"], "must be below agent.v_max"),
        (["agent.n_envs=8", "agent.replay_size=23"], "at least 24"),
        (["agent.multi_step=false", "agent.horizon=5"], "horizon"),
        (["agent.replay_size=1e11"], "memory"),
        (["agent.filters=8", "backend=compiled"], "16"),
    ],
)
def test_invalid_settings_are_rejected(settings_for, overrides, message):
    with pytest.raises(UsageError, match=message):
        settings_for("agent=rainbow", *overrides)


@pytest.mark.parametrize("sign", [1, -1])
def test_normalized_values_stay_inside_support(create_rainbow, sign):
    """Each episode is one truncated step, so its value is 5 times any observed return."""
    envs = partial(
        GymVectorEnv,
        lambda: gymnasium.wrappers.TransformReward(
            ConstantReward(gymnasium.spaces.Discrete(1), True), lambda reward: sign * reward
        ),
    )
    learning = {"learning_rate": 0.02, "update_every": 1, "n_envs": 2, "target_every": 20, "noisy": False}
    agent = create_rainbow(
        envs, gamma=0.8, normalize_rewards=True, atoms=21, v_min=-10, v_max=10, **learning, **SMALL
    )
    for _ in range(6):
        agent.run_iteration(0.0)
    values = agent.actor.compute_q_values(np.array([0]))
    divisor = agent.network.reward_scale.compute_divisor() * agent.state_dict()["support_scale"]["factor"]
    assert np.abs(values).max() < 9
    np.testing.assert_allclose(values * divisor, 5 * sign, rtol=0.1)
