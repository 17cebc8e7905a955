"""The reference `Learner`, in PyTorch, for any environment and device."""

from copy import deepcopy
from functools import cached_property
from math import prod

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.optimizers import TorchOptimizer
from hpo_cli.agents.rainbow.exploration import sample_epsilon_greedy
from hpo_cli.agents.rainbow.frame_store import RowLayout
from hpo_cli.agents.rainbow.network import RainbowNetwork
from hpo_cli.agents.rainbow.replay import Batch, allocate_transitions
from hpo_cli.networks.seeding import seed_torch
from hpo_cli.protocols import VectorEnv
from hpo_cli.settings.agents.rainbow import RainbowSettings
from hpo_cli.utils.timing import Stopwatch

MIN_PLANE_BYTES = 64  # below this, the index of a plane costs about as much as sharing it saves


class TorchLearner:
    """Encodes an observation for the replay buffer as a row of bytes, followed by its action mask."""

    def __init__(
        self,
        settings: RainbowSettings,
        network: RainbowNetwork,
        envs: VectorEnv,
        device: str,
        stopwatch: Stopwatch,
    ) -> None:
        self._settings, self._envs, self._device = settings, envs, device
        self.online, self.target = network.to(device), deepcopy(network)
        self._stopwatch = stopwatch
        sample = envs.observe()
        self._shape, self._dtype = sample.shape[1:], sample.dtype
        self._mask_bytes = envs.spaces.n_actions * envs.spaces.masked
        body_bytes = self._encode_rows(sample, None).shape[1]
        has_planes = envs.spaces.kind == "image" and self._dtype != np.bool_
        plane_bytes = prod(self._shape[:2])  # one byte of one channel of each pixel
        if not has_planes or plane_bytes < MIN_PLANE_BYTES:
            plane_bytes = body_bytes
        self.row_layout = RowLayout(plane_bytes, body_bytes // plane_bytes, int(self._mask_bytes))
        self.steps = allocate_transitions(settings.iteration_shape, self.row_layout.row_bytes)
        self.raw_rewards = np.zeros(settings.iteration_shape)

    @cached_property
    def optimizer(self) -> TorchOptimizer:
        """Created on first use: `torch.optim` is slow to import, and the equivalence check only acts."""
        return TorchOptimizer(self.online, "adam", self._settings.optimizer_eps, None, self._stopwatch)

    def set_noise(self, noise: np.ndarray) -> None:
        online_noise, self._target_noise = self._to_tensor(noise)
        self._layers = self.online.compute_layer_parameters(online_noise)

    @torch.no_grad()
    def act(self, start: int, stop: int, epsilon: float, rng_states: np.ndarray) -> None:
        steps, n_actions = self.steps, self.online.n_actions
        for index in range(start, stop):
            observations, masks = self._envs.observe(), self._envs.get_action_masks()
            outputs = self.online(self._to_tensor(observations), self._layers)
            mask_tensor = None if masks is None else self._to_tensor(masks)
            actions = self.online.select_greedy_actions(outputs, mask_tensor).numpy(force=True)
            for env in range(len(actions)):
                legal = np.arange(n_actions) if masks is None else np.flatnonzero(masks[env])
                if (legal_index := sample_epsilon_greedy(-1, len(legal), epsilon, rng_states, env)) >= 0:
                    actions[env] = legal[legal_index]
            steps.observations[:, index] = self._encode_rows(observations, masks)
            steps.actions[:, index] = actions

            step = self._envs.step(actions)
            steps.next_observations[:, index] = self._encode_rows(step.next_observations, step.next_masks)
            steps.terminated[:, index], steps.truncated[:, index] = step.terminated, step.truncated
            steps.rewards[:, index] = step.rewards
            self.raw_rewards[:, index] = step.rewards if step.raw_rewards is None else step.raw_rewards

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        samples = torch.arange(len(batch.actions), device=self._device)
        with torch.no_grad():
            next_observations, next_masks = self._decode_rows(batch.next_observations)
            next_outputs = self.target(
                next_observations, self.target.compute_layer_parameters(self._target_noise)
            )
            selection_outputs = (
                self.online(next_observations, self._layers) if self._settings.double else next_outputs
            )
            next_outputs = next_outputs[
                samples, self.online.select_greedy_actions(selection_outputs, next_masks)
            ]
        with seed_torch(self.optimizer.step_count, self._device):  # for layers such as dropout
            outputs = self.online.train()(self._decode_rows(batch.observations)[0], self._layers)
        self.online.eval()
        return outputs[samples, self._to_tensor(batch.actions)], next_outputs

    def apply_gradients(self, next_noise: np.ndarray) -> None:
        self.optimizer.step(self._settings.learning_rate)
        self.set_noise(next_noise)

    def update_statistics(self) -> None:
        rows = self.steps.observations.reshape(self.steps.actions.size, -1)
        self.online.torso.update_statistics(self._decode_rows(rows)[0])

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _encode_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        rows = np.ascontiguousarray(observations).reshape(len(observations), -1)
        rows = np.packbits(rows, axis=1) if self._dtype == np.bool_ else rows.view(np.uint8)
        return rows if masks is None else np.concatenate([rows, masks], 1)

    def _decode_rows(self, rows: np.ndarray) -> tuple[Tensor, Tensor | None]:
        masks = None
        if self._mask_bytes:
            rows, masks = (
                rows[:, : -self._mask_bytes].copy(),
                self._to_tensor(rows[:, -self._mask_bytes :] != 0),
            )
        if self._dtype == np.bool_:
            rows = np.unpackbits(rows, axis=1, count=prod(self._shape))
        return self._to_tensor(rows.view(self._dtype).reshape(len(rows), *self._shape)), masks
