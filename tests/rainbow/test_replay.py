"""The replay buffer's multi-step returns and priorities."""

import numpy as np
import pytest

from hpo_cli.agents.rainbow.frame_store import RowLayout
from hpo_cli.agents.rainbow.replay import ReplayBuffer, allocate_transitions


def create_replay(size=16, n_envs=1, batch_size=64, horizon=3, gamma=0.9, exponents=(0.5, 0.5), seed=0):
    return ReplayBuffer(
        size,
        n_envs,
        RowLayout(1),
        np.random.SeedSequence(seed),
        batch_size=batch_size,
        horizon=horizon,
        gamma=gamma,
        priority_exponent=exponents[0],
        importance_exponent=exponents[1],
    )


def add_steps(replay, rewards, terminated=(), truncated=(), first=0):
    """Add steps. Step `t` of environment `e` has observation `50 * e + t`, and the next is 100 higher."""
    rewards = np.atleast_2d(rewards)
    steps = allocate_transitions(rewards.shape, 1)
    steps.rewards[...] = rewards
    steps.actions[...] = 50 * np.arange(len(rewards))[:, None] + first + np.arange(rewards.shape[1])
    steps.observations[..., 0], steps.next_observations[..., 0] = steps.actions, steps.actions + 100
    steps.terminated[0, list(terminated)] = steps.truncated[0, list(truncated)] = True
    replay.add_steps(steps, 0, rewards.shape[1])


def sample_targets(replay):
    """Return `(return, discount, next observation)` by observation."""
    batch = replay.sample()
    assert (batch.actions == batch.observations[:, 0]).all()
    rows = zip(batch.actions, batch.returns, batch.discounts, batch.next_observations[:, 0], strict=True)
    return {int(first): pytest.approx(tuple(map(float, rest))) for first, *rest in rows}


def set_losses(replay, by_slot):
    replay.update_priorities(np.array(by_slot, np.float32)[replay.sample().slots])


def test_return_sums_horizon_rewards_once_available():
    replay = create_replay()
    add_steps(replay, [1, 2])
    assert not replay.can_sample
    add_steps(replay, [4, 8], first=2)
    assert replay.can_sample
    assert sample_targets(replay) == {0: (1 + 1.8 + 3.24, 0.729, 102), 1: (2 + 3.6 + 6.48, 0.729, 103)}


@pytest.mark.parametrize(("ending", "discounts"), [("terminated", (0, 0)), ("truncated", (0.81, 0.9))])
def test_return_stops_at_episode_end_and_bootstraps_only_if_truncated(ending, discounts):
    replay = create_replay()
    add_steps(replay, [1, 2, 4, 8, 16], **{ending: [1]})
    assert sample_targets(replay) == {
        0: (2.8, discounts[0], 101),
        1: (2, discounts[1], 101),
        2: (4 + 7.2 + 12.96, 0.729, 104),
    }


def test_returns_do_not_mix_environments():
    replay = create_replay(size=7, n_envs=2, horizon=2)
    add_steps(replay, [[1, 1, 2, 4], [10, 10, 20, 40]])
    assert sample_targets(replay) == {
        1: (2.8, 0.81, 102),
        2: (5.6, 0.81, 103),
        51: (28, 0.81, 152),
        52: (56, 0.81, 153),
    }


def test_full_buffer_evicts_oldest_without_joining_episodes():
    replay = create_replay(size=5, gamma=1.0)
    add_steps(replay, np.arange(12))
    assert sample_targets(replay) == {7: (24, 1, 109), 8: (27, 1, 110), 9: (30, 1, 111)}


def test_truncate_episodes_ends_return_at_latest_step():
    replay = create_replay(n_envs=2, horizon=2)
    add_steps(replay, [[1], [1]])
    replay.truncate_episodes(np.array([False, True]))
    add_steps(replay, [[2], [2]], first=1)
    assert sample_targets(replay) == {0: (2.8, 0.81, 101), 50: (1, 0.9, 150)}


def test_sampling_and_weights_follow_their_exponents():
    replay = create_replay(horizon=1, batch_size=210)
    add_steps(replay, [0, 0, 0])
    set_losses(replay, [1, 16, 256])
    batch = replay.sample()
    assert np.bincount(batch.slots).tolist() == [10, 40, 160]
    np.testing.assert_allclose(batch.weights, np.array([1, 0.5, 0.25])[batch.slots])


def test_new_transition_gets_max_priority():
    replay = create_replay(horizon=1, batch_size=60)
    add_steps(replay, [0, 0])
    set_losses(replay, [9, 1])
    set_losses(replay, [4, 1])
    add_steps(replay, [0], first=2)
    assert np.bincount(replay.sample().slots).tolist() == [20, 10, 30]


def test_zero_losses_give_uniform_samples_and_weights():
    replay = create_replay(horizon=1)
    add_steps(replay, [0, 0])
    set_losses(replay, [0, 0])
    batch = replay.sample()
    assert np.bincount(batch.slots).tolist() == [32, 32]
    assert (batch.weights == 1).all()


def test_zero_exponents_give_uniform_replay():
    replay = create_replay(horizon=1, exponents=(0.0, 0.0))
    add_steps(replay, [0, 0])
    set_losses(replay, [1, 100])
    batch = replay.sample()
    assert np.bincount(batch.slots).tolist() == [32, 32]
    assert (batch.weights == 1).all()


def test_restored_replay_samples_same_batches():
    replay, restored = create_replay(size=6), create_replay(size=6, seed=1)
    add_steps(replay, np.arange(9), terminated=[5])
    set_losses(replay, [0.3, 7, 2, 0.1, 5, 1])
    restored.load_state_dict(replay.state_dict())
    for buffer in (replay, restored):
        add_steps(buffer, [3], first=9)
    np.testing.assert_equal(replay.sample(), restored.sample())


def test_potentials_shape_returns_by_step_index_within_episode():
    replay = create_replay(horizon=2)
    add_steps(replay, [0, 0, 0, 0, 0, 0], terminated=[2])
    batch = replay.sample(potentials=np.array([100.0, 10.0, 1.0]))
    actual = dict(zip(batch.actions.tolist(), batch.returns.tolist(), strict=True))
    assert actual == pytest.approx({0: 0.81 - 100, 1: -10, 2: -1, 3: 0.81 - 100, 4: 0.81 - 10})
