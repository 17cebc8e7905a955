"""The selection that `device=auto` makes. `make test-cuda` checks on a GPU that a run uses that device."""

from importlib.util import find_spec

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from hpo_cli.envs.tasks import load_task
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.factory.backend import select_backend

CARTPOLE = ("env=gym", "env.id=CartPole-v1")
PONG = ("env=gym", "env.id=ALE/Pong-v5")
requires_ale = pytest.mark.skipif(not find_spec("ale_py"), reason="needs the atari extra")
LARGE = (*CARTPOLE, "agent.hidden=[1024,1024]")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (("env=breakout",), False),
        (("env=seaquest", "preset=tuned"), False),
        (("env=gridworld",), False),
        (("env=gridworld", "agent=tabular"), False),
        (CARTPOLE, False),
        (LARGE, True),
        pytest.param(PONG, True, marks=requires_ale),
    ],
)
def test_auto_prefers_gpu_only_for_large_network(overrides, expected, settings_for, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    settings = settings_for(*overrides)
    selection = select_backend(settings, load_task(settings.env), detect_gpu=True)
    assert (selection.device == "cuda") == expected


@pytest.mark.parametrize(
    "overrides", [LARGE, pytest.param(PONG, marks=requires_ale), ("env=breakout", "backend=plain")]
)
def test_multiplication_estimate_is_close_to_pytorch_count(overrides, settings_for, agent_for):
    settings = settings_for(*overrides)
    network = agent_for(*overrides).policy.network
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *network.spaces.shape))
    multiplication_count = settings.agent.batch_size * counter.get_total_flops() / 2  # half are additions
    estimate = create_agent_factory(settings, load_task(settings.env)).estimate_multiplications(
        compiled=False
    )
    assert multiplication_count / 2 < estimate < 2 * multiplication_count


def test_large_network_uses_compiled_cpu_backend_without_gpu(tmp_path, train):
    summary = train(tmp_path / "run", *LARGE, "agent.n_steps=16", "steps=256", "eval.episodes=0")
    assert (summary.status, summary.device, summary.backend) == ("finished", "cpu", "compiled")
