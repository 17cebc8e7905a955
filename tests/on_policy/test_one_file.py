"""`examples/hpo_one_file.py` computes the same update as the agent."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples/hpo_one_file.py"
SAME_SETTINGS = (
    "env=gym variant=wae margin.alpha=0.5 agent.labels=q agent.scale_advantages=false agent.layer_norm=false "
    "agent.normalize_observations=false agent.normalize_rewards=false agent.ent_coef=0 agent.n_envs=8 "
    "agent.n_epochs=10 agent.learning_rate=1e-3 agent.gamma=0.98 agent.gae_lambda=0.8 agent.vf_coef=0.8"
)


def to_example_names(model):
    renamed = {}
    for kind in ("weight", "bias"):
        renamed |= {f"torso.{2 * index}.{kind}": model[f"torso.linear.{index}.{kind}"] for index in (0, 1)}
        renamed[f"policy.{kind}"], renamed[f"q.{kind}"] = model[f"heads.{kind}"].split(2)
    return renamed


@pytest.mark.parametrize("backend", ["compiled", "plain"])
def test_example_update_matches_agent(agent_for, backend, monkeypatch):
    example = runpy.run_path(str(EXAMPLE))
    agent = agent_for(*SAME_SETTINGS.split(), "env.max_episode_steps=20", f"backend={backend}")
    steps, step = [], agent.envs.step
    monkeypatch.setattr(agent.envs, "step", lambda actions: steps.append(step(actions)) or steps[-1])
    before, shuffle_rng = to_example_names(agent.actor.state_dict()), copy.deepcopy(agent._shuffle_rng)
    agent.run_iteration(0.0)
    buffer = agent._metrics.latest_update.rollout
    assert buffer.truncated.any() and buffer.terminated.any()

    network = example["Network"](4, 2)
    network.load_state_dict(before)
    fields = buffer.observations, buffer.actions, buffer.rewards, buffer.terminated
    next_observations = np.stack([result.next_observations for result in steps], 1)
    rollout = example["RolloutBuffer"](*map(torch.tensor, (*fields, buffer.truncated, next_observations)))
    example["update"](network, torch.optim.Adam(network.parameters(), 1e-3, eps=1e-5), rollout, shuffle_rng)
    for name, after in to_example_names(agent.actor.state_dict()).items():
        assert (network.state_dict()[name] - after).norm() < 1e-3 * (after - before[name]).norm(), name


def test_example_is_short_and_runs(capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 200
    with torch.random.fork_rng():
        runpy.run_path(str(EXAMPLE))["main"](total_steps=512)
    assert "mean return" in capsys.readouterr().out
