"""What the torso passes to its layers: standardisation, axis order and frozen submodules."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from hpo_cli.envs.gym.spaces import build_layout
from hpo_cli.errors import UsageError
from hpo_cli.kernels.actor_critic.policy import CompiledPolicy
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.custom import CustomTorso
from hpo_cli.networks.torso import Torso
from hpo_cli.protocols import Spaces


def create_layout(space):
    env = gymnasium.Env()
    env.observation_space, env.action_space = space, Discrete(2)
    return build_layout(env)


def build_custom_torso(module, spaces=None, normalize=False):
    return CustomTorso(spaces or Spaces("vector", (3,), 2), lambda space: module, "mine.network", normalize)


def test_offset_and_constant_inputs_are_standardized_on_both_backends():
    signal = np.random.default_rng(0).integers(50, size=(70, 1))
    observations = np.c_[4e12 + signal, np.full(70, 0.3), np.zeros(70)]
    torso = Torso(Spaces("vector", (3,), 2, dtype="float64"), None, [16], normalize=True)
    for batch in np.split(observations, [7, 30]):
        torso.update_statistics(torch.from_numpy(batch))
    observations[:, 1:] = 0.1 + 0.2, np.sin(np.pi)
    (actual,) = torso.preprocess_observations(torch.from_numpy(observations))
    expected = np.c_[(signal - signal.mean()) / signal.std(), np.zeros((70, 2))]
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    network, rows = ActorCritic(torso, "v"), np.arange(70)
    reference = network(torch.from_numpy(observations))[:, :2].detach()
    compiled = CompiledPolicy(deepcopy(network), 70, 70).compiled
    torch.testing.assert_close(compiled.predict(observations, None, rows % 2, rows).logits, reference)


def test_small_byte_image_of_codes_is_standardized():
    torso = Torso(create_layout(Box(0, 255, (6, 6, 2), np.uint8)).spaces, 4, [8], normalize=True)
    codes = torch.from_numpy(np.random.default_rng(0).integers(3, size=(50, 6, 6, 2), dtype=np.uint8))
    torso.update_statistics(codes)
    assert torso.preprocess_observations(codes)[0].std().item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("shape", [(2, 5, 7), (5, 7, 2), (16, 17), (2, 3, 5, 7), (2, 5, 7, 3)])
def test_custom_network_gets_dict_image_in_environment_order(shape):
    space = Dict(battery=Box(0, 1, (2,)), camera=Box(0, 255, shape, np.uint8), seed=0)
    layout, observation = create_layout(space), space.sample()
    torso = build_custom_torso(nn.Identity(), layout.spaces)
    actual = torso(torch.from_numpy(layout.observations.convert([observation])))[0]
    np.testing.assert_allclose(actual, [*observation["camera"].ravel() / 255, *observation["battery"]], 1e-6)


@pytest.mark.parametrize("root_is_training", [True, False])
def test_frozen_submodule_stays_in_evaluation_mode(root_is_training):
    encoder = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout()).requires_grad_(False)
    module = nn.Sequential(encoder, nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Dropout()).train(root_is_training)
    encoder.eval()
    expected = deepcopy(encoder.state_dict())
    torso = deepcopy(build_custom_torso(module))  # as Rainbow's target network is made
    nn.Sequential(torso).train()(torch.randn(8, 3))
    torso.decay_weights(0.5)
    torch.testing.assert_close(torso.module[0].state_dict(), expected, rtol=0, atol=0)
    assert [layer.training for layer in (*torso.module[0], *torso.module[1:])] == [False] * 3 + [True] * 3
    torch.testing.assert_close(torso.module[1].weight, module[1].weight * 0.5)


def test_weight_decay_skips_layer_called_without_gradient():
    class DetachedEncoder(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).detach())

    module = DetachedEncoder(nn.Linear(3, 4), nn.Linear(4, 4))
    encoder_weight, head_weight = (layer.weight.detach().clone() for layer in module)
    build_custom_torso(module).decay_weights(0.5)
    assert torch.equal(module[0].weight, encoder_weight) and torch.equal(module[1].weight, head_weight / 2)


class IntegerInputs(nn.Module):
    def __init__(self, encode):
        super().__init__()
        self.encode = encode

    def forward(self, x):
        return self.encode(x.long()).flatten(1).float()


def test_standardized_ids_raise_usage_error_naming_the_setting():
    with pytest.raises(UsageError, match=r"agent\.normalize_observations=false"):
        build_custom_torso(IntegerInputs(nn.Embedding(20, 2)), normalize=True)
    torso = build_custom_torso(IntegerInputs(lambda ids: nn.functional.one_hot(ids, 20)), normalize=True)
    ids = torch.arange(18.0).view(6, 3)
    torso.update_statistics(ids)
    with pytest.raises(UsageError, match=r"agent\.normalize_observations=false"):
        torso(ids)
    assert build_custom_torso(IntegerInputs(nn.Embedding(20, 2)))(ids).shape == (6, 6)
