"""Data parallelism on the CPU: a minibatch is split into shards, which threads process concurrently.

The shards and their summation order do not depend on the number of cores, so neither does the result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.agents.devices import use_one_thread
from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.agents.on_policy.rollouts import RolloutBatch
from hpo_cli.networks.actor_critic import ActorCritic, Prediction
from hpo_cli.networks.normalization import RunningMoments
from hpo_cli.networks.torso import Activation, Torso

_SHARD_SIZE = 64
_SHARDABLE_LAYERS = (
    Torso,
    nn.Sequential,
    nn.ModuleList,
    nn.Conv2d,
    nn.Linear,
    nn.LayerNorm,
    Activation,
    RunningMoments,
)


def can_shard(network: ActorCritic) -> bool:
    """Return False for an unknown layer, which may mix samples (batch norm) or be random (dropout)."""
    return all(isinstance(layer, _SHARDABLE_LAYERS) for layer in network.torso.modules())


class ShardedPolicy(NeuralPolicy):
    """A policy whose forward and backward passes of an update run on `cores` threads."""

    def __init__(self, network: ActorCritic, cores: int) -> None:
        super().__init__(network)
        self._map: Callable[..., Any] = (
            ThreadPoolExecutor(cores, initializer=use_one_thread).map if cores > 1 else map
        )

    def predict(self, batch: RolloutBatch, indices: np.ndarray) -> Prediction:
        @torch.enable_grad()
        def forward_shard(shard_indices: np.ndarray) -> Tensor:
            return self._forward_minibatch(batch, shard_indices)

        shards = list(
            self._map(forward_shard, np.split(indices, range(_SHARD_SIZE, len(indices), _SHARD_SIZE)))
        )
        weights = [*self.network.torso.parameters(), *self.network.heads.parameters()]
        outputs = _ParallelConcatenate.apply(self._map, shards, *weights)
        return self.network.predict(outputs, self._to_tensor(batch.actions[indices]))


class _ParallelConcatenate(torch.autograd.Function):
    """`torch.cat(shards)`, with the backward passes of the shards run concurrently."""

    @staticmethod
    def forward(context: Any, map_: Callable[..., Any], shards: list[Tensor], *weights: Tensor) -> Tensor:
        context.inputs = map_, shards, weights
        return torch.cat(shards)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        map_, shards, weights = context.inputs
        shard_gradients = map_(
            torch.autograd.grad, shards, [weights] * len(shards), gradients[0].split(_SHARD_SIZE)
        )
        return None, None, *(sum(parts[1:], parts[0]) for parts in zip(*shard_gradients, strict=True))
