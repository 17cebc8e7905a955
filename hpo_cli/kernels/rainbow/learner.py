"""Rainbow's learner on the compiled games and network. It leaves the loss to autograd."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.rainbow.exploration import sample_epsilon_greedy
from hpo_cli.agents.rainbow.frame_store import RowLayout, copy_bytes
from hpo_cli.agents.rainbow.network import RainbowNetwork
from hpo_cli.agents.rainbow.replay import Batch, Transitions, allocate_transitions
from hpo_cli.envs.minatar.engine import GameBatch, reset_game, step_game
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.jit.decorators import kernel
from hpo_cli.kernels.minatar.frame_convolution import make_receptive_fields
from hpo_cli.kernels.minatar.patches import make_conv_block
from hpo_cli.kernels.optimizers import FlatOptimizer
from hpo_cli.kernels.parameters import Block, FlatParameters
from hpo_cli.kernels.rainbow import batch as rainbow_batch
from hpo_cli.kernels.rainbow.batch import NetworkWeights, make_frame_batch, make_workspace
from hpo_cli.kernels.rainbow.head import INPUTS, OUTPUTS, AdamMoments, HeadParameters
from hpo_cli.kernels.rainbow.incremental_forward import (
    OutputCache,
    make_output_cache,
    reset_cache,
    update_cache,
)
from hpo_cli.kernels.rainbow.values import make_support, select_greedy_action
from hpo_cli.kernels.simd import LANES, aligned_zeros
from hpo_cli.settings.agents.rainbow import RainbowSettings
from hpo_cli.utils.timing import Stopwatch


class CompiledLearner:
    """The compiled implementation of Rainbow's `Learner` protocol, for MinAtar."""

    def __init__(
        self,
        settings: RainbowSettings,
        network: RainbowNetwork,
        games: MinAtarVectorEnv,
        stopwatch: Stopwatch,
    ) -> None:
        self._settings, self._game_batch, self._lap = settings, games.game_batch, stopwatch.record_lap
        self.row_layout = RowLayout(games.game_batch.frames[0].nbytes)
        self.steps = allocate_transitions(settings.iteration_shape, self.row_layout.row_bytes)
        self.raw_rewards = self.steps.rewards
        self.online, self.target = network, deepcopy(network)
        online, target = (
            FlatParameters(module, _make_blocks(network)) for module in (self.online, self.target)
        )
        self.optimizer = FlatOptimizer(online, "adam", settings.optimizer_eps, None, stopwatch)
        moments = map(online.get_block_arrays, (self.optimizer.exp_avg, self.optimizer.exp_avg_sq))
        self._moments = tuple(map(AdamMoments, *moments, strict=True))

        self._inputs, self._n_outputs = network.head.inputs, network.head.outputs
        self._online, self._target = (
            _view_weights(parameters, network, settings) for parameters in (online, target)
        )
        self._next_noise = self._online.noise.copy()
        self._workspace = make_workspace(settings.batch_size, self._online, make_support(network.support))
        self._current, self._successor = (
            make_frame_batch(settings.batch_size, self._online.head) for _ in range(2)
        )
        self._outputs = torch.from_numpy(self._current.outputs).requires_grad_()
        self._next_outputs = torch.from_numpy(self._successor.outputs)
        self._cache = make_output_cache(self._workspace)

    def set_noise(self, noise: np.ndarray) -> None:
        self._unpack_noise(noise[0], self._online.noise)
        self._unpack_noise(noise[1], self._target.noise)
        rainbow_batch.combine_weights(self._online, self._workspace.combined)

    def act(self, start: int, stop: int, epsilon: float, rng_states: np.ndarray) -> None:
        _collect_transitions(
            self._online,
            self._cache,
            self._workspace.support,
            self._game_batch,
            self.steps,
            start,
            stop,
            epsilon,
            rng_states,
        )

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        current, successor = self._current, self._successor
        current.frames[...], current.actions[...] = batch.observations.view(np.uint16), batch.actions
        successor.frames[...] = batch.next_observations.view(np.uint16)
        rainbow_batch.forward(
            self._online, self._target, self._settings.double, current, successor, self._workspace
        )
        self._outputs.grad = None
        return self._outputs, self._next_outputs

    def apply_gradients(self, next_noise: np.ndarray) -> None:
        assert self._outputs.grad is not None
        d_out = self._outputs.grad.numpy()
        coefficients = self.optimizer.begin_step(self._settings.learning_rate)
        self._unpack_noise(next_noise[0], self._next_noise)
        rainbow_batch.apply_gradients(
            self._online, self._moments, self._current, d_out, self._next_noise, self._workspace, coefficients
        )
        self._online.noise[...] = self._next_noise
        self._unpack_noise(next_noise[1], self._target.noise)
        self._lap("optimizer")  # includes the network's backward pass, which is fused with the step

    def update_statistics(self) -> None:
        """Do nothing: binary frames are not standardized."""

    def _unpack_noise(self, noise_sample: np.ndarray, noise: np.ndarray) -> None:
        if self._settings.noisy:
            noise[INPUTS, : self._inputs] = noise_sample[: self._inputs]
            noise[OUTPUTS, : self._n_outputs] = noise_sample[self._inputs :]


def _make_blocks(network: RainbowNetwork) -> list[Block]:
    """Return the blocks of the head's mu, the head's sigma, and the convolution."""
    inputs, outputs = network.head.inputs, network.head.outputs

    def make_head_block(suffix: str) -> Block:
        views = {
            f"head.weight{suffix}": lambda block: block[:, :inputs].T,
            f"head.bias{suffix}": lambda block: block[:, inputs],
        }
        return Block((outputs, inputs + LANES), views)

    sigma = make_head_block("_sigma") if network.noise_size else Block((0, inputs + LANES), {})
    filters, channels = network.get_parameter("torso.conv.weight").shape[:2]
    return [make_head_block(""), sigma, make_conv_block(channels, filters)]


def _view_weights(
    parameters: FlatParameters, network: RainbowNetwork, settings: RainbowSettings
) -> NetworkWeights:
    """Return views of `parameters` in the layout of the kernels, with a new noise buffer."""
    mu, sigma, conv = parameters.get_block_arrays(parameters.values)
    head = HeadParameters(mu, sigma, network.n_actions, network.atoms, network.dueling)
    noise = aligned_zeros(2, max(mu.shape))
    noise[INPUTS, network.head.inputs] = 1  # the input factor of the bias
    return NetworkWeights(conv, head, noise, make_receptive_fields(bool(settings.padding)))


@kernel
def _collect_transitions(
    network: NetworkWeights,
    cache: OutputCache,
    support: np.ndarray,
    game_batch: GameBatch,
    steps: Transitions,
    start: int,
    stop: int,
    epsilon: float,
    rng_states: np.ndarray,
) -> None:
    head = network.head
    reset_cache(cache)
    for env, frame in enumerate(game_batch.frames):
        for step in range(start, stop):
            update_cache(cache, network, frame)
            greedy = select_greedy_action(cache.outputs, head.atoms, support)
            action = steps.actions[env, step] = sample_epsilon_greedy(
                greedy, head.n_actions, epsilon, rng_states, env
            )
            copy_bytes(frame.view(np.uint8), steps.observations[env, step])
            reward, terminated, truncated = step_game(game_batch, env, action)
            copy_bytes(frame.view(np.uint8), steps.next_observations[env, step])
            steps.rewards[env, step] = reward
            steps.terminated[env, step], steps.truncated[env, step] = terminated, truncated
            if terminated or truncated:
                reset_game(game_batch, env)
