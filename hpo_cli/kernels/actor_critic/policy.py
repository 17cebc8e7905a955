"""`NeuralPolicy` on the compiled network, with its sampler and its collector for finite MDPs."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.agents.on_policy.rollouts import (
    Collector,
    RolloutBatch,
    RolloutBuffer,
    Sampler,
    StepwiseCollector,
)
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
from hpo_cli.jit.decorators import kernel
from hpo_cli.kernels.actor_critic import heads as head_kernels
from hpo_cli.kernels.actor_critic.first_layers import FirstLayer, OneHotLayer, PatchLayer, VectorLayer
from hpo_cli.kernels.actor_critic.network import (
    NO_MASKS,
    CompiledActorCritic,
    UpperLayers,
    forward_upper_layers,
)
from hpo_cli.networks.actor_critic import ActorCritic, Prediction
from hpo_cli.networks.sampling import add_gaussian_noise
from hpo_cli.networks.torso import Torso
from hpo_cli.protocols import VectorEnv

_NO_RNG_STATES = np.zeros(0, np.uint64)  # selects greedy actions in a kernel


class CompiledPolicy(NeuralPolicy):
    """Predicts on up to `batch_size` samples of a rollout that contains up to `n_frames` frames."""

    def __init__(self, network: ActorCritic, batch_size: int, n_frames: int) -> None:
        super().__init__(network)
        torso, kind = network.torso, network.spaces.kind
        assert isinstance(torso, Torso)
        first_layer: FirstLayer
        if kind == "image":
            first_layer = PatchLayer(torso, batch_size, n_frames)
        else:
            first_layer = OneHotLayer(torso) if kind == "discrete" else VectorLayer(torso, batch_size)
        self.compiled = CompiledActorCritic(network, first_layer, batch_size)

    def create_collector(self, envs: VectorEnv, rng_states: np.ndarray | None) -> Collector:
        if self.network.spaces.kind == "image":
            # Imported lazily, since other runs do not need the games.
            from hpo_cli.kernels.minatar.rollouts import MinAtarCollector

            return MinAtarCollector(self.compiled, envs, _NO_RNG_STATES if rng_states is None else rng_states)
        collector = StepwiseCollector(_CompiledSampler(self.compiled, envs.n_envs), envs, rng_states)
        if isinstance(envs, FiniteVectorEnv):
            return _FiniteMdpCollector(self, envs, rng_states, noise_collector=collector)
        return collector

    def predict(self, batch: RolloutBatch, indices: np.ndarray) -> Prediction:
        return self.compiled.predict(batch.observations, batch.masks, batch.actions, indices)

    def enable_training_mode(self, seed: int) -> AbstractContextManager[None]:
        return nullcontext()


class _CompiledSampler:
    """A `Sampler` for batches of exactly `n_envs` observations."""

    def __init__(self, network: CompiledActorCritic, n_envs: int) -> None:
        self._compiled, self._layers = network, network.make_upper_layers(n_envs)
        self._env_indices = np.arange(n_envs)

    def create_initial_state(self, n_envs: int) -> None:
        return None

    def sample_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        compiled, layers, indices = self._compiled, self._layers, self._env_indices
        actions = np.empty_like(indices)
        compiled.first_layer.forward(observations, indices, compiled.first_weights, layers.inputs)
        _forward_and_sample(
            layers,
            NO_MASKS if masks is None else masks,
            indices,
            _NO_RNG_STATES if rng_states is None else rng_states,
            actions,
        )
        outputs = layers.buffers.outputs[:, : compiled.n_outputs].copy()
        if layers.layout.is_categorical:
            return outputs, actions
        if rng_states is not None and compiled.network.spaces.action_kind == "continuous":
            actions = outputs[:, :-1].copy()
            add_gaussian_noise(actions, compiled.log_stds, rng_states)
            return outputs, actions
        distribution = compiled.network.create_distribution(torch.from_numpy(outputs))
        return outputs, distribution.mode().numpy() if rng_states is None else distribution.sample(rng_states)


class _FiniteMdpCollector:
    """Evaluates the network once on every state, and samples a rollout from that table in compiled code.

    A rollout with noise on the logits is delegated to `noise_collector`.
    """

    def __init__(
        self,
        sampler: Sampler,
        envs: FiniteVectorEnv,
        rng_states: np.ndarray | None,
        noise_collector: Collector,
    ) -> None:
        self._sampler, self._envs, self._rng_states = sampler, envs, rng_states
        self._noise_collector = noise_collector

    def collect(self, n_steps: int, noise: np.ndarray | None = None) -> RolloutBuffer:
        if noise is not None:
            return self._noise_collector.collect(n_steps, noise)
        envs, mdp, rng_states = self._envs, self._envs.mdp, self._rng_states
        outputs, greedy_actions = self._sampler.sample_actions(np.arange(mdp.n_states), mdp.masks, None, None)
        if rng_states is None:
            policy, rng_states = np.eye(mdp.n_actions)[greedy_actions], np.zeros(envs.n_envs, np.uint64)
        else:
            policy = torch.from_numpy(outputs[:, : mdp.n_actions]).softmax(1, torch.float64).numpy()
        steps = envs.collect_trajectories(policy, n_steps, rng_states)
        return RolloutBuffer(
            observations=steps.states,
            masks=None if mdp.masks is None else mdp.masks[steps.states],
            actions=steps.actions,
            rewards=steps.rewards,
            raw_rewards=steps.rewards,
            terminated=steps.terminated,
            truncated=steps.truncated,
            outputs=outputs[steps.states],
            next_outputs=outputs[steps.next_states],
        )


@kernel
def _forward_and_sample(
    layers: UpperLayers, masks: np.ndarray, indices: np.ndarray, rng_states: np.ndarray, actions: np.ndarray
) -> None:
    """Run the layers after the first, and fill `actions` if the distribution is categorical."""
    forward_upper_layers(layers, len(indices))
    head_kernels.fill_illegal(layers.buffers.outputs, masks, indices, head_kernels.ILLEGAL_LOGIT)
    for env in range(len(indices) if layers.layout.is_categorical else 0):
        actions[env] = head_kernels.choose_action(
            layers.buffers, env, layers.layout.n_actions, rng_states, env
        )
