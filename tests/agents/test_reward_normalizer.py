"""`agent.normalize_rewards` with an offset in the rewards."""

import gymnasium
import numpy as np
import pytest
import torch

from hpo_cli.agents.reward_normalizer import RewardNormalizer
from hpo_cli.agents.reward_offset import RewardOffset, is_dominant_offset
from hpo_cli.networks.reward_scale import RewardScale
from hpo_cli.runs.checkpoints import load_checkpoint, save_checkpoint

GAMMA = 0.9


class CueMatching(gymnasium.Env):
    """Rewards `offset`, plus 1 if the action equals the cue. With `can_quit`, action 2 ends the episode."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, offset=0.0, terminates=False, can_quit=False):
        self.offset, self.terminates, self.can_quit = offset, terminates, can_quit

    def sample_observation(self):
        self.cue = self.np_random.integers(2)
        return np.eye(2, dtype=np.float32)[self.cue]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        self.step_count += 1
        has_quit, is_last = bool(self.can_quit and action == 2), self.step_count == 12
        reward = self.offset + float(action == self.cue) + 2 * has_quit
        terminated = has_quit or (is_last and self.terminates)
        return self.sample_observation(), reward, terminated, is_last and not terminated, {}

    def state_dict(self):
        return {"counters": [int(self.cue), self.step_count], "rng": self.np_random.bit_generator.state}

    def load_state_dict(self, state):
        (self.cue, self.step_count), self.np_random.bit_generator.state = (
            state["counters"],
            state["rng"],
        )


gymnasium.register("CueMatching-v0", CueMatching)


@pytest.fixture
def create_agent(agent_for):
    def create_cue_agent(*overrides, **kwargs):
        arguments = [f"env.kwargs.{name}={value}" for name, value in kwargs.items()]
        return agent_for("env=gym", f"env.id={__name__}:CueMatching-v0", "cores=1", *arguments, *overrides)

    return create_cue_agent


def train_and_get_probabilities(agent, iteration_count):
    for _ in range(iteration_count):
        agent.run_iteration(0.0)
    return agent.actor.probabilities(np.eye(2, dtype=np.float32))


@pytest.mark.parametrize(("offset", "terminates"), [(10, False), (1000, True), (-1000, True)])
def test_hpo_learns_despite_offset(create_agent, offset, terminates):
    probabilities = train_and_get_probabilities(create_agent(offset=offset, terminates=terminates), 8)
    assert probabilities.diagonal().min() > 0.8


@pytest.mark.parametrize(("offset", "should_quit"), [(50, False), (-50, True)])
def test_offset_still_decides_whether_to_end_episode(create_agent, offset, should_quit):
    probabilities = train_and_get_probabilities(create_agent(offset=offset, can_quit=True), 8)
    assert probabilities[:, 2] == pytest.approx(float(should_quit), abs=0.15)


RAINBOW = ("agent=rainbow", "agent.warmup_steps=100", "agent.hidden=[16]", "agent.learning_rate=0.01")


@pytest.mark.parametrize(("offset", "terminates"), [(0, False), (1000, True)])
def test_rainbow_learns_despite_offset(create_agent, offset, terminates):
    agent = create_agent(
        *RAINBOW, "agent.n_envs=2", "agent.epsilon=0.3", offset=offset, terminates=terminates
    )
    assert train_and_get_probabilities(agent, 12).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("overrides", [(), RAINBOW], ids=["hpo", "rainbow"])
def test_resume_with_offset_is_exact(create_agent, overrides, tmp_path):
    uninterrupted, resumed = (create_agent(*overrides, offset=50, terminates=True) for _ in range(2))
    train_and_get_probabilities(uninterrupted, 2)
    save_checkpoint(tmp_path / "latest.pt", uninterrupted.state_dict())
    resumed.load_state_dict(load_checkpoint(tmp_path / "latest.pt"))
    for agent in (uninterrupted, resumed):
        agent.run_iteration(0.0)
    torch.testing.assert_close(resumed.actor.state_dict(), uninterrupted.actor.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("gamma", [GAMMA, 1.0])
def test_shaping_shifts_return_of_every_episode_equally(gamma):
    rng = np.random.default_rng(0)
    rewards, terminated = np.resize([101.0, -99.0], (1, 300)), rng.random((1, 300)) < 0.2
    offset = RewardOffset(1, gamma, lambda offset_ratio: True)
    shifts = (rewards - offset.update(rewards, terminated, np.zeros_like(terminated)))[0]
    episodes = np.split(shifts, np.flatnonzero(terminated) + 1)[:-1]
    assert len({len(episode) for episode in episodes}) > 5 and offset.potentials[0] > 1
    return_shifts = [episode @ gamma ** np.arange(len(episode)) for episode in episodes]
    np.testing.assert_allclose(return_shifts, offset.potentials[0])


@pytest.mark.parametrize(
    "rewards", [[0.1] * 999, [-1.0] * 998 + [0.0], [1.0] * 998 + [0.0], [-16.0, -5.0, 0.0] * 333]
)
def test_rewards_without_dominant_offset_are_not_shaped(rewards):
    rewards, ended = np.array([rewards]), np.arange(999)[None] % 50 == 0
    offset = RewardOffset(1, GAMMA, is_dominant_offset)
    for _ in range(3):
        np.testing.assert_equal(offset.update(rewards, ended, np.zeros_like(ended)), rewards)


def test_survival_bonus_is_not_shaped_once_terminations_are_unpredictable():
    rng, truncated = np.random.default_rng(0), np.zeros((16, 64), bool)
    offset, rewards = RewardOffset(16, 0.99, is_dominant_offset), 1 - 0.01 * rng.random((16, 64))
    offset.update(rewards[:, :4], truncated[:, :4], truncated[:, :4])
    assert offset.is_active
    np.testing.assert_equal(offset.update(rewards, rng.random((16, 64)) < 0.05, truncated), rewards)


def test_offset_is_removed_when_rewards_first_vary_late():
    normalizer, ended = RewardNormalizer(RewardScale(), 1, GAMMA), np.zeros((1, 100), bool)
    rewards = np.full((1, 100), 500.0)
    normalizer.update(rewards, ended, ended)
    rewards[0, 40] += 1
    normalized = normalizer.update(rewards, ended, ended)[0]
    assert normalized[40] > 1 and np.abs(np.delete(normalized, 40)).max() < 0.1
