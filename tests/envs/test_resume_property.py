"""Random environments and wrappers, stopped at random steps, resume exactly. Only the public API is used."""

import sys

import numpy as np
import pytest
import torch

from hpo_cli import train

# Each defines `create_counter()`, which returns a function that counts its own calls.
COUNTERS = {
    "attribute": """
class Counter:
    count = 0
    def __call__(self):
        self.count += 1
        return self.count
create_counter = Counter
""",
    "closure": """
def create_counter():
    count = 0
    def increment():
        nonlocal count
        count += 1
        return count
    return increment
""",
    "generator": """
def create_counter():
    return (count for count in range(1, 10**9)).__next__
""",
    "global": """
count = 0
def create_counter():
    def increment():
        global count
        count += 1
        return count
    return increment
""",
}
NOISE_SOURCES = [
    "self.np_random.random()",
    "np.random.normal()",
    "random.gauss(0, 1)",
    "np.random.default_rng().random()",
    "random.Random().random()",
]
MODULE = """
import random
import gymnasium
import numpy as np
{counter}

class Stages:
    def create_stages(self):
        self.count, self.stage = create_counter(), 0

    def advance(self, event):
        if event == "{event}" and self.count() % {period} == 0:
            self.stage += 1

class StagedEnv(Stages, gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.{action_space}

    def __init__(self):
        self.create_stages()

    def observe(self):
        return np.float32([{noise}, self.stage])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.advance("reset")
        return self.observe(), {{}}

    def step(self, action):
        self.advance("step")
        return self.observe(), float(np.sum(action)) + self.stage, self.np_random.random() < 0.2, False, {{}}

class StagedWrapper(Stages, gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.create_stages()

    def reset(self, **kwargs):
        self.advance("reset")
        return self.env.reset(**kwargs)

    def step(self, action):
        self.advance("step")
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.stage + {noise}, *rest

gymnasium.registry.pop("Staged-v0", None)
gymnasium.register("Staged-v0", StagedEnv, max_episode_steps=9)
"""
TARGETS = {
    "env": ["env.id=staged:Staged-v0"],
    "wrapper": ["env.id=CartPole-v1", "env.max_episode_steps=9", "env.wrappers=staged.StagedWrapper"],
}
SCHEDULE = "agent.n_envs=3 agent.n_steps=16 agent.batch_size=48 agent.n_epochs=1 steps=288 log.every=48"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("storage", COUNTERS)
def test_resume_equals_unbroken_run(storage, target, tmp_path, monkeypatch):
    generator = np.random.default_rng([list(COUNTERS).index(storage), list(TARGETS).index(target)])
    event = generator.choice(["step", "reset"])
    source = MODULE.format(
        counter=COUNTERS[storage],
        event=event,
        period=generator.integers(2, 60 if event == "step" else 12),
        noise=generator.choice(NOISE_SOURCES),
        action_space=generator.choice(["Discrete(3)", "MultiDiscrete([2, 3])", "Box(-1, 1, (2,))"]),
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "staged.py").write_text(source)

    def train_in_new_module(directory, stop_step=np.inf, evaluation=("eval.every=140", "eval.episodes=2")):
        """A new import stands for the new process in which a run is resumed."""
        sys.modules.pop("staged", None)
        overrides = *TARGETS[target], *SCHEDULE.split(), *evaluation
        return train(*overrides, folder=directory, callback=lambda point: point["step"] < stop_step)

    expected = train_in_new_module("unbroken")
    for stop_step in sorted(generator.choice(range(48, 288, 48), 1 + (target == "env"), replace=False)):
        assert train_in_new_module("resumed", stop_step).summary.status == "interrupted"
    actual = train_in_new_module("resumed")

    assert actual.episodes.equals(expected.episodes) and actual.metrics.equals(expected.metrics)
    for name in ("latest.pt", "best.pt"):
        models = [torch.load(run.folder / "checkpoints" / name)["model"] for run in (actual, expected)]
        torch.testing.assert_close(*models, rtol=0, atol=0)
    assert train_in_new_module("unevaluated", evaluation=["eval.episodes=0"]).episodes.equals(
        expected.episodes
    )
