"""The factories of HPO, PPO and A2C."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING, Literal

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.factory.agents.base import BuildContext
from hpo_cli.factory.agents.neural import NeuralFactory, count_dense_weights
from hpo_cli.protocols import Actor, Agent, VectorEnv
from hpo_cli.settings.agents.on_policy import A2cSettings, HpoSettings, OnPolicySettings, PpoSettings
from hpo_cli.settings.objective import check_nonzero_gradient, get_discrete_only_reason

if TYPE_CHECKING:
    from hpo_cli.agents.on_policy.policy import NeuralPolicy
    from hpo_cli.agents.on_policy.policy_loss import PolicyLoss
    from hpo_cli.agents.optimizers import Optimizer
    from hpo_cli.networks.actor_critic import ActorCritic

CriticKind = Literal["v", "q", "dueling"]


class OnPolicyFactory[Schema: OnPolicySettings](NeuralFactory[Schema]):
    """A subclass sets `schema` and implements `create_policy_loss`."""

    def create_policy_loss(self) -> PolicyLoss:
        raise NotImplementedError

    def get_critic_kind(self) -> CriticKind:
        return "v"

    def check_settings(self) -> None:
        super().check_settings()
        settings = self.settings
        if settings.batch_size > (rollout_size := settings.n_envs * settings.n_steps):
            raise UsageError(
                f"agent.batch_size={settings.batch_size} is more than the rollout of {rollout_size} steps "
                f"(agent.n_envs={settings.n_envs} x agent.n_steps={settings.n_steps}). "
                f"Set agent.batch_size={rollout_size} or less, or make the rollout longer."
            )

    def list_ignored_keys(self) -> Iterator[tuple[str, str]]:
        yield from super().list_ignored_keys()
        if self.task.spaces.action_kind != "discrete":
            for key in ("barrier_coef", "noise_steps", "sharpening"):
                yield f"agent.{key}", "this environment's actions are not Discrete"

    def estimate_memory(self, compiled: bool) -> int:
        settings, spaces = self.settings, self.task.spaces
        input_width, widths = self.estimate_feature_count(), [*settings.hidden, 2 * spaces.n_actions + 1]
        # Weights, gradients, two moments, and a copy of three of those while a checkpoint is written.
        parameter_floats = 7 * count_dense_weights([input_width, *widths])
        if spaces.kind == "discrete":
            observation_floats = 2
        elif compiled and spaces.kind == "image":
            observation_floats = 1500 + 128 * (settings.filters or 0)  # at most 64 patches per frame
        else:
            observation_floats = prod(spaces.shape) * (1 + (spaces.dtype == "float64"))
        rollout_floats = settings.n_envs * settings.n_steps * (2 * observation_floats + 8 * widths[-1] + 32)
        activation_floats = 3 * (sum(widths) + (input_width if spaces.kind != "discrete" else 0))
        return 4 * (parameter_floats + rollout_floats + settings.batch_size * activation_floats)

    def create_actor(self, context: BuildContext) -> Actor:
        return self._create_policy(context, seed=0)

    def create_agent(self, context: BuildContext, envs: VectorEnv, seed: np.random.SeedSequence) -> Agent:
        from hpo_cli.agents.on_policy.agent import OnPolicyAgent

        self.configure_determinism(context, envs)
        weight_seed, *seeds = seed.spawn(4)
        policy = self._create_policy(context, int(weight_seed.generate_state(1, "uint64")[0]))
        optimizer = self._create_optimizer(context, policy)
        policy_loss = self.create_policy_loss()
        return OnPolicyAgent(self.settings, policy, policy_loss, optimizer, envs, seeds, context.stopwatch)

    def _create_policy(self, context: BuildContext, seed: int) -> NeuralPolicy:
        import torch

        from hpo_cli.agents.on_policy.data_parallel import ShardedPolicy, can_shard
        from hpo_cli.agents.on_policy.policy import NeuralPolicy
        from hpo_cli.networks.actor_critic import ActorCritic
        from hpo_cli.networks.seeding import seed_torch

        settings = self.settings
        with seed_torch(seed):
            torso = self.create_torso(settings.hidden, layer_norm=settings.layer_norm)
            network = ActorCritic(torso, self.get_critic_kind(), settings.normalize_rewards)
            network.initialize_weights(torch.Generator().manual_seed(seed))
        if context.should_use_kernels(lambda: self._check_equivalence(network)):
            from hpo_cli.kernels.actor_critic.policy import CompiledPolicy
            from hpo_cli.kernels.minatar.patches import count_max_frames

            max_episode_steps = self.run_settings.env.max_episode_steps or 1
            frame_count = count_max_frames(settings.n_envs, settings.n_steps, max_episode_steps)
            return CompiledPolicy(network, settings.batch_size, frame_count)
        if context.device == "cpu" and self.network_name == "strided" and can_shard(network):
            return ShardedPolicy(network, context.cores)
        return NeuralPolicy(network, context.device)

    def _check_equivalence(self, network: ActorCritic) -> bool:
        from hpo_cli.kernels.equivalence import matches_actor_critic, matches_optimizer

        return matches_actor_critic(network, self.task.mdp) and matches_optimizer(self.settings.optimizer)

    def _create_optimizer(self, context: BuildContext, policy: NeuralPolicy) -> Optimizer:
        settings = self.settings
        options = settings.optimizer, settings.optimizer_eps, settings.max_grad_norm, context.stopwatch
        if compiled := getattr(policy, "compiled", None):
            from hpo_cli.kernels.optimizers import FlatOptimizer

            return FlatOptimizer(compiled.parameters, *options, compiled.backward)
        from hpo_cli.agents.optimizers import TorchOptimizer

        return TorchOptimizer(policy.network, *options)


class HpoFactory(OnPolicyFactory[HpoSettings]):
    schema = HpoSettings

    def create_policy_loss(self) -> PolicyLoss:
        from hpo_cli.agents.on_policy.hpo import HpoLoss

        return HpoLoss(self.settings, self.create_objective())

    def get_critic_kind(self) -> CriticKind:
        return "dueling" if self.settings.dueling else "q" if self._find_q_head_setting() else "v"

    def check_settings(self) -> None:
        super().check_settings()
        run, action_kind = self.run_settings, self.task.spaces.action_kind
        assert run.classifier and run.margin and run.loss
        check_nonzero_gradient(run.margin, run.loss)
        if action_kind == "discrete":
            return
        if action_kind == "continuous" and (reason := get_discrete_only_reason(run.classifier, run.margin)):
            raise UsageError(f"This environment's actions are continuous, and {reason}. Leave it out.")
        if setting := self._find_q_head_setting():
            description = "continuous" if action_kind == "continuous" else "made of several choices"
            raise UsageError(
                f"{setting} needs a Q head, which has one output per Discrete action, and this "
                f"environment's actions are {description}. Leave it out."
            )

    def _find_q_head_setting(self) -> str | None:
        """Return the first setting that requires a Q head, as `key=value`."""
        settings, margin = self.settings, self.run_settings.margin
        candidates = {
            "margin=adaptive": margin is not None and margin.name == "adaptive",
            "agent.labels=q": settings.labels == "q",
            "agent.trace=q": settings.trace == "q",
            "agent.dueling=true": settings.dueling,
            "agent.critic=q": settings.critic == "q",
        }
        return next((setting for setting, is_set in candidates.items() if is_set), None)


class PpoFactory(OnPolicyFactory[PpoSettings]):
    schema = PpoSettings

    def create_policy_loss(self) -> PolicyLoss:
        from hpo_cli.agents.on_policy.ppo import PpoLoss

        return PpoLoss(self.settings)


class A2cFactory(OnPolicyFactory[A2cSettings]):
    schema = A2cSettings

    def create_policy_loss(self) -> PolicyLoss:
        from hpo_cli.agents.on_policy.a2c import A2cLoss

        return A2cLoss()
