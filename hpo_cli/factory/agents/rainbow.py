"""Rainbow's factory."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.factory.agents.base import BuildContext
from hpo_cli.factory.agents.neural import NeuralFactory, count_dense_weights
from hpo_cli.protocols import Actor, Agent, VectorEnv
from hpo_cli.settings.agents.rainbow import RainbowSettings
from hpo_cli.settings.envs import GymSettings

if TYPE_CHECKING:
    import torch

    from hpo_cli.agents.rainbow.agent import Learner
    from hpo_cli.agents.rainbow.network import RainbowNetwork

_PACKED_FRAME_BYTES = 200  # a MinAtar frame on the compiled backend
_TRANSITION_BYTES = 200  # scalars, priority and frame indices, including a checkpoint's copy

# Each key is read only if the flag has this value.
_REQUIRED_FLAGS = {
    "noise_scale": ("noisy", True),
    "epsilon_decay_steps": ("noisy", False),
    "horizon": ("multi_step", True),
    "atoms": ("distributional", True),
    "v_min": ("distributional", True),
    "v_max": ("distributional", True),
    "priority_exponent": ("prioritized", True),
    "importance_exponent": ("prioritized", True),
}


class RainbowFactory(NeuralFactory[RainbowSettings]):
    schema = RainbowSettings

    def check_settings(self) -> None:
        super().check_settings()
        if self.task.spaces.action_kind != "discrete":
            raise UsageError(
                "agent=rainbow learns one value per action, so it needs a Discrete action space. "
                "Use agent=hpo, ppo or a2c."
            )
        if self.settings.padding is None and "agent.padding" not in dict(self.list_ignored_keys()):
            raise UsageError("agent.padding must be true or false, since the observations are images.")

    def list_ignored_keys(self) -> Iterator[tuple[str, str]]:
        yield from super().list_ignored_keys()
        for key, (flag, required_value) in _REQUIRED_FLAGS.items():
            if getattr(self.settings, flag) != required_value:
                yield f"agent.{key}", f"it needs agent.{flag}={str(required_value).lower()}"

    def get_unsupported_reason(self) -> str | None:
        if "minatar" not in self.task.kinds or self.settings.hidden:
            return "it supports Rainbow only on MinAtar with agent.hidden=[]"
        return super().get_unsupported_reason()

    def estimate_memory(self, compiled: bool) -> int:
        settings, spaces = self.settings, self.task.spaces
        output_width = (spaces.n_actions + settings.dueling) * settings.outputs_per_action
        widths = [self.estimate_feature_count(), *settings.hidden, output_width]
        # Two networks, their noisy weights, a gradient, two moments, and a checkpoint's copies.
        network_bytes = 10 * 4 * count_dense_weights(widths) * (1 + settings.noisy)
        row_bytes, unique_bytes = (
            (_PACKED_FRAME_BYTES,) * 2 if compiled else self._estimate_observation_bytes()
        )
        # The buffer, which grows by an eighth at a time, and a checkpoint's copy.
        replay_bytes = (unique_bytes * 9 // 4 + _TRANSITION_BYTES) * settings.replay_size
        batch_bytes = 2 * row_bytes * (prod(settings.iteration_shape) + settings.batch_size)
        sample_bytes = 6 * 4 * (prod(spaces.shape) + sum(widths))
        return (
            network_bytes
            + replay_bytes
            + batch_bytes
            + sample_bytes * (settings.batch_size + settings.n_envs)
        )

    def create_actor(self, context: BuildContext) -> Actor:
        from hpo_cli.agents.rainbow.actor import RainbowActor

        return RainbowActor(self._create_network(seed=0)[0], self.settings.epsilon)

    def create_agent(self, context: BuildContext, envs: VectorEnv, seed: np.random.SeedSequence) -> Agent:
        from hpo_cli.agents.rainbow.agent import RainbowAgent

        self.configure_determinism(context, envs)
        network_seed, *seeds = seed.spawn(3)
        network, generator = self._create_network(int(network_seed.generate_state(1)[0]))
        learner = self._create_learner(context, network, envs)
        return RainbowAgent(self.settings, learner, envs, generator, seeds, context.stopwatch)

    def _create_network(self, seed: int) -> tuple[RainbowNetwork, torch.Generator]:
        """Return the network and the generator that initialized it, which then samples its noise."""
        import torch

        from hpo_cli.agents.rainbow.network import RainbowNetwork
        from hpo_cli.networks.seeding import seed_torch

        generator = torch.Generator().manual_seed(seed)
        with seed_torch(seed):
            torso = self.create_torso(hidden=(), padding=bool(self.settings.padding))
            return RainbowNetwork(self.settings, torso, generator).eval(), generator

    def _create_learner(self, context: BuildContext, network: RainbowNetwork, envs: VectorEnv) -> Learner:
        if context.should_use_kernels(lambda: self._check_equivalence(network, envs)):
            from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
            from hpo_cli.kernels.rainbow.learner import CompiledLearner

            assert isinstance(envs, MinAtarVectorEnv)
            return CompiledLearner(self.settings, network, envs, context.stopwatch)
        from hpo_cli.agents.rainbow.learner import TorchLearner

        return TorchLearner(self.settings, network, envs, context.device, context.stopwatch)

    def _check_equivalence(self, network: RainbowNetwork, envs: VectorEnv) -> bool:
        from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
        from hpo_cli.kernels.equivalence import matches_optimizer
        from hpo_cli.kernels.rainbow.equivalence import matches_rainbow

        assert isinstance(envs, MinAtarVectorEnv)
        return matches_rainbow(self.settings, network, envs) and matches_optimizer("adam")

    def _estimate_observation_bytes(self) -> tuple[int, int]:
        """Return the bytes of a stored observation, and those that it does not share with the previous one.

        Frames that a user's wrapper stacks are shared too, but cannot be counted in advance.
        """
        env, spaces = self.run_settings.env, self.task.spaces
        mask_bytes = spaces.n_actions * spaces.masked
        size = 8 if spaces.kind == "discrete" else prod(spaces.shape) * np.dtype(spaces.dtype).itemsize
        stack_size = 1
        if spaces.dtype == "bool":
            size = -(-size // 8)
        elif spaces.kind == "image" and isinstance(env, GymSettings):
            from hpo_cli.envs.gym.factory import ATARI_FRAMES

            has_default_stack = "clipped_rewards" in self.task.kinds  # the built-in Atari preprocessing
            stack_size = env.frame_stack or (ATARI_FRAMES if has_default_stack else 1)
        return size + mask_bytes, size // stack_size + 2 * mask_bytes
