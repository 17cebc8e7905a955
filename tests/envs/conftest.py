import io
from contextlib import ExitStack, closing

import numpy as np
import pytest
import torch

from hpo_cli.envs.gym.factory_registry import register_factory
from hpo_cli.envs.source import EnvSource
from hpo_cli.settings.envs import GymSettings


@pytest.fixture
def round_trip_checkpoint():
    """Gives a state as it comes back from disk."""

    def as_tensors(state):
        if isinstance(state, dict):
            return {key: as_tensors(value) for key, value in state.items()}
        if isinstance(state, list):
            return [as_tensors(value) for value in state]
        return torch.from_numpy(state) if isinstance(state, np.ndarray) else state

    def save_and_load(state):
        file = io.BytesIO()
        torch.save(as_tensors(state), file)
        file.seek(0)
        return torch.load(file, weights_only=True)

    return save_and_load


@pytest.fixture
def source(tmp_path):
    """`source(id or function, **settings)` gives a run's environments, which are closed after the test."""
    with ExitStack() as exit_stack:

        def create_source(env, seed=0, **settings):
            id, function = (env, None) if isinstance(env, str) else ("Python/function-v0", env)
            settings = {"kwargs": {}, "max_episode_steps": None, "masks": True} | settings
            with register_factory(id, function):
                envs = EnvSource(GymSettings(name="gym", id=id, **settings), seed, tmp_path, False)
            return exit_stack.enter_context(closing(envs))

        yield create_source


@pytest.fixture
def play():
    """`play(envs, steps)` takes random legal actions, and gives each step with what is seen after it."""

    def take_steps(envs, steps, seed=0):
        random, results = np.random.default_rng(seed), []
        for _ in range(steps):
            actions = random.random((envs.n_envs, envs.spaces.n_actions), np.float32)
            if envs.spaces.action_kind == "discrete":
                actions = (actions + (envs.get_action_masks() if envs.spaces.masked else 0)).argmax(1)
            results.append((envs.step(actions), envs.observe(), envs.get_action_masks()))
        return results

    return take_steps
