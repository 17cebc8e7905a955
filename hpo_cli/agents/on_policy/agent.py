"""The training loop of HPO, PPO and A2C: collect a rollout, then take gradient steps on its minibatches.

Read `run_iteration` and `update`. The algorithms differ only in their policy loss: see `hpo.py`, `ppo.py` and
`a2c.py`. The calls to `_end_phase`, `_metrics` and the monitors affect only the logs.
"""

import math

import numpy as np
import torch
from torch.nn.functional import mse_loss

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.agents.loss_terms import mean
from hpo_cli.agents.on_policy.action_noise import CorrelatedGumbelNoise
from hpo_cli.agents.on_policy.entropy_collapse import EntropyCollapseMonitor
from hpo_cli.agents.on_policy.kl_limit import KlLimit
from hpo_cli.agents.on_policy.metrics import UpdateMetrics
from hpo_cli.agents.on_policy.minibatches import MinibatchLoader
from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.agents.on_policy.policy_loss import PolicyLoss
from hpo_cli.agents.on_policy.returns import compute_estimates
from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.agents.on_policy.schedules import compute_scheduled_values
from hpo_cli.agents.optimizers import Optimizer
from hpo_cli.agents.reward_normalizer import RewardNormalizer
from hpo_cli.agents.reward_signal import RewardSignalMonitor
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.networks.distributions import Categorical
from hpo_cli.protocols import Actor, FinalReport, Iteration, Labels, State, VectorEnv
from hpo_cli.settings.agents.on_policy import OnPolicySettings
from hpo_cli.utils.timing import Stopwatch


class OnPolicyAgent:
    """An actor-critic `Agent`. `seeds` are for the actions, the minibatch order and the action noise."""

    def __init__(
        self,
        settings: OnPolicySettings,
        policy: NeuralPolicy,
        policy_loss: PolicyLoss,
        optimizer: Optimizer,
        envs: VectorEnv,
        seeds: list[np.random.SeedSequence],
        stopwatch: Stopwatch,
    ) -> None:
        self.settings, self.envs = settings, envs
        self.policy, self.policy_loss, self.optimizer = policy, policy_loss, optimizer
        self.actor: Actor = policy
        action_seed, shuffle_seed, noise_seed = seeds
        self._rng_states = create_rng_states(action_seed, envs.n_envs)
        self._collector = policy.create_collector(envs, self._rng_states)
        self._shuffle_rng = np.random.default_rng(shuffle_seed)
        self._loader = MinibatchLoader(settings.batch_size, self._shuffle_rng)
        minibatches_per_epoch = math.ceil(envs.n_envs * settings.n_steps / settings.batch_size)
        self._minibatch_count = settings.epochs * minibatches_per_epoch
        self._normalizer = RewardNormalizer(policy.network.reward_scale, envs.n_envs, settings.gamma)
        self._noise = None
        if settings.noise_steps > 1:
            self._noise = CorrelatedGumbelNoise(envs.n_envs, envs.spaces.n_actions, noise_seed)
        self._logit_scale = 1.0

        self._end_phase = stopwatch.record_lap
        self._episode_statistics = EpisodeStatistics(envs.n_envs)
        self._metrics = UpdateMetrics(policy, policy_loss, is_single_step=self._minibatch_count == 1)
        self._entropy_monitor = EntropyCollapseMonitor(policy.network)
        self._signal_monitor = RewardSignalMonitor()

    def run_iteration(self, progress: float) -> Iteration:
        """Collect one rollout and train on it. `progress` is the used fraction of the step budget."""
        rollout = self._collect_rollout(progress)
        episodes = self._episode_statistics.add(rollout.raw_rewards, rollout.terminated, rollout.truncated)
        self._entropy_monitor.add_episodes(episodes)
        self._signal_monitor.update(rollout.rewards, rollout.terminated)
        rewards = self._normalizer.update(rollout.rewards, rollout.terminated, rollout.truncated)
        self._end_phase("rollout")

        # The update must standardise observations as the rollout did, so the statistics change after it.
        # The first rollout had no statistics, which hardly matters to a policy that is still uniform.
        is_first_rollout = not self.policy.has_statistics()
        if is_first_rollout:
            self.policy.update_statistics(rollout)
        with self.policy.enable_training_mode(seed=int(self._rng_states[0])):
            self.update(rollout._replace(rewards=rewards), progress)
        if not is_first_rollout:
            self.policy.update_statistics(rollout)
        return Iteration(rewards.size, episodes)

    def update(self, rollout: RolloutBuffer, progress: float) -> None:
        """Take a gradient step on each minibatch of `rollout`, for `settings.epochs` epochs."""
        settings = self.settings
        scheduled = compute_scheduled_values(settings, progress)

        # Returns and advantages, which are constant during the update.
        batch = rollout.flatten()
        with torch.inference_mode():
            estimates = compute_estimates(rollout, self.policy.network, settings).to(self.policy.device)
            targets = self.policy_loss.compute_targets(estimates, progress)
        kl_limit = KlLimit(getattr(settings, "max_kl", None), estimates.log_old)
        self._metrics.begin_update(rollout, estimates, targets)
        self._entropy_monitor.add_rollout(rollout, estimates)
        self._end_phase("targets")

        for epochs_left in reversed(range(settings.epochs)):
            minibatches = self._loader.iterate_epoch(estimates.returns, targets)
            for indices, returns, batch_targets in minibatches:
                prediction = self.policy.predict(batch, indices)
                self._end_phase("forward")

                policy_losses = self.policy_loss.compute_loss(prediction, batch_targets)
                value_losses = mse_loss(prediction.value, returns, reduction="none")
                loss = mean(policy_losses) + settings.vf_coef * mean(value_losses)
                if scheduled.ent_coef:
                    loss -= scheduled.ent_coef * mean(prediction.entropy)
                if scheduled.barrier_coef:
                    loss += scheduled.barrier_coef * mean(Categorical(prediction.logits).log_barrier())

                if not kl_limit.is_exceeded(indices, prediction.log_prob):
                    self.optimizer.backward(loss)
                    gradient_norm = self.optimizer.step(scheduled.learning_rate)
                if not epochs_left:
                    self._metrics.add_minibatch(indices, prediction, policy_losses)

        if settings.weight_decay:  # once for all gradient steps, which saves passes over the weights
            decay = settings.weight_decay * scheduled.learning_rate * self._minibatch_count
            self.policy.network.torso.decay_weights(math.exp(-decay))
        self._metrics.end_update(scheduled.learning_rate, gradient_norm)
        self._end_phase("logging")

    def _collect_rollout(self, progress: float) -> RolloutBuffer:
        """Collect a rollout, applying `agent.sharpening` and `agent.noise_steps` if they are set."""
        n_steps, scheduled = self.settings.n_steps, compute_scheduled_values(self.settings, progress)
        if scheduled.sharpness != self._logit_scale:
            self.policy.network.scale_logits(scheduled.sharpness / self._logit_scale)
            self._logit_scale = scheduled.sharpness
        noise = self._noise.sample(n_steps, scheduled.noise_steps) if self._noise else None
        return self._collector.collect(n_steps, noise)

    def collect_metrics(self) -> dict[str, float]:
        metrics = self._metrics.collect_metrics()
        if "policy/entropy" in metrics:
            self._entropy_monitor.add_entropy(metrics["policy/entropy"])
        return metrics

    def get_labels(self) -> Labels | None:
        """Return the last update's advantage signs, which a finite MDP compares with the true ones."""
        latest = self._metrics.latest_update
        if latest is None or self.envs.spaces.kind != "discrete":
            return None
        batch = latest.rollout.flatten()
        signs = self.policy_loss.compute_advantages(latest.estimates).sign().numpy(force=True)
        return Labels(batch.observations, batch.actions, signs)

    def create_final_report(self) -> FinalReport:
        is_discrete = self.envs.spaces.action_kind == "discrete"
        exploration_setting = "a higher agent.noise_steps" if is_discrete else "a higher agent.ent_coef"
        notes = (
            self._signal_monitor.list_warnings(exploration_setting) or self._entropy_monitor.list_warnings()
        )
        return FinalReport({"objective_profile": self.policy_loss.compute_profile()}, notes=notes)

    def load_model(self, state: State) -> None:
        self.policy.load_state_dict(state["model"])
        self._logit_scale = state["sharpness"]  # so that further training can undo the scaling

    def state_dict(self) -> State:
        return {
            "model": self.policy.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "envs": self.envs.state_dict(),
            "tally": self._episode_statistics.state_dict(),
            "reward_normalizer": self._normalizer.state_dict(),
            "reward_signal": self._signal_monitor.state_dict(),
            "entropy_collapse": self._entropy_monitor.state_dict(),
            "monitor": self._metrics.state_dict(),
            "streams": self._rng_states.copy(),
            "shuffler": self._shuffle_rng.bit_generator.state,
            "noise": self._noise.state_dict() if self._noise else {},
            "sharpness": self._logit_scale,
        }

    def load_state_dict(self, state: State) -> None:
        self.load_model(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.envs.load_state_dict(state["envs"])
        self._episode_statistics.load_state_dict(state["tally"])
        self._episode_statistics.restart_episodes(self.envs.restarted)
        self._normalizer.load_state_dict(state["reward_normalizer"])
        self._normalizer.restart_episodes(self.envs.restarted)
        self._signal_monitor.load_state_dict(state["reward_signal"])
        self._entropy_monitor.load_state_dict(state["entropy_collapse"])
        self._metrics.load_state_dict(state["monitor"])
        self._rng_states[...] = state["streams"]
        self._shuffle_rng.bit_generator.state = state["shuffler"]
        if self._noise:
            self._noise.load_state_dict(state["noise"])
