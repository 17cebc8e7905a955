"""Rainbow's training loop: act for a few steps, sample a batch, take one Adam step."""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.agents.loss_terms import mean
from hpo_cli.agents.optimizers import Optimizer
from hpo_cli.agents.rainbow.actor import RainbowActor
from hpo_cli.agents.rainbow.distributional import DistributionLoss, compute_td_loss
from hpo_cli.agents.rainbow.exploration import compute_epsilon, sample_noise
from hpo_cli.agents.rainbow.frame_store import RowLayout
from hpo_cli.agents.rainbow.network import RainbowNetwork
from hpo_cli.agents.rainbow.replay import Batch, ReplayBuffer, Transitions
from hpo_cli.agents.rainbow.support_scale import SupportScale
from hpo_cli.agents.reward_normalizer import RewardNormalizer
from hpo_cli.agents.reward_offset import is_dominant_offset
from hpo_cli.agents.reward_signal import RewardSignalMonitor
from hpo_cli.errors import DivergedError
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.networks.tensor_copies import copy_to_cpu
from hpo_cli.protocols import Actor, FinalReport, Iteration, State, VectorEnv
from hpo_cli.settings.agents.rainbow import RainbowSettings
from hpo_cli.utils.timing import Stopwatch

MAX_CLIPPED_MASS = 0.1  # the targets' probability outside the support, above which a run warns


class Learner(Protocol):
    """Runs the online and target networks on one backend. `learner.py` has the reference implementation."""

    online: RainbowNetwork
    target: RainbowNetwork
    steps: Transitions  # of this iteration, `[env, step]`
    raw_rewards: np.ndarray
    row_layout: RowLayout  # of an observation in `steps`

    @property
    def optimizer(self) -> Optimizer: ...

    def set_noise(self, noise: np.ndarray) -> None:
        """Apply `noise[0]` to the online network and `noise[1]` to the target network."""

    def act(self, start: int, stop: int, epsilon: float, rng_states: np.ndarray) -> None:
        """Step the environments with epsilon-greedy actions, and fill `steps[:, start:stop]`."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the online outputs of the actions taken, and the target outputs of greedy next actions."""

    def apply_gradients(self, next_noise: np.ndarray) -> None:
        """Take the Adam step that follows `optimizer.backward`, then apply `next_noise`."""

    def update_statistics(self) -> None:
        """Add the observations of `steps` to the online network's running statistics."""


class RainbowAgent:
    """An `Agent`. `generator` samples the weight noise, and `seeds` are for the actions and the replay."""

    def __init__(
        self,
        settings: RainbowSettings,
        learner: Learner,
        envs: VectorEnv,
        generator: torch.Generator,
        seeds: list[np.random.SeedSequence],
        stopwatch: Stopwatch,
    ) -> None:
        self.settings, self.learner, self.envs, self.network = settings, learner, envs, learner.online
        self._device, self._end_phase = self.network.head.weight.device.type, stopwatch.record_lap
        self.actor: Actor = RainbowActor(self.network, settings.epsilon, self._device)
        action_seed, replay_seed = seeds
        self._generator, self._rng_states = generator, create_rng_states(action_seed, envs.n_envs)
        self.replay = ReplayBuffer(
            settings.replay_size,
            envs.n_envs,
            learner.row_layout,
            replay_seed,
            batch_size=settings.batch_size,
            horizon=settings.return_steps,
            gamma=settings.gamma,
            priority_exponent=settings.priority_exponent if settings.prioritized else 0.0,
            importance_exponent=settings.importance_exponent,
        )
        self._loss = DistributionLoss(self.network.support) if settings.distributional else compute_td_loss
        self._episode_statistics = EpisodeStatistics(envs.n_envs)
        self._normalizer = RewardNormalizer(
            self.network.reward_scale, envs.n_envs, settings.gamma, self._should_remove_offset
        )
        self._support_scale = SupportScale(settings.v_min, settings.v_max)
        self._signal_monitor = RewardSignalMonitor()
        self._latest_update: tuple[float, Tensor] | None = None  # the last update's loss and outputs

    def run_iteration(self, progress: float) -> Iteration:
        """Take `updates_per_iteration` gradient steps, each after `update_every` environment steps."""
        settings, learner, replay, steps = self.settings, self.learner, self.replay, self.learner.steps
        noises = sample_noise(self._generator, settings.updates_per_iteration, 2, self.network.noise_size)
        learner.set_noise(noises[0])
        for index in range(settings.updates_per_iteration):
            previous_count, start = replay.added_count, index * settings.update_every
            stop, next_noise = (
                start + settings.update_every,
                noises[(index + 1) % settings.updates_per_iteration],
            )
            learner.act(start, stop, compute_epsilon(settings, previous_count), self._rng_states)
            replay.add_steps(steps, start, stop)
            self._end_phase("rollout")
            if replay.added_count > settings.warmup_steps and replay.can_sample:
                self._update_network(next_noise)
            else:
                learner.set_noise(next_noise)
            if replay.added_count // settings.target_every > previous_count // settings.target_every:
                learner.target.load_state_dict(learner.online.state_dict())
                self._support_scale.synchronize_target()
        if settings.normalize_observations:
            learner.update_statistics()
        had_offset = self._normalizer.offset.is_active
        self._normalizer.update(steps.rewards, steps.terminated, steps.truncated)
        if self._normalizer.offset.is_active != had_offset:
            self._support_scale.reset_factor()
        self._signal_monitor.update(steps.rewards, steps.terminated)
        episodes = self._episode_statistics.add(learner.raw_rewards, steps.terminated, steps.truncated)
        return Iteration(steps.actions.size, episodes)

    def _should_remove_offset(self, offset_ratio: float) -> bool:
        """Include any positive mean: while values rise from 0, an action that is not taken falls behind."""
        settings = self.settings
        if settings.distributional and not settings.v_min < 0 < settings.v_max:
            return False  # centred values have either sign
        return offset_ratio > 0 or is_dominant_offset(offset_ratio)

    def _update_network(self, next_noise: np.ndarray) -> None:
        batch = self.replay.sample(self._normalizer.offset.potentials)
        self._end_phase("replay")
        outputs, next_outputs = self.learner.forward(batch)
        self._end_phase("forward")
        losses = self._loss(outputs, next_outputs, *self._scale_targets(batch, next_outputs))
        loss_values = losses.numpy(force=True)
        self._latest_update = float(loss_values @ (batch.weights / len(loss_values))), outputs
        if not math.isfinite(self._latest_update[0]):
            raise DivergedError("The loss is no longer finite. Try a lower agent.learning_rate.")

        loss = mean(losses, weights=torch.from_numpy(batch.weights).to(self._device))
        self.learner.optimizer.backward(loss)
        self.learner.apply_gradients(next_noise)
        self.replay.update_priorities(loss_values)
        self._end_phase("replay")

    def _scale_targets(self, batch: Batch, next_outputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the batch's returns and discounts in the units of the online network's outputs."""
        if (scale := self.network.reward_scale) is None:
            return batch.returns, batch.discounts
        returns = batch.returns / scale.compute_divisor()
        if not self.settings.distributional:
            return returns, batch.discounts
        next_values = self.network.compute_q_values(next_outputs).numpy(force=True)
        return self._support_scale.rescale_targets(returns, batch.discounts, next_values)

    @torch.no_grad()
    def collect_metrics(self) -> dict[str, float]:
        if self._latest_update is None:
            return {}
        loss, outputs = self._latest_update
        metrics = {
            "loss/total": loss,
            "rainbow/mean_value": self.network.compute_q_values(outputs).mean().item(),
            "rainbow/epsilon": compute_epsilon(self.settings, self.replay.added_count),
        }
        if self.settings.noisy:
            metrics["rainbow/noise"] = self.network.head.weight_sigma.abs().mean().item()
        if self.settings.prioritized:
            metrics["rainbow/mean_weight"] = float(self.replay.batch.weights.mean())
        if isinstance(self._loss, DistributionLoss):
            metrics["rainbow/beyond_support"] = self._loss.clipped_mass
        return metrics

    def get_labels(self) -> None:
        return None

    def create_final_report(self) -> FinalReport:
        clipped_mass = self.collect_metrics().get("rainbow/beyond_support", 0.0)
        v_min, v_max = self.settings.v_min, self.settings.v_max
        note = (
            f"{clipped_mass:.0%} of the last targets lay outside {v_min:g} to {v_max:g} and were clipped. "
            "Set agent.v_min and agent.v_max to cover the discounted returns."
        )
        notes = self._signal_monitor.list_warnings("a higher agent.epsilon")
        return FinalReport(notes=((note,) if clipped_mass > MAX_CLIPPED_MASS else ()) + notes)

    def load_model(self, state: State) -> None:
        for network in (self.learner.online, self.learner.target):
            network.load_state_dict(state["model"])
        self._support_scale.reset_factor(state["support_scale"]["factor"])

    def state_dict(self) -> State:
        return {
            "model": self.actor.state_dict(),
            "target": copy_to_cpu(self.learner.target.state_dict()),
            "optimizer": self.learner.optimizer.state_dict(),
            "replay": self.replay.state_dict(),
            "envs": self.envs.state_dict(),
            "tally": self._episode_statistics.state_dict(),
            "reward_normalizer": self._normalizer.state_dict(),
            "reward_signal": self._signal_monitor.state_dict(),
            "support_scale": self._support_scale.state_dict(),
            "generator": self._generator.get_state(),
            "streams": self._rng_states.copy(),
        }

    def load_state_dict(self, state: State) -> None:
        self.actor.load_state_dict(state["model"])
        self.learner.target.load_state_dict(state["target"])
        self.learner.optimizer.load_state_dict(state["optimizer"])
        self.replay.load_state_dict(state["replay"])
        self.envs.load_state_dict(state["envs"])
        self._episode_statistics.load_state_dict(state["tally"])
        self._episode_statistics.restart_episodes(self.envs.restarted)
        self._normalizer.load_state_dict(state["reward_normalizer"])
        self._normalizer.restart_episodes(self.envs.restarted)
        self._signal_monitor.load_state_dict(state["reward_signal"])
        self._support_scale.load_state_dict(state["support_scale"])
        self.replay.truncate_episodes(self.envs.restarted)
        self._generator.set_state(state["generator"])
        self._rng_states[...] = state["streams"]
