"""A wrapper that the stored runs name. They record this file's digest, so it must not be edited."""

from collections import deque

import gymnasium
import numpy as np


class Centered(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.total, self.counts, self.recent = 0, {"steps": 0}, deque(maxlen=3)

    def observation(self, observation):
        self.total = self.total + observation
        self.counts["steps"] += 1
        self.recent.append(observation)
        return np.float32(np.mean(self.recent, 0) - self.total / self.counts["steps"])
