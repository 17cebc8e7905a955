"""Checks that `CompiledLearner` is equivalent to Rainbow's PyTorch learner. See `kernels/equivalence.py`."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.rainbow.learner import TorchLearner
from hpo_cli.agents.rainbow.network import RainbowNetwork
from hpo_cli.agents.rainbow.replay import Batch
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.kernels.actor_critic.rollout_equivalence import (
    STEP_COUNT,
    TensorPairs,
    add_reward_bonuses,
    create_probe_envs,
    pair_arrays,
)
from hpo_cli.kernels.equivalence import PROBE_BATCH_SIZE, check_equivalence, copy_with_random_weights
from hpo_cli.kernels.minatar.patches import pack_frames
from hpo_cli.kernels.rainbow.learner import CompiledLearner
from hpo_cli.protocols import Spaces
from hpo_cli.settings.agents.rainbow import RainbowSettings
from hpo_cli.utils.timing import Stopwatch

PROBE_EPSILON = 0.25


def matches_rainbow(settings: RainbowSettings, network: RainbowNetwork, games: MinAtarVectorEnv) -> bool:
    """Return True if the outputs, gradients and collected transitions of both learners agree."""

    def generate_pairs(rng: np.random.Generator) -> Iterable[tuple[Tensor, Tensor]]:
        module = copy_with_random_weights(network, network.head)
        compiled = CompiledLearner(
            settings.model_copy(update={"batch_size": PROBE_BATCH_SIZE}), deepcopy(module), games, Stopwatch()
        )
        observations = rng.random((PROBE_BATCH_SIZE, *games.spaces.shape)) < 0.2
        frames, actions = (
            pack_frames(observations).view(np.uint8),
            rng.integers(module.n_actions, size=PROBE_BATCH_SIZE),
        )
        noise = np.tile(rng.normal(size=module.noise_size).astype(np.float32), (2, 1))
        unused = np.zeros(PROBE_BATCH_SIZE)

        compiled.set_noise(noise)
        actual, actual_greedy = compiled.forward(
            Batch(unused, frames, actions, unused, unused, frames, unused)
        )
        outputs = module(
            torch.from_numpy(observations), module.compute_layer_parameters(torch.from_numpy(noise[0]))
        )
        expected = outputs[range(PROBE_BATCH_SIZE), actions]
        yield actual.detach().clone(), expected
        yield (
            actual_greedy.clone(),
            outputs[range(PROBE_BATCH_SIZE), module.select_greedy_actions(outputs, None)],
        )
        output_gradient = torch.randn(expected.shape)
        (output_gradient * actual + output_gradient * expected).sum().backward()
        compiled.apply_gradients(noise)
        exp_avg = compiled.optimizer.state_dict()["means"]  # 0.1 * gradient after the first step
        for name, parameter in module.named_parameters():
            assert parameter.grad is not None
            yield 10 * exp_avg[name], parameter.grad
        yield from _compare_acting(settings, module.eval(), games.spaces, noise, rng)

    return check_equivalence(generate_pairs)


def _compare_acting(
    settings: RainbowSettings,
    network: RainbowNetwork,
    spaces: Spaces,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> TensorPairs:
    """Yield the pairs that must agree after both learners have acted under `noise` on equal games."""
    seed = int(rng.integers(2**63))
    games, reference_games = (create_probe_envs(spaces, None, seed) for _ in range(2))
    assert isinstance(games, MinAtarVectorEnv)
    bonuses = add_reward_bonuses(reference_games, rng)
    settings = settings.model_copy(
        update={"n_envs": games.n_envs, "update_every": STEP_COUNT, "batch_size": 1}
    )
    compiled = CompiledLearner(settings, deepcopy(network), games, Stopwatch())
    reference = TorchLearner(settings, network, reference_games, "cpu", Stopwatch())
    initial_rng_states, results = rng.integers(2**63, size=games.n_envs, dtype=np.uint64), []
    for learner, missing_bonuses in ((compiled, bonuses), (reference, 0)):
        rng_states = initial_rng_states.copy()
        learner.set_noise(noise)
        learner.act(0, STEP_COUNT, PROBE_EPSILON, rng_states)
        steps = learner.steps
        rewards = [array[:, :STEP_COUNT] + missing_bonuses for array in (steps.rewards, learner.raw_rewards)]
        results.append(
            [steps.actions, *rewards, steps.terminated, steps.truncated, rng_states.view(np.uint8)]
        )
    yield from pair_arrays(*results)
