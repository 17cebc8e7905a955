"""Exported files: their inputs, and their comparison with the policy."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.envs.gym.spaces import build_layout
from hpo_cli.errors import UsageError
from hpo_cli.inference.export import export_policy
from hpo_cli.inference.export_check import check_export, generate_samples
from hpo_cli.inference.export_module import list_inputs
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.custom import CustomTorso
from hpo_cli.networks.seeding import seed_torch
from hpo_cli.networks.torso import Torso


def build_policy(space, observations, info=None, module=None):
    """Build a policy with random weights and the statistics of `observations`."""
    env = gymnasium.Env()
    env.observation_space, env.action_space = space, Discrete(3)
    layout = build_layout(env, info, observation=observations[0])
    with seed_torch(0):
        if module is None:
            torso = Torso(layout.spaces, None, [16], normalize=True)
        else:
            torso = CustomTorso(layout.spaces, lambda space: module, "mine.network", True)
        actor = NeuralPolicy(ActorCritic(torso, "v"))
    for name, parameter in actor.network.named_parameters():
        parameter.data *= name.endswith("weight")  # without biases, the action depends on the input
    actor.network.torso.update_statistics(torch.from_numpy(layout.observations.convert(observations)))
    return SimpleNamespace(layout=layout, actor=actor, wrapped=False)


def test_onnx_file_handles_constant_inputs_offsets_and_colliding_names():
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    arrays = {
        "actions": np.zeros((40, 9000), np.float32),
        "linear": 1_700_000_000_000 + rng.integers(100, size=(40, 1)),
        "mask": 2e9 + rng.random((40, 1)),
    }
    space = Dict(actions=Box(0, 1, (9000,)), linear=Box(0, 2**62, (1,), np.int64), mask=Box(0, np.inf, (1,)))
    rows = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    policy, masks = build_policy(space, rows, {"action_mask": [1, 1, 1]}), np.ones((40, 3), bool)
    session = onnxruntime.InferenceSession(export_policy(policy, ".onnx").content)
    names = [value.name for value in session.get_inputs()]
    assert names == ["observations.actions", "linear", "observations.mask", "mask"]
    (actual,) = session.run(["actions"], dict(zip(names, [*arrays.values(), masks], strict=True)))
    expected = policy.actor.act(policy.layout.observations.convert(rows), masks, None)
    assert actual.tolist() == expected.tolist() and len(set(expected)) > 1


def test_export_that_differs_from_policy_raises_usage_error():
    class NegatesWhenExported(nn.Module):
        def forward(self, x):
            return -x if torch.compiler.is_exporting() else x

    observations = 1e6 + np.random.default_rng(0).random((20, 2))
    policy = build_policy(Box(0, np.inf, (2,), np.float64), observations, module=NegatesWhenExported())
    with pytest.raises(UsageError, match="does not act as the policy does"):
        export_policy(policy, ".pt2")


def test_check_accepts_only_tied_actions():
    policy = build_policy(Box(0, 1, (2,)), np.random.default_rng(0).random((20, 2), np.float32))
    layout, actor = policy.layout, policy.actor
    actor.network.heads.weight.data[:] = 0
    actor.network.heads.bias.data[:3] = torch.tensor([1, 1, 0.999])
    samples = generate_samples(layout, actor, list_inputs(layout, actor.create_greedy_module()))
    check_export(lambda inputs: np.full(len(inputs[0]), 1), samples, layout, actor)
    with pytest.raises(UsageError, match="gives 2 where the policy gives 0"):
        check_export(lambda inputs: np.full(len(inputs[0]), 2), samples, layout, actor)


def test_network_that_branches_on_values_raises_usage_error_without_graph_dump(capsys):
    class Branches(nn.Module):
        def forward(self, x):
            return x if x.any() else -x

    policy = build_policy(Box(0, 1, (2,)), np.eye(2, dtype=np.float32), module=Branches())
    with pytest.raises(UsageError, match="not branch on its values"):
        export_policy(policy, ".pt2")
    assert not capsys.readouterr().err
