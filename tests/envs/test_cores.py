"""Several cores change neither a run's results nor its checkpoints."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_envs import echo

from hpo_cli.agents.on_policy import data_parallel
from hpo_cli.config.plan import plan_sweep
from hpo_cli.envs import cores
from hpo_cli.errors import UsageError
from hpo_cli.runs.checkpoints import load_checkpoint, save_checkpoint

SMALL = ("agent.n_envs=5", "agent.n_steps=16", "agent.batch_size=40")
DICE = ("env=gym", "env.id=toy_envs:Dice-v0")


@pytest.mark.parametrize("run", [(*echo("tuple", "multi", "info"), "env.id=toy_envs:Echo-v0"), DICE])
def test_resume_is_exact_across_core_counts(agent_for, run, tmp_path):
    one, two, three = (agent_for(*run, *SMALL, f"cores={count}") for count in (1, 2, 3))
    for _ in range(2):
        np.testing.assert_equal(one.run_iteration(0.0), two.run_iteration(0.0))
    save_checkpoint(tmp_path / "saved.pt", two.state_dict())
    expected = two.run_iteration(0.5)
    for restored in (one, three):
        restored.load_state_dict(load_checkpoint(tmp_path / "saved.pt"))
        assert not restored.envs.restarted.any()
        np.testing.assert_equal(restored.run_iteration(0.5), expected)
        torch.testing.assert_close(restored.actor.state_dict(), two.actor.state_dict(), rtol=0, atol=0)


def test_sharded_gradients_equal_unsharded_gradients(agent_for, monkeypatch):
    run = *echo("screen", mask="info"), "env.id=toy_envs:Echo-v0", "agent.n_steps=10", "agent.batch_size=160"
    one, two = agent_for(*run, "cores=1"), agent_for(*run, "cores=2")
    monkeypatch.setattr(data_parallel, "can_shard", lambda network: False)
    whole = agent_for(*run, "cores=1")
    gradients = []
    for agent in (one, two, whole):
        monkeypatch.setattr(agent.optimizer, "step", lambda rate: 0.0)
        agent.run_iteration(0.0)
        gradients.append([parameter.grad for parameter in agent.policy.network.parameters()])
    assert type(two.policy) is data_parallel.ShardedPolicy is not type(whole.policy)
    torch.testing.assert_close(gradients[0], gradients[1], rtol=0, atol=0)
    torch.testing.assert_close(gradients[0], gradients[2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("error", "fell off the table"),
        ("crash", "ended with status -9"),
        ("nan", "Sub-environment 2"),
        ("1e200", "the reward is 1e+200, and must be a finite number within 1e+100"),
    ],
)
def test_worker_error_fails_run_with_cause(hpo, fault, message):
    options = f"env.kwargs.fault={fault}", f"env.kwargs.parent={os.getpid()}"
    result = hpo("train", *DICE, *SMALL, *options, "cores=2", "steps=500")
    assert result.code == 1
    assert message in " ".join(result.err.split())


def test_default_cores_exceed_one_only_for_single_run_on_simulator(agent_for, monkeypatch):
    pytest.importorskip("mujoco")
    from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

    monkeypatch.setattr(cores, "count_usable_cores", lambda: 2)

    def count_local_envs(*overrides):
        return len(agent_for("env=gym", *SMALL, *overrides).envs.envs.sub_envs)

    assert (count_local_envs("env.id=Hopper-v5"), count_local_envs("env.id=CartPole-v1")) == (2, 5)
    assert plan_sweep(["env=gym", "env.id=Hopper-v5", "cores=null"]).jobs[0].settings.cores == 1
    monkeypatch.setattr(HopperEnv, "_get_rew", lambda *_: (0.0, {}))  # which no worker would see
    assert count_local_envs("env.id=Hopper-v5", "env.max_episode_steps=77") == 5


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([], "compiled"),
        (["env=gym", "env.wrappers=[NormalizeObservation]"], "pools statistics"),
        (["-m", "env=gym"], "each job one core"),
    ],
)
def test_unusable_cores_are_rejected(settings_for, overrides, reason):
    with pytest.raises(UsageError, match=reason):
        settings_for(*overrides, "cores=2")


HANGING_WRAPPER = """
import ctypes, os, pathlib, gymnasium
PARENT_PID = os.getpid()

class Hanging(gymnasium.Wrapper):
    def step(self, action):
        if os.getpid() != PARENT_PID:
            pathlib.Path("partial").write_text(str(os.getpid()))
            os.rename("partial", "worker.pid")
            ctypes.PyDLL(None).sleep(60)
        return self.env.step(action)
"""
STEP_ON_TWO_CORES = """
import numpy as np
from hpo_cli.envs.source import EnvSource
from hpo_cli.settings.envs import GymSettings
settings = GymSettings(
    name="gym", id="CartPole-v1", kwargs={}, max_episode_steps=None, masks=True, wrappers=["hanging.Hanging"]
)
EnvSource(settings, 0, None, False).open_training_envs(2, np.random.SeedSequence(0), 2).step(np.zeros(2, int))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs the parent-death signal")
def test_hung_worker_exits_when_parent_is_killed(tmp_path):
    (tmp_path / "hanging.py").write_text(HANGING_WRAPPER)
    with subprocess.Popen([sys.executable, "-c", STEP_ON_TWO_CORES], cwd=tmp_path) as parent:
        while not (tmp_path / "worker.pid").exists() and parent.poll() is None:
            time.sleep(0.02)
        status_path = Path("/proc", (tmp_path / "worker.pid").read_text(), "cmdline")
        parent.kill()
    deadline = time.monotonic() + 30
    with suppress(FileNotFoundError, ProcessLookupError):
        while status_path.read_bytes():  # It is empty for a zombie.
            assert time.monotonic() < deadline
            time.sleep(0.02)
