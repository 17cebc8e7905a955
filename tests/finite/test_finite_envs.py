"""The finite-MDP vector environment, and MDPs from Gymnasium's transition tables."""

import gymnasium
import numpy as np
import pytest

from hpo_cli.envs.finite.gridworld import make_gridworld
from hpo_cli.envs.finite.gym_model import extract_mdp
from hpo_cli.envs.finite.rendering import AGENT_COLOR
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
from hpo_cli.errors import UsageError
from hpo_cli.jit.random_streams import create_rng_states

UP, DOWN, RIGHT, LEFT = np.eye(4)


def make_envs(mdp, seed=0, n_envs=8, limit=512):
    return FiniteVectorEnv(mdp, n_envs, np.random.SeedSequence(seed), limit)


def run_policy(envs, probabilities, steps):
    rng_states = create_rng_states(np.random.SeedSequence(99), envs.n_envs)
    return envs.collect_trajectories(np.tile(probabilities, (envs.mdp.n_states, 1)), steps, rng_states)


def test_gridworld_dynamics_match_paper():
    batch = run_policy(make_envs(make_gridworld(4)), [0.4, 0.1, 0.2, 0.3], 5000)
    rows, columns = divmod(batch.states, 4)
    rows = (rows - (batch.actions == 0) + (batch.actions == 1)).clip(0, 3)
    columns = (columns + (batch.actions == 2) - (batch.actions == 3)).clip(0, 3)
    assert (batch.next_states == 4 * rows + columns).all()
    assert (batch.terminated == (batch.next_states == 0)).all()
    assert set(batch.rewards.ravel()) == {1.0, -1.2}
    assert (batch.rewards > 0).mean() == pytest.approx(0.5, abs=0.01)
    assert np.bincount(batch.actions.ravel()) / 40_000 == pytest.approx([0.4, 0.1, 0.2, 0.3], abs=0.01)

    ended, next_states = batch.terminated[:, :-1], batch.states[:, 1:]
    assert (next_states == batch.next_states[:, :-1])[~ended].all()
    assert np.bincount(next_states[ended]) / ended.sum() == pytest.approx([0] + [1 / 15] * 15, abs=0.02)


def test_time_limit_truncates_unless_terminated():
    never_terminating = run_policy(make_envs(make_gridworld(4), limit=3), DOWN, 7)
    assert (never_terminating.truncated == [False, False, True, False, False, True, False]).all()
    short = run_policy(make_envs(make_gridworld(2), limit=1), UP, 20)
    assert short.terminated.any()
    assert (short.truncated != short.terminated).all()
    assert not run_policy(make_envs(make_gridworld(4), limit=None), DOWN, 1000).truncated.any()


def test_step_matches_collected_trajectories_after_resume():
    batched, stepped = make_envs(make_gridworld(4), limit=9), make_envs(make_gridworld(4), seed=1, limit=9)
    run_policy(batched, [0.25] * 4, 5)
    stepped.load_state_dict(batched.state_dict())
    batch = run_policy(batched, [0.25] * 4, 50)
    for step in range(50):
        assert (stepped.observe() == batch.states[:, step]).all()
        for column, batched_column in zip(stepped.step(batch.actions[:, step])[:4], batch[2:], strict=True):
            assert (column == batched_column[:, step]).all()


def test_rng_streams_differ_across_seeds_and_envs():
    rewards = np.concatenate(
        [run_policy(make_envs(make_gridworld(4), seed), DOWN, 64).rewards for seed in (0, 1)]
    )
    assert len(np.unique(rewards, axis=0)) == 16


def test_frozen_lake_reward_depends_on_sampled_outcome():
    mdp = extract_mdp(gymnasium.make("FrozenLake-v1", desc=["HH", "SG"]))
    batch = run_policy(make_envs(mdp), RIGHT, 2000)
    assert (batch.rewards == (batch.next_states == 3)).all()
    assert np.bincount(batch.next_states.ravel()) / 16_000 == pytest.approx(
        [1 / 3, 0, 1 / 3, 1 / 3], abs=0.02
    )


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make("Blackjack-v1"),
        lambda: gymnasium.make("Taxi-v4", fickle_passenger=True),
        lambda: gymnasium.wrappers.TransformReward(
            gymnasium.make("FrozenLake-v1"), lambda reward: reward - 0.01
        ),
    ],
)
def test_env_without_valid_table_has_no_mdp(make_env):
    assert extract_mdp(make_env()) is None


@pytest.mark.parametrize("outcomes", [[], [(1.0, 0)], [(0.5, 0, 0, False)], [(1.0, 16, 0, False)]])
def test_invalid_table_error_names_state_and_action(outcomes):
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.P[3][2] = outcomes
    with pytest.raises(UsageError, match="State 3, action 2"):
        extract_mdp(env)


def test_render_requires_grid(make_random_mdp):
    envs = make_envs(extract_mdp(gymnasium.make("CliffWalking-v1")))
    image = envs.render()
    cell_pixels = len(image) // 4
    assert image.shape == (4 * cell_pixels, 12 * cell_pixels, 3)
    assert tuple(image[-2, 2]) == AGENT_COLOR
    with pytest.raises(UsageError, match="not a grid"):
        make_envs(make_random_mdp(0).to_sparse()).render()


def test_wrapper_that_changes_transitions_has_no_mdp():
    class NeverSlips(gymnasium.Wrapper):
        def step(self, action):
            lake = self.unwrapped
            _, lake.s, reward, terminated = lake.P[lake.s][action][1]
            return lake.s, reward, terminated, False, {}

    assert extract_mdp(NeverSlips(gymnasium.make("FrozenLake-v1"))) is None
