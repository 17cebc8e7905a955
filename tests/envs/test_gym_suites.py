"""Atari and MiniGrid by their ids alone."""

import sys

import gymnasium
import numpy as np
import pytest
from numpy.random import SeedSequence

from hpo_cli.envs.gym import make_env
from hpo_cli.errors import UsageError


def test_atari_frame_is_area_mean_of_max_pooled_screens():
    pytest.importorskip("ale_py")
    actual = make_env("BreakoutNoFrameskip-v4", {}, None)
    game = gymnasium.make("BreakoutNoFrameskip-v4", obs_type="grayscale")
    actual.reset(seed=0), game.reset(seed=0)
    for _ in range(actual.unwrapped.ale.getEpisodeFrameNumber()):
        game.step(0)
    total = 0
    for action in np.random.default_rng(0).integers(4, size=1000):
        stack, reward, terminated, *_ = actual.step(action)
        if terminated:
            break
        screens, rewards, *_ = zip(*(game.step(action) for _ in range(4)), strict=True)
        # 210 x 160 pixels become 420 x 3,360, which is 84 x 84 blocks of 5 x 40.
        fine = np.maximum(*screens[2:]).repeat(2, 0).reshape(84, 5, 160).mean(1).repeat(21, 1)
        assert np.abs(stack[-1] - fine.reshape(84, 84, 40).mean(2)).max() < 0.501
        assert reward == sum(rewards)
        total += reward
    assert terminated and actual.unwrapped.ale.lives() == 0 and stack.shape == (4, 84, 84)


def test_atari_clips_rewards_keeps_raw_scores_and_resumes(source, play, round_trip_checkpoint):
    pytest.importorskip("ale_py")
    run = source("ALE/SpaceInvaders-v5", kwargs={"max_num_frames_per_episode": 1200})
    assert (run.task.kinds, run.task.spaces.shape) == (
        ("gym", "pixels", "atari", "clipped_rewards"),
        (84, 84, 4),
    )
    envs = run.open_training_envs(1, SeedSequence(0))
    steps = [step for step, _, _ in play(envs, 320)]
    assert max(step.rewards[0] for step in steps) == 1 < max(step.raw_rewards[0] for step in steps)
    assert sum(step.truncated[0] for step in steps) == 1
    state, expected = round_trip_checkpoint(envs.state_dict()), play(envs, 20)
    envs.load_state_dict(state)
    assert not envs.restarted.any()
    np.testing.assert_equal(play(envs, 20), expected)


def test_minigrid_codes_are_one_hot(source):
    pytest.importorskip("minigrid")
    observed = source("MiniGrid-DoorKey-5x5-v0").open_training_envs(1, SeedSequence(0)).observe()[0]
    own, _ = gymnasium.make("MiniGrid-DoorKey-5x5-v0").reset(seed=int(SeedSequence(0).generate_state(1)[0]))
    codes = np.split(observed[4:].reshape(7, 7, 21), [11, 17], axis=2)
    assert np.array_equal(np.dstack([one_hot.argmax(2) for one_hot in codes]), own["image"])
    assert observed[:4].argmax() == own["direction"] and observed.sum() == 1 + 7 * 7 * 3
    assert source("MiniGrid-DoorKey-5x5-v0", frame_stack=2).task.spaces.shape == (2 * len(observed),)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("ALE/Absent-v5", "ale_py", "atari"),
        ("AbsentNoFrameskip-v4", "ale_py", "atari"),
        ("MiniGrid-Absent-v0", "minigrid", "minigrid"),
        ("LunarLander-v3", "gymnasium.envs.box2d.lunar_lander", "box2d"),
        ("Hopper-v5", "gymnasium.envs.mujoco.hopper_v5", "mujoco"),
    ],
)
def test_missing_extra_is_named(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{extra}\]"'):
        make_env(name, {}, None)
