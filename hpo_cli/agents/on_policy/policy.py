"""An actor-critic network as a policy that acts on NumPy arrays."""

from contextlib import AbstractContextManager, ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.agents.on_policy.rollouts import Collector, RolloutBatch, RolloutBuffer, StepwiseCollector
from hpo_cli.errors import UsageError
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.networks.actor_critic import ActorCritic, Prediction
from hpo_cli.networks.distributions import Gaussian
from hpo_cli.networks.seeding import seed_torch
from hpo_cli.networks.tensor_copies import copy_to_cpu
from hpo_cli.protocols import EpisodeRunner, Episodes, State, VectorEnv


class NeuralPolicy:
    """An `Actor` and a `Sampler`. The compiled backend overrides `create_collector` and `predict`."""

    def __init__(self, network: ActorCritic, device: str = "cpu") -> None:
        self.network, self.device = network.to(device).eval(), device
        self._standardizers = list(network.torso.standardizers)

    def create_collector(self, envs: VectorEnv, rng_states: np.ndarray | None) -> Collector:
        """Return a collector that samples with `rng_states`, or takes greedy actions if it is None."""
        return StepwiseCollector(self, envs, rng_states)

    def predict(self, batch: RolloutBatch, indices: np.ndarray) -> Prediction:
        """Evaluate the current network on the samples `indices` of `batch`, with gradients."""
        outputs = self._forward_minibatch(batch, indices)
        return self.network.predict(outputs, self._to_tensor(batch.actions[indices]))

    def enable_training_mode(self, seed: int) -> AbstractContextManager[object]:
        """Enable layers such as dropout, seeded with `seed`, until the returned context exits."""
        stack = ExitStack()
        stack.enter_context(seed_torch(seed, self.device))
        stack.callback(self.network.train().eval)
        return stack

    def has_statistics(self) -> bool:
        """Return True if the running observation statistics include any sample."""
        return any(standardizer.count for standardizer in self._standardizers)

    def update_statistics(self, rollout: RolloutBuffer) -> None:
        """Add the observations of `rollout` to the running statistics, if the network has any."""
        if self._standardizers:
            self.network.torso.update_statistics(torch.from_numpy(rollout.flatten().observations))

    def create_initial_state(self, n_envs: int) -> np.ndarray | None:
        return None  # the network is feedforward

    @torch.no_grad()
    def sample_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._forward(observations, masks).cpu()
        distribution = self.network.create_distribution(outputs)
        actions = distribution.mode().numpy() if rng_states is None else distribution.sample(rng_states)
        return outputs.numpy(), actions

    def act(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None = None,
    ) -> np.ndarray:
        return self.sample_actions(observations, masks, rng_states, state)[1]

    @torch.no_grad()
    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        distribution = self.network.create_distribution(self._forward(observations, masks).cpu())
        if isinstance(distribution, Gaussian):
            raise UsageError("Continuous actions have no probabilities. Call the policy for an action.")
        return distribution.compute_probabilities()

    def create_episode_runner(
        self, envs: VectorEnv, seed: np.random.SeedSequence, greedy: bool
    ) -> EpisodeRunner:
        rng_states = None if greedy else create_rng_states(seed, envs.n_envs)
        return _CollectorEpisodeRunner(self.create_collector(envs, rng_states), envs.n_envs)

    def create_greedy_module(self) -> nn.Module:
        return _GreedyModule(self.network)

    def state_dict(self) -> State:
        return copy_to_cpu(self.network.state_dict())

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state)

    def _forward(self, observations: np.ndarray, masks: np.ndarray | None) -> Tensor:
        return self.network(self._to_tensor(observations), None if masks is None else self._to_tensor(masks))

    def _forward_minibatch(self, batch: RolloutBatch, indices: np.ndarray) -> Tensor:
        masks = None if batch.masks is None else batch.masks[indices]
        return self._forward(batch.observations[indices], masks)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


class _CollectorEpisodeRunner:
    def __init__(self, collector: Collector, n_envs: int) -> None:
        self._collector, self._statistics = collector, EpisodeStatistics(n_envs)

    def run_steps(self, steps: int) -> Episodes:
        rollout = self._collector.collect(steps)
        return self._statistics.add(rollout.raw_rewards, rollout.terminated, rollout.truncated)


class _GreedyModule(nn.Module):
    def __init__(self, network: ActorCritic) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        return self.network.create_distribution(self.network(observations, masks)).mode()
