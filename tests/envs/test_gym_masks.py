"""Action masks, wherever an environment keeps them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.random import SeedSequence

from hpo_cli.errors import UsageError


class Seats(gymnasium.Env):
    """Take each of four seats once."""

    action_space = Discrete(4)

    def __init__(self, where="info", ends=True):
        self.where, self.ends, self.free = where, ends, np.ones(4, np.int8)
        self.observation_space = Box(0, 4, (1,))
        if where == "observation":
            self.observation_space = Dict(left=self.observation_space, action_mask=MultiBinary(4))
        if where == "method":
            self.action_masks = lambda: self.free

    def get_observation(self):
        left = np.float32([self.free.sum()])
        observation = {"left": left, "action_mask": self.free} if self.where == "observation" else left
        return observation, {"action_mask": self.free} if self.where == "info" else {}

    def reset(self, seed=None, options=None):
        self.free[:] = 1
        return self.get_observation()

    def step(self, seat):
        assert self.free[seat]
        self.free[seat] = 0
        observation, info = self.get_observation()
        return observation, 1, self.ends and not self.free.any(), False, info


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("where", ["info", "method", "observation"])
def test_mask_is_read_and_excluded_from_observation(source, where, frames):
    run = source(lambda: Seats(where), frame_stack=frames, max_episode_steps=9)
    envs = run.open_training_envs(1, SeedSequence(0))
    assert (envs.spaces.masked, envs.spaces.shape) == (True, (frames,))
    masks = [envs.step(np.array([seat])).next_masks for seat in (2, 0, 3, 1)]
    assert np.concatenate(masks).tolist() == [[1, 1, 0, 1], [0, 1, 0, 1], [0, 1, 0, 0], [1, 1, 1, 1]]
    assert envs.get_action_masks().all() and envs.get_action_masks().dtype == bool


def test_truncated_step_has_mask_of_final_observation(source):
    envs = source(Seats, max_episode_steps=1).open_training_envs(1, SeedSequence(0))
    assert envs.step(np.array([1])).next_masks.tolist() == [[1, 0, 1, 1]]
    assert envs.get_action_masks().all()


def test_mask_key_is_observed_when_masks_are_disabled(source):
    spaces = source(lambda: Seats("observation"), masks=False).task.spaces
    assert (spaces.masked, spaces.shape) == (False, (5,))


def test_mask_without_legal_action_raises_usage_error(source, play):
    envs = source(lambda: Seats(ends=False)).open_training_envs(2, SeedSequence(0))
    with pytest.raises(
        UsageError, match=r"Sub-environment 0 .* step 4: the action mask leaves no legal action"
    ):
        play(envs, 4)


def create_masked_env(mask, actions):
    env = Seats("method")
    env.action_space, env.action_masks = actions, lambda: mask
    return env


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1], (np.int8([1, 0]), np.int8([0, 1, 1]))])
def test_multi_discrete_masks_are_concatenated(source, mask):
    envs = source(lambda: create_masked_env(mask, MultiDiscrete([2, 3]))).open_training_envs(
        1, SeedSequence(0)
    )
    assert (envs.spaces.choices, envs.get_action_masks().tolist()) == ((2, 3), [[1, 0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("mask", "actions", "message"),
    [
        ([1, 1, 0, 0, 0], MultiDiscrete([2, 3]), "no legal action for choice 1"),
        ([1, 1, 1], Discrete(4), "must be 4 flags"),
        ([0, -np.inf, 0, 0], Discrete(4), "holds -inf"),
        ([0, 1, 2, 3], Discrete(4), "holds 2"),
    ],
)
def test_invalid_action_mask_raises_usage_error(source, mask, actions, message):
    with pytest.raises(UsageError, match=message):
        source(lambda: create_masked_env(mask, actions)).open_training_envs(1, SeedSequence(0))


def test_mask_missing_from_reset_is_rejected(source):
    class Late(Seats):
        def reset(self, seed=None, options=None):
            return super().reset()[0], {}

    with pytest.raises(UsageError, match="its reset does not"):
        source(Late).open_training_envs(1, SeedSequence(0))


def test_taxi_table_masks_match_environment(source, play):
    run, taxi = source("Taxi-v4"), gymnasium.make("Taxi-v4").unwrapped
    for step, states, masks in play(run.open_training_envs(3, SeedSequence(0)), 30):
        assert np.array_equal(masks, [taxi.action_mask(state) for state in states])
        assert np.array_equal(step.next_masks, [taxi.action_mask(state) for state in step.next_observations])
    assert run.task.mdp and source("Taxi-v4", masks=False).task.mdp.masks is None
