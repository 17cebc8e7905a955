"""The notes at the end of a run that has not learned."""

import gymnasium
import numpy as np
import pytest

SMALL = ("agent.n_envs=8", "agent.n_steps=16", "agent.batch_size=128")


class DecayingBandit(gymnasium.Env):
    """A bandit whose arm 1 is always the best, with a reward that decays in each episode."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action) * 0.997**self.episode_count, True, False, {}


gymnasium.register("DecayingBandit-v0", DecayingBandit)


def test_optimal_policy_under_curriculum_has_no_entropy_warning(agent_for):
    agent = agent_for(
        "env=gym",
        f"env.id={__name__}:DecayingBandit-v0",
        *SMALL,
        "agent.ent_coef=0",
        "agent.learning_rate=0.05",
    )
    returns, entropies = [], []
    for _ in range(25):
        returns.append(agent.run_iteration(0.0).episodes.returns.mean())
        entropies.append(agent.collect_metrics()["policy/entropy"])
    assert returns[-1] < returns[0] and entropies[-1] < entropies[0] / 20
    assert agent.actor.probabilities(np.zeros((1, 1), np.float32))[0, 1] > 0.99
    assert agent.create_final_report().notes == ()


@pytest.fixture
def collect_notes(agent_for, tmp_path):
    """Train on a two-state MDP in which action 1 leads to state 1, and return the notes."""

    def train_and_collect(rewards, is_terminal, *overrides):
        path = tmp_path / "mdp.npz"
        transitions, terminal = np.array([np.eye(2)] * 2), np.array([False, is_terminal])
        transitions[terminal] = 0
        np.savez(
            path,
            transitions=transitions,
            rewards=np.array([rewards] * 2),
            start=[1.0, 0.0],
            terminal=terminal,
        )
        agent = agent_for("env=mdp", f"env.path={path}", "env.max_episode_steps=5", *overrides)
        agent.run_iteration(0.0)
        agent.load_state_dict(agent.state_dict())
        return " ".join(agent.create_final_report().notes)

    return train_and_collect


@pytest.mark.parametrize("agent_name", ["hpo", "ppo", "a2c", "rainbow", "tabular"])
def test_run_without_reward_is_reported(collect_notes, agent_name):
    overrides = ["agent.advantages=sampled"] if agent_name == "tabular" else []
    notes = collect_notes([0.0, 0.0], True, f"agent={agent_name}", *overrides)
    assert "never earned a reward" in notes and "shaped reward" in notes


def test_constant_reward_is_reported_only_if_no_episode_terminates(collect_notes):
    assert "was -1 at every training step" in collect_notes([-1.0, -1.0], False)
    assert collect_notes([-1.0, -1.0], True) == ""
    assert collect_notes([0.0, 1.0], False) == ""
