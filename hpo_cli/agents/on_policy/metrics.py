"""The logged metrics of on-policy updates. They do not affect learning."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.on_policy.kl_limit import estimate_kl
from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.agents.on_policy.policy_loss import PolicyLoss
from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.errors import DivergedError
from hpo_cli.networks.actor_critic import Prediction
from hpo_cli.protocols import State


class UpdateInputs(NamedTuple):
    rollout: RolloutBuffer
    estimates: Estimates
    targets: Any


class UpdateMetrics:
    """Averages each update's last epoch, as Stable-Baselines3 does, until `collect_metrics` is called.

    With `is_single_step`, as in A2C, that epoch precedes the only gradient step, so `collect_metrics`
    evaluates the updated policy instead.
    """

    def __init__(self, policy: NeuralPolicy, policy_loss: PolicyLoss, is_single_step: bool) -> None:
        self._policy, self._policy_loss, self._is_single_step = policy, policy_loss, is_single_step
        self.latest_update: UpdateInputs | None = None
        self._sums: dict[str, tuple[float, int]] = {}  # by tag, with the number of updates

    def begin_update(self, rollout: RolloutBuffer, estimates: Estimates, targets: Any) -> None:
        self.latest_update = UpdateInputs(rollout, estimates, targets)
        self._sample_values = np.empty((4, rollout.rewards.size), np.float32)

    def add_minibatch(self, indices: np.ndarray, prediction: Prediction, policy_losses: Tensor) -> None:
        if not self._is_single_step:
            self._store_samples(indices, prediction, policy_losses)

    def end_update(self, learning_rate: float, gradient_norm: float) -> None:
        self._optimizer_metrics = {
            "optimizer/learning_rate": learning_rate,
            "optimizer/gradient_norm": gradient_norm,
        }
        if not self._is_single_step:
            self._accumulate_metrics()

    @torch.no_grad()
    def collect_metrics(self) -> dict[str, float]:
        """Return the means since the last call, by TensorBoard tag."""
        if self.latest_update and self._is_single_step:
            rollout, _, targets = self.latest_update
            indices = np.arange(rollout.rewards.size)
            prediction = self._policy.predict(rollout.flatten(), indices)
            self._store_samples(indices, prediction, self._policy_loss.compute_loss(prediction, targets))
            self._accumulate_metrics()
        means = {tag: total / count for tag, (total, count) in self._sums.items()}
        self._sums = {}
        return means

    def state_dict(self) -> State:
        return {"sums": dict(self._sums)}

    def load_state_dict(self, state: State) -> None:
        self.latest_update, self._sums = None, dict(state["sums"])

    def _store_samples(self, indices: np.ndarray, prediction: Prediction, policy_losses: Tensor) -> None:
        tensors = policy_losses, prediction.log_prob, prediction.value, prediction.entropy
        for row, tensor in zip(self._sample_values, tensors, strict=True):
            row[indices] = tensor.numpy(force=True)

    @torch.inference_mode()
    def _accumulate_metrics(self) -> None:
        assert self.latest_update
        _, estimates, targets = self.latest_update
        policy_losses, log_new, value, entropy = self._sample_values
        returns, critic, log_old = (
            tensor.numpy(force=True) for tensor in (estimates.returns, estimates.critic, estimates.log_old)
        )
        device = estimates.returns.device
        loss_metrics = self._policy_loss.collect_metrics(torch.from_numpy(log_new).to(device), targets)
        with np.errstate(all="ignore"):  # a non-finite loss is reported below
            samples = {
                "loss/policy": policy_losses,
                "loss/value": np.square(value - returns),
                "policy/entropy": entropy,
                "policy/kl": estimate_kl(log_new, log_old),
                **{tag: tensor.numpy(force=True) for tag, tensor in loss_metrics.items()},
            }
            mean_values = np.array(list(samples.values()), np.float64).mean(1).tolist()
            variance, residual_variance = np.array([returns, returns - critic]).var(1).tolist()
        means = dict(zip(samples, mean_values, strict=True))
        if not math.isfinite(means["loss/policy"] + means["loss/value"]):
            raise DivergedError("The loss is no longer finite. Try a lower agent.learning_rate.")
        if variance > 0:
            means["value/explained_variance"] = 1 - residual_variance / variance
        for tag, mean in (means | self._optimizer_metrics).items():
            total, count = self._sums.get(tag, (0.0, 0))
            self._sums[tag] = total + mean, count + 1
