"""Rainbow's evaluation policy: epsilon-greedy at the final epsilon, and without noise."""

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.agents.actors import DiscreteActor
from hpo_cli.agents.rainbow.network import RainbowNetwork
from hpo_cli.networks.tensor_copies import copy_to_cpu
from hpo_cli.protocols import State


class RainbowActor(DiscreteActor):
    """An `Actor` that shares the online `network`, and takes a random action with probability `epsilon`."""

    def __init__(self, network: RainbowNetwork, epsilon: float, device: str = "cpu") -> None:
        self.network, self._epsilon, self._device = network, epsilon, device

    @torch.no_grad()
    def compute_q_values(self, observations: np.ndarray) -> np.ndarray:
        """Return the `[batch, action]` expected returns."""
        outputs = self.network(
            torch.tensor(observations, device=self._device), self.network.compute_layer_parameters()
        )
        return self.network.compute_q_values(outputs).numpy(force=True)

    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        values = self.compute_q_values(observations)
        legal = np.ones(values.shape, bool) if masks is None else masks
        probabilities = self._epsilon * legal / legal.sum(1, keepdims=True)
        probabilities[np.arange(len(values)), np.where(legal, values, -np.inf).argmax(1)] += 1 - self._epsilon
        return probabilities

    def act(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None = None,
    ) -> np.ndarray:
        if rng_states is None:  # with `epsilon=1` the probabilities do not identify the greedy action
            return np.where(
                True if masks is None else masks, self.compute_q_values(observations), -np.inf
            ).argmax(1)
        return super().act(observations, masks, rng_states)

    def create_greedy_module(self) -> nn.Module:
        return _GreedyModule(self.network)

    def state_dict(self) -> State:
        return copy_to_cpu(self.network.state_dict())

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state)


class _GreedyModule(nn.Module):
    def __init__(self, network: RainbowNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Tensor, masks: Tensor | None) -> Tensor:
        return self.network.select_greedy_actions(
            self.network(observations, self.network.compute_layer_parameters()), masks
        )
