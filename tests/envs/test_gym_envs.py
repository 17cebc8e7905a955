"""Stepping, reading and resuming Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

from hpo_cli.envs.gym import GymVectorEnv, build_spaces, make_env
from hpo_cli.errors import UsageError


class ConstantEnv(gymnasium.Env):
    """Always returns one observation, and pays the action."""

    def __init__(self, space, observation=None, actions=None):
        self.observation_space, self.observation = space, observation
        self.action_space = actions or Discrete(2)

    def reset(self, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, action, False, False, {}


class CounterEnv(ConstantEnv):
    """Counts to three in a buffer that it reuses, and then claims both kinds of end."""

    def __init__(self):
        super().__init__(Box(0, 3, (1,)), np.zeros(1, np.float32))

    def reset(self, seed=None, options=None):
        self.observation[:] = 0
        return self.observation, {}

    def step(self, action):
        self.observation += 1
        return self.observation, 1, self.observation[0] == 3, self.observation[0] == 3, {}


class Unrepeatable(ConstantEnv):
    """Samples one part of its steps from a generator that outlives it."""

    def __init__(self, part, random):
        super().__init__(Box(0, 1, (1,)), [0.0])
        self.part, self.sample_noise = part, random.random

    def step(self, action):
        sample_noise = self.sample_noise()
        return (
            [sample_noise * (self.part == "observation")],
            sample_noise * (self.part == "reward"),
            False,
            False,
            {},
        )


def open_envs(make, n_envs=1, seed=0):
    return GymVectorEnv(make, n_envs, np.random.SeedSequence(seed))


def play_randomly(envs, steps):
    actions = np.random.default_rng(0).integers(envs.spaces.n_actions, size=(steps, envs.n_envs))
    return [(*envs.step(row)[:4], envs.observe()) for row in actions]


def test_cartpole_matches_gymnasium_vector_env():
    actual = open_envs(lambda: make_env("CartPole-v1", {}, 20), 4)
    reference = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make("CartPole-v1", max_episode_steps=20)] * 4, autoreset_mode="SameStep"
    )
    first, _ = reference.reset(seed=np.random.SeedSequence(0).generate_state(4).tolist())
    assert np.array_equal(actual.observe(), first)
    ends = np.zeros(2, int)
    for actions in np.random.default_rng(0).integers(2, size=(200, 4)):
        step = actual.step(actions)
        observations, rewards, terminated, truncated, info = reference.step(actions)
        ended = terminated | truncated
        next_observations = [info["final_obs"][env] if ended[env] else observations[env] for env in range(4)]
        np.testing.assert_equal(
            step[:4], (rewards, terminated, truncated & ~terminated, np.array(next_observations))
        )
        assert np.array_equal(actual.observe(), observations)
        ends += step.terminated.sum(), step.truncated.sum()
    assert ends.min() > 0


def test_autoreset_happens_in_same_step_without_overwriting_arrays():
    _, terminated, truncated, next_observations, observed = np.array(
        [[part.item() for part in step] for step in play_randomly(open_envs(CounterEnv), 4)]
    ).T.tolist()
    assert (next_observations, observed) == ([1, 2, 3, 1], [1, 2, 0, 1])
    assert (terminated, truncated) == ([0, 0, 1, 0], [0, 0, 0, 0])


def test_sub_environment_seeds_are_distinct_across_runs():
    starts = [open_envs(lambda: make_env("CartPole-v1", {}, None), 8, seed).observe() for seed in (0, 1)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 16


def test_actions_and_observations_count_from_zero():
    envs = open_envs(lambda: ConstantEnv(Discrete(4, start=10), 12, Discrete(3, start=-1)), 3)
    step = envs.step(np.array([0, 1, 2]))
    assert envs.spaces[:3] == ("discrete", (4,), 3)
    assert (step.rewards.tolist(), step.next_observations.tolist()) == ([-1, 0, 1], [2, 2, 2])


@pytest.mark.parametrize(
    ("space", "observation", "vector"),
    [
        (Box(0, 9, (2,)), [1.5, 2], [1.5, 2]),
        (Box(0, 9, ()), 7.0, [7]),
        (Box(0, 9, (2, 3), int), [[1, 2, 3], [4, 5, 6]], [1, 2, 3, 4, 5, 6]),
        (MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (MultiDiscrete([2, 3]), np.array([1, 0]), [0, 1, 1, 0, 0]),
        (Tuple([Discrete(2), Discrete(3, start=5)]), (0, 7), [1, 0, 0, 0, 1]),
        (Dict(door=Discrete(2), place=Box(0, 9, (2,))), {"place": [3, 4], "door": 1}, [0, 1, 3, 4]),
    ],
    ids=str,
)
def test_numbers_and_categories_become_a_vector(space, observation, vector):
    envs = open_envs(lambda: ConstantEnv(space, observation))
    assert envs.spaces[:3] == ("vector", (len(vector),), 2)
    assert (envs.observe().tolist(), envs.observe().dtype) == ([vector], np.float32)


@pytest.mark.parametrize(
    ("space", "channel_axis", "dtype"),
    [
        (Box(0, 255, (12, 8, 3), np.uint8), 2, np.uint8),
        (Box(0, 255, (3, 12, 8), np.uint8), 0, np.uint8),
        (Box(0, 255, (18, 16), np.uint8), None, np.uint8),
        (Box(0, 2, (6, 7), np.uint8), None, np.float32),
        (Box(-1, 1, (1, 5, 5), np.float64), 0, np.float32),
        (Box(0, 1, (7, 7, 20), bool), 2, bool),
        (Box(0, 1, (20, 7, 7), bool), 0, bool),
        (MultiBinary([10, 10, 10]), 2, bool),
    ],
    ids=str,
)
def test_image_is_converted_to_channels_last(space, channel_axis, dtype):
    space.seed(0)
    image = space.sample()
    expected = image[..., None] if channel_axis is None else np.moveaxis(image, channel_axis, 2)
    envs = open_envs(lambda: ConstantEnv(space, image))
    assert envs.spaces[:3] == ("image", expected.shape, 2)
    np.testing.assert_array_equal(
        envs.step(np.array([0])).next_observations[0], expected.astype(dtype), strict=True
    )


@pytest.mark.parametrize(
    "space",
    [
        Text(5),
        Sequence(Discrete(2)),
        Box(0, 1, (0,)),
        Dict(order=Text(5), heading=Discrete(4)),
    ],
    ids=str,
)
def test_unsupported_observation_space_is_rejected(space):
    with pytest.raises(UsageError, match="ObservationWrapper"):
        build_spaces(ConstantEnv(space))


def test_mixed_observation_concatenates_scaled_images_and_vector():
    space = Dict(arm=Box(0, 9, (2,)), camera=Box(0, 255, (3, 4, 5), np.uint8), grip=Discrete(2))
    camera = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    envs = open_envs(lambda: ConstantEnv(space, {"arm": [3, 4], "camera": camera, "grip": 1}))
    assert (envs.spaces.kind, envs.spaces.images) == ("mixed", ((4, 5, 3),))
    assert envs.observe()[0] == pytest.approx([*np.moveaxis(camera, 0, 2).ravel() / 255, 3, 4, 0, 1])


def test_stacked_colour_frames_become_channels_and_stacked_vectors_stay_a_vector():
    frame = np.arange(90, dtype=np.uint8).reshape(6, 5, 3)
    constant_env = ConstantEnv(Box(0, 255, frame.shape, np.uint8), frame)
    envs = open_envs(lambda: gymnasium.wrappers.FrameStackObservation(constant_env, 2))
    constant_env.observation = frame + 1
    np.testing.assert_array_equal(envs.step(np.array([0]))[3][0], np.dstack([frame, frame + 1]), strict=True)
    spaces = build_spaces(make_env("CartPole-v1", {}, None, frame_stack=4))
    assert (spaces.kind, spaces.shape, spaces.original_shape) == ("vector", (16,), (4, 4))


@pytest.mark.parametrize(
    ("space", "chosen", "received"),
    [
        (Box(np.float32([0, -4, 1]), np.float32([10, 2, 1])), [-0.5, 7, 0.3], [2.5, 2, 1]),
        (Box(0, 4, (2, 2), np.float64), [-1, -0.5, 0, 1], [[0, 1], [2, 4]]),
        (Box(0, 4, ()), [0.5], 3),
        (MultiDiscrete([2, 3], start=[5, -1]), [1, 0], [6, -1]),
        (MultiBinary(3), [1, 0, 1], [1, 0, 1]),
    ],
)
def test_action_is_converted_to_action_space(space, chosen, received):
    taken = []
    env = ConstantEnv(Discrete(1), 0, space)
    env.step = lambda action: taken.append(action) or (0, 0, False, False, {})
    open_envs(lambda: env).step(np.array([chosen]))
    assert taken[0] in space and taken[0].tolist() == received


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(0, np.inf, (2,)), "unbounded"),
        (Box(0, np.finfo(np.float32).max, (2,)), "unbounded"),
        (Box(0, 5, (2,), int), "whole numbers"),
        (Dict(move=Discrete(2)), "ActionWrapper"),
    ],
    ids=str,
)
def test_unsupported_action_space_is_rejected(space, message):
    with pytest.raises(UsageError, match=message):
        build_spaces(ConstantEnv(Discrete(1), 0, space))


@pytest.mark.parametrize(
    ("space", "good", "bad", "reward", "message"),
    [
        (Box(0, 1, (2,)), [0, 0], [0, np.nan], 0, r"observation holds nan at \[1\]"),
        (Box(0, 1, (2,), np.float64), [0, 0], [1e300, 0], 0, "finite in float32"),
        (Box(0, 1, (2,)), [0, 0], [0, 0, 0], 0, r"shape \(3,\)"),
        (Box(0, 1, (2,)), [0, 0], [0, 0], -np.inf, "reward is -inf"),
        (Box(0, 1, (2,)), [0, 0], [0, 0], None, "reward is None"),
        (Box(0, 1, (2,)), [0, 0], [0, 0], [1, 2], "one number"),
        (Discrete(3), 0, 3, 0, "holds 3, outside its space of 0 to 2"),
        (Discrete(3), 0, -1, 0, "holds -1"),
        (Discrete(3), 0, 0.5, 0, "holds 0.5"),
        (Dict(gear=Discrete(3)), {"gear": 0}, {"gears": 0}, 0, r"observation\['gear'\] cannot be read"),
        (Box(0, 255, (16, 16), np.uint8), np.zeros((16, 16), np.uint8), np.eye(16), 0, "uint8"),
        (
            Box(0, 255, (16, 16), np.uint8),
            np.zeros((16, 16), np.uint8),
            np.full((16, 16), 300),
            0,
            "holds 300",
        ),
    ],
)
def test_invalid_step_error_names_sub_environment_and_step(space, good, bad, reward, message):
    made = [ConstantEnv(space, good) for _ in range(3)]
    envs = open_envs(iter(made).__next__, 3)
    play_randomly(envs, 4)
    made[1].step = lambda action: (bad, reward, False, False, {})
    with pytest.raises(UsageError, match=f"Sub-environment 1 .*step 5.*{message}"):
        play_randomly(envs, 1)


def test_large_finite_values_are_accepted():
    env = ConstantEnv(Box(0, np.inf, (2,)), [3e38, 1])
    env.step = lambda action: (env.observation, 1e99, False, False, {})
    assert open_envs(lambda: env).step(np.array([0])).rewards.tolist() == [1e99]


def test_observation_with_wrong_shape_is_rejected():
    with pytest.raises(UsageError, match=r"shape \(1,\)"):
        open_envs(lambda: ConstantEnv(Box(0, 1, (4,)), [0.5]))


@pytest.mark.parametrize("steps_before", [0, 3, 260])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "MinAtar/Asterix-v1"])
def test_saved_episodes_resume_exactly(name, steps_before, round_trip_checkpoint):
    envs, resumed = (open_envs(lambda: make_env(name, {}, 30), 3, seed) for seed in (0, 1))
    play_randomly(envs, steps_before)
    for _ in range(2):  # a resumed run can be saved again
        resumed.load_state_dict(round_trip_checkpoint(envs.state_dict()))
        assert not resumed.restarted.any()
        np.testing.assert_equal(play_randomly(resumed, 4), play_randomly(envs, 4))
        envs, resumed = resumed, envs
    np.testing.assert_equal(play_randomly(resumed, 60), play_randomly(envs, 60))


@pytest.mark.parametrize(("part", "restarted"), [("observation", True), ("reward", True), (None, False)])
def test_diverging_replay_sets_restarted(part, restarted, round_trip_checkpoint):
    random = np.random.default_rng(0)
    envs, resumed = (open_envs(lambda: Unrepeatable(part, random), 2) for _ in range(2))
    play_randomly(envs, 5)
    resumed.load_state_dict(round_trip_checkpoint(envs.state_dict()))
    assert resumed.restarted.tolist() == [restarted, restarted]
    assert resumed.observe().tolist() == [[0], [0]]


def test_early_episode_end_in_replay_sets_restarted():
    envs, resumed = (open_envs(lambda limit=limit: make_env("CartPole-v1", {}, limit)) for limit in (50, 3))
    play_randomly(envs, 5)
    resumed.load_state_dict(envs.state_dict())
    assert resumed.restarted[0]
    assert [truncated[0] for _, _, truncated, _, _ in play_randomly(resumed, 3)] == [False, False, True]
