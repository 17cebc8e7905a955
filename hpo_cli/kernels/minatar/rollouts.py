"""A whole MinAtar rollout in one compiled call: the games, the network and the sampling."""

from typing import NamedTuple

import numpy as np

from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.envs.minatar.engine import GameBatch, reset_game, step_game
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.jit.decorators import kernel, subroutine
from hpo_cli.kernels.actor_critic.heads import choose_action
from hpo_cli.kernels.actor_critic.network import CompiledActorCritic, UpperLayers, forward_upper_layers
from hpo_cli.kernels.minatar.incremental_forward import (
    ActivationCache,
    make_activation_cache,
    reset_cache,
    update_cache,
)
from hpo_cli.kernels.minatar.patches import (
    POSITIONS,
    PatchedFrames,
    PatchHashTable,
    count_max_frames,
    make_hash_table,
)
from hpo_cli.kernels.simd import LANES, load, store
from hpo_cli.protocols import VectorEnv

_NO_NOISE = np.zeros((0, 0, 0))


class _Network(NamedTuple):
    """The weights and work buffers for evaluating the network on one frame at a time."""

    conv: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    hash_table: PatchHashTable
    cache: ActivationCache
    layers: UpperLayers


class MinAtarCollector:
    """A `Collector` that reuses one buffer. An empty `rng_states` selects greedy actions."""

    def __init__(self, network: CompiledActorCritic, envs: VectorEnv, rng_states: np.ndarray) -> None:
        assert isinstance(envs, MinAtarVectorEnv)
        self._compiled, self._games, self._rng_states = network, envs.game_batch, rng_states
        self._n_steps = 0

    def collect(self, n_steps: int, noise: np.ndarray | None = None) -> RolloutBuffer:
        if n_steps != self._n_steps:
            self._allocate_buffers(n_steps)
        noise = _NO_NOISE if noise is None else noise
        _fill_buffer(self._network, self._games, self._rng_states, noise, self._buffer)
        return self._buffer

    def _allocate_buffers(self, n_steps: int) -> None:
        (conv, weight, bias), shape = self._compiled.first_weights, (len(self._games.frames), n_steps)
        hash_table = make_hash_table(count_max_frames(*shape, self._games.max_episode_steps))
        cache = make_activation_cache(len(hash_table.slot_indices), conv.shape[1], weight.shape[1])
        self._network = _Network(conv, weight, bias, hash_table, cache, self._compiled.make_upper_layers(1))
        rewards, output_shape = np.empty(shape), (*shape, self._compiled.n_outputs)
        self._buffer = RolloutBuffer(
            observations=PatchedFrames(hash_table, np.zeros((POSITIONS, rewards.size), np.int32)),
            masks=None,
            actions=np.empty(shape, np.int64),
            rewards=rewards,
            raw_rewards=rewards,
            terminated=np.empty(shape, bool),
            truncated=np.empty(shape, bool),
            outputs=np.empty(output_shape, np.float32),
            next_outputs=np.empty(output_shape, np.float32),
        )
        self._n_steps = n_steps


@subroutine
def _forward_frame(network: _Network, frame: np.ndarray, outputs: np.ndarray) -> None:
    update_cache(network.cache, network.hash_table, frame, network.conv, network.weight)
    for column in range(0, network.layers.inputs.shape[1], LANES):
        store(network.layers.inputs, 0, column, load(network.cache.z, 0, column, LANES))
    forward_upper_layers(network.layers, 1)
    for output in range(len(outputs)):
        outputs[output] = network.layers.buffers.outputs[0, output]


@subroutine
def _argmax_with_noise(logits: np.ndarray, noise: np.ndarray) -> int:
    argmax = 0
    for action in range(1, len(noise)):
        if logits[action] + noise[action] > logits[argmax] + noise[argmax]:
            argmax = action
    return argmax


@kernel
def _fill_buffer(
    network: _Network, games: GameBatch, rng_states: np.ndarray, noise: np.ndarray, rollout: RolloutBuffer
) -> None:
    """Run one game at a time: the incremental forward pass is fast on consecutive frames."""
    n_envs, n_steps = rollout.rewards.shape
    reset_cache(network.cache, network.hash_table, network.conv, network.weight, network.bias)
    for env in range(n_envs):
        for step in range(n_steps):
            sample_index = env * n_steps + step
            _forward_frame(network, games.frames[env], rollout.outputs[env, step])
            for position in range(POSITIONS):
                rollout.observations.patches[position, sample_index] = network.hash_table.patches[position]

            buffers = network.layers.buffers
            action = choose_action(buffers, 0, len(games.actions), rng_states, env)
            if len(noise):
                action = _argmax_with_noise(buffers.outputs[0], noise[env, step])
            reward, terminated, truncated = step_game(games, env, action)

            rollout.actions[env, step], rollout.rewards[env, step] = action, reward
            rollout.terminated[env, step], rollout.truncated[env, step] = terminated, truncated
            if truncated or step == n_steps - 1:
                _forward_frame(network, games.frames[env], rollout.next_outputs[env, step])
            if terminated or truncated:
                reset_game(games, env)
