"""Small environments with every kind of observation, action and mask. The best action echoes a cue."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

ACTIONS = {
    "discrete": Discrete(4, start=2),
    "multi": MultiDiscrete([4, 3], start=[1, -1]),
    "binary": MultiBinary(2),
    "box": Box(np.float32([10, -3]), np.float32([30, 5])),
}
NUMBERS = Box(-np.inf, np.inf, (4,), np.float64)
OBSERVATIONS = {
    "vector": NUMBERS,
    "states": Discrete(4, start=5),
    "tuple": Tuple([Discrete(4, start=1), MultiDiscrete([2, 3]), NUMBERS]),
    "image": Box(0, 255, (3, 5, 6), np.uint8),
    "screen": Box(0, 255, (36, 40, 1), np.uint8),
    "mixed": Dict(picture=Box(0, 255, (4, 4, 2), np.uint8), numbers=NUMBERS),
}


class Echo(gymnasium.Env):
    """Observations are in the thousands, and a right action pays 500. An illegal one is an error."""

    def __init__(self, sees="vector", does="discrete", mask=None):
        self.sees, self.does, self.mask = sees, does, mask
        self.observation_space, self.action_space = OBSERVATIONS[sees], ACTIONS[does]
        self.n_choices = 7 if does == "multi" else 4
        if mask == "dict":
            self.observation_space = Dict(
                seen=self.observation_space, action_mask=MultiBinary(self.n_choices)
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._create_observation()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.does == "box":
            reward = 500 - 50 * abs(action[0] - (12 + 5 * self.cue))
        elif self.does == "binary":
            reward = 500 * (2 * action[0] + action[1] == self.cue)
        else:
            choice = np.ravel(action - self.action_space.start)[0]
            assert self.mask is None or self.legal[choice], "an illegal action"
            reward = 500 * (choice == self.cue)
        observation, info = self._create_observation()
        return observation, float(reward), bool(self.np_random.random() < 0.1), False, info

    def _create_observation(self):
        self.cue = cue = int(self.np_random.integers(4))
        self.legal = np.int8(np.arange(self.n_choices) != (cue + self.np_random.integers(1, 4)) % 4)
        numbers = 3000 + 100 * np.eye(4)[cue] + self.np_random.normal(size=4)
        if self.sees in ("image", "screen", "mixed"):
            space = OBSERVATIONS[self.sees]
            image = self.np_random.integers(
                60 * cue + 1, size=(space["picture"] if self.sees == "mixed" else space).shape, dtype=np.uint8
            )
            observed = {"picture": image, "numbers": numbers} if self.sees == "mixed" else image
        else:
            observed = {
                "vector": numbers,
                "states": cue + 5,
                "tuple": (cue + 1, np.array([cue % 2, 2]), numbers),
            }[self.sees]
        if self.mask == "dict":
            return {"seen": observed, "action_mask": self.legal}, {}
        return observed, {"action_mask": self.legal} if self.mask else {}


gymnasium.register("Echo-v0", Echo, max_episode_steps=9)


def echo(sees="vector", does="discrete", mask=None):
    """The overrides that train on it."""
    options = {"sees": sees, "does": does, "mask": mask or "null"}
    return ["env=gym", "env.id=Echo-v0", *(f"env.kwargs.{key}={value}" for key, value in options.items())]


class Dice(gymnasium.Env):
    """Samples from NumPy's global generator, and at step 20 raises, crashes or pays `fault`."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, fault=None, parent=None):
        self.fault, self.steps = fault if os.getpid() != parent else None, 0

    def reset(self, seed=None, options=None):
        return np.float32([np.random.rand()]), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 20 and self.fault == "error":
            raise ValueError("the die fell off the table")
        if self.steps == 20 and self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        reward = self.fault if self.steps == 20 and self.fault else action * np.random.rand()
        return np.float32([np.random.rand()]), reward, np.random.rand() < 0.1, False, {}


gymnasium.register("Dice-v0", Dice)
