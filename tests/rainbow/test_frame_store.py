"""The replay buffer stores each frame once, and returns every observation unchanged."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

from hpo_cli.agents.rainbow.frame_store import RowLayout
from hpo_cli.agents.rainbow.replay import ReplayBuffer, allocate_transitions
from hpo_cli.envs.tasks import load_task
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.runs.migrations.agent_state import migrate_agent_state

STACK_SIZE, PLANE_BYTES, N_ENVS = 3, 10, 2
LAYOUT = RowLayout(PLANE_BYTES, STACK_SIZE, suffix_bytes=2)


def create_replay(size):
    options = {"horizon": 1, "gamma": 0.9, "priority_exponent": 0.0, "importance_exponent": 0.0}
    return ReplayBuffer(size, N_ENVS, LAYOUT, np.random.SeedSequence(0), batch_size=size, **options)


def generate_steps(step_count, is_stacked=True):
    """Return transitions whose action is their index in the flattened `[env, step]` arrays."""
    rng, steps = np.random.default_rng(0), allocate_transitions((N_ENVS, step_count), LAYOUT.row_bytes)
    sample_bytes = partial(rng.integers, 256, dtype=np.uint8)
    steps.actions.flat = np.arange(steps.actions.size)
    steps.truncated[:, 9::10] = True
    for env, step in np.ndindex(steps.actions.shape):
        if step % 10 == 0:
            stack = sample_bytes(size=(PLANE_BYTES, 1)).repeat(STACK_SIZE, 1)
        steps.observations[env, step] = np.append(stack, sample_bytes(size=2))
        new_planes = sample_bytes(size=(PLANE_BYTES, 1 if is_stacked else STACK_SIZE))
        stack = np.hstack([stack, new_planes])[:, -STACK_SIZE:]
        steps.next_observations[env, step] = np.append(stack, sample_bytes(size=2))
    return steps


def assert_observations_unchanged(replay, steps):
    batch = replay.sample()
    assert len(set(batch.actions)) == len(batch.actions)  # each slot once
    for name in ("observations", "next_observations"):
        np.testing.assert_equal(getattr(batch, name), np.concatenate(getattr(steps, name))[batch.actions])


def count_frames(replay):
    return len(replay.state_dict()["observations"]["frames"])


@pytest.mark.parametrize("size", [N_ENVS, 14, 40])
@pytest.mark.parametrize("is_stacked", [True, False])
def test_observations_survive_eviction_and_restore(size, is_stacked):
    steps, replay, restored = generate_steps(60, is_stacked), create_replay(size), create_replay(size)
    for step in range(33):
        replay.add_steps(steps, step, step + 1)
    restored.load_state_dict(replay.state_dict())
    for buffer in (replay, restored):
        for step in range(33, 60, 3):
            buffer.add_steps(steps, step, step + 3)
            assert_observations_unchanged(buffer, steps)
    np.testing.assert_equal(restored.state_dict(), replay.state_dict())


def test_memory_is_one_frame_per_step_and_episode():
    steps, replay = generate_steps(500), create_replay(200)
    for step in range(500):
        replay.add_steps(steps, step, step + 1)
    assert count_frames(replay) == 200 + 20
    assert len(replay._store.pool.frames) < 1.25 * 220


def test_format1_replay_migrates_to_shared_frames():
    steps, replay = generate_steps(20), create_replay(40)
    replay.add_steps(steps, 0, 20)
    names = "observations", "actions", "rewards", "terminated", "truncated", "reached"
    ring = {
        name: torch.tensor(np.concatenate(array.swapaxes(0, 1)))
        for name, array in zip(names, steps, strict=True)
    }
    agent = {"optimizer": {}, "target": {}, "tally": {"lengths": torch.zeros(N_ENVS, dtype=torch.int64)}}
    agent["replay"] = replay.state_dict() | {"ring": ring}
    migrate_agent_state({"model": {}, "agent": agent, "steps": 40})
    migrated = create_replay(40)
    migrated.load_state_dict(agent["replay"])
    assert_observations_unchanged(migrated, steps)
    assert count_frames(migrated) == 40 + 4


class Noise(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, dtype):
        self.observation_space = gymnasium.spaces.Box(0, 255, (40, 40), dtype, seed=0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


gymnasium.register("NoiseFrames-v0", Noise)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_agent_stores_and_estimates_one_frame_per_step(agent_for, settings_for, dtype):
    overrides = (
        "agent=rainbow",
        "env=gym",
        f"env.id={__name__}:NoiseFrames-v0",
        f"env.kwargs.dtype={dtype}",
        "env.frame_stack=4",
    )
    agent = agent_for(*overrides)
    step_count = agent.run_iteration(0.0).steps
    frame_bytes = agent.envs.observe().nbytes // 4
    assert agent.replay.state_dict()["observations"]["frames"].nbytes <= (step_count + 4) * frame_bytes

    runs = [settings_for(*overrides, f"agent.replay_size={size}") for size in (1000, 2000)]
    small, large = (create_agent_factory(run, load_task(run.env)).estimate_memory(False) for run in runs)
    assert 2 * frame_bytes < (large - small) / 1000 < 3 * frame_bytes  # the buffer and a checkpoint's copy
