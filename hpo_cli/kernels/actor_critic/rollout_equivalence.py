"""Short rollouts on which the compiled collectors are compared with the code in `agents/`.

They use environments of their own, so the run's environments and random streams are unaffected.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import prod

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.envs.finite.mdp import Mdp
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
from hpo_cli.kernels.actor_critic.policy import CompiledPolicy
from hpo_cli.protocols import Spaces, State, Step, VectorEnv

MAX_ENV_COUNT = 64
STEP_COUNT = 12
MAX_EPISODE_STEPS = 8  # a Breakout episode can terminate after 6

TensorPairs = Iterator[tuple[Tensor, Tensor]]  # (compiled, reference)


def compare_rollouts(
    compiled: CompiledPolicy, reference: NeuralPolicy, mdp: Mdp | None, rng: np.random.Generator
) -> TensorPairs:
    """Yield the pairs that must agree after sampled rollouts, greedy ones, and ones with noise on the logits.

    Args:
        compiled: The policy whose collector is checked.
        reference: A policy with the same weights.
        mdp: The run's finite MDP, for which there is another compiled collector, or None.
        rng: The source of all seeds.
    """
    spaces = reference.network.spaces
    n_envs = count_probe_envs(spaces)
    rng_states = rng.integers(2**63, size=n_envs, dtype=np.uint64)
    modes: list[tuple[np.ndarray | None, np.ndarray | None]] = [(rng_states, None), (None, None)]
    if spaces.action_kind == "discrete":
        modes.append((rng_states, rng.gumbel(size=(n_envs, STEP_COUNT, spaces.n_actions))))
    for initial_rng, noise in modes:
        seed = int(rng.integers(2**63))
        envs, reference_envs = (create_probe_envs(spaces, mdp, seed) for _ in range(2))
        # The compiled collectors of these environments do not call `step`.
        bonuses = np.zeros((n_envs, STEP_COUNT))
        if not isinstance(envs, RandomEnvs):
            bonuses = add_reward_bonuses(reference_envs, rng)
        actual_rng, expected_rng = (None if initial_rng is None else initial_rng.copy() for _ in range(2))
        actual = compiled.create_collector(envs, actual_rng).collect(STEP_COUNT, noise)
        expected = reference.create_collector(reference_envs, expected_rng).collect(STEP_COUNT, noise)
        actual = actual._replace(rewards=actual.rewards + bonuses, raw_rewards=actual.raw_rewards + bonuses)
        yield from pair_arrays(_list_arrays(actual), _list_arrays(expected))
        if actual_rng is not None and expected_rng is not None:  # detects any extra random sample
            yield from pair_arrays([actual_rng.view(np.uint8)], [expected_rng.view(np.uint8)])


def count_probe_envs(spaces: Spaces) -> int:
    """Use fewer for large observations, and for many actions, where rounding changes a sample more often."""
    return max(2, min(MAX_ENV_COUNT, 2**16 // prod(spaces.shape), 2**10 // int(spaces.n_actions)))


def create_probe_envs(spaces: Spaces, mdp: Mdp | None, seed: int) -> VectorEnv:
    """Return environments that have `spaces` and whose episodes end within `STEP_COUNT` steps."""
    n_envs = count_probe_envs(spaces)
    if mdp is not None:
        is_nonterminal = mdp.compute_nonterminal_mask()
        mdp = replace(mdp, start=is_nonterminal / is_nonterminal.sum())
        return FiniteVectorEnv(mdp, n_envs, np.random.SeedSequence(seed), MAX_EPISODE_STEPS)
    if spaces.kind != "image":
        return RandomEnvs(spaces, n_envs, seed)
    from hpo_cli.envs.minatar.specs import Rules  # imported late, since other runs do not need the games
    from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv

    # Breakout represents every game: it terminates soonest, and no game has fewer channels.
    games = MinAtarVectorEnv(
        "breakout", n_envs, np.random.SeedSequence(seed), Rules(False, 0.1, True, MAX_EPISODE_STEPS)
    )
    games.spaces = spaces
    games.game_batch = games.game_batch._replace(actions=games.game_batch.actions[: spaces.n_actions].copy())
    return games


def add_reward_bonuses(envs: VectorEnv, rng: np.random.Generator) -> np.ndarray:
    """Make `envs.step` add the returned `[env, step]` values, to expose any reward transformation."""
    bonuses, step_indices, original_step = _sample_rewards(rng, envs.n_envs, STEP_COUNT), count(), envs.step

    def step_with_bonus(actions: np.ndarray) -> Step:
        step = original_step(actions)
        return step._replace(rewards=step.rewards + bonuses[:, next(step_indices) % STEP_COUNT])

    envs.step = step_with_bonus  # type: ignore[method-assign]
    return bonuses


def pair_arrays(actual: list[np.ndarray], expected: list[np.ndarray]) -> TensorPairs:
    """Yield corresponding arrays as float64 tensors."""
    for first, second in zip(actual, expected, strict=True):
        yield torch.from_numpy(first.astype(np.float64)), torch.from_numpy(second.astype(np.float64))


class RandomEnvs:
    """A `VectorEnv` whose observations, masks, rewards and episode ends are random."""

    def __init__(self, spaces: Spaces, n_envs: int, seed: int) -> None:
        self.spaces, self.n_envs, self.restarted = spaces, n_envs, np.zeros(n_envs, bool)
        self._rng = np.random.default_rng(seed)
        self._observations, self._masks = self._sample_observations()

    def observe(self) -> np.ndarray:
        return self._observations

    def get_action_masks(self) -> np.ndarray | None:
        return self._masks

    def step(self, actions: np.ndarray) -> Step:
        self._observations, self._masks = self._sample_observations()
        terminated, truncated = self._rng.integers(MAX_EPISODE_STEPS, size=self.n_envs) == [[0], [1]]
        return Step(
            _sample_rewards(self._rng, self.n_envs), terminated, truncated, self._observations, self._masks
        )

    def close(self) -> None:
        pass

    def render(self) -> np.ndarray:
        raise NotImplementedError

    def state_dict(self) -> State:
        raise NotImplementedError

    def load_state_dict(self, state: State) -> None:
        raise NotImplementedError

    def _sample_observations(self) -> tuple[np.ndarray, np.ndarray | None]:
        spaces, rng, masks = self.spaces, self._rng, None
        if spaces.masked:
            masks = rng.random((self.n_envs, spaces.n_actions)) < 0.7
            masks[:, np.cumsum(spaces.choices or spaces.n_actions) - 1] = True
        if spaces.kind == "discrete":
            return rng.integers(spaces.shape[0], size=self.n_envs), masks
        return rng.standard_normal((self.n_envs, *spaces.shape), np.float32), masks


def _sample_rewards(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(0, 10, shape)


def _list_arrays(rollout: RolloutBuffer) -> list[np.ndarray]:
    return [
        rollout.actions,
        rollout.rewards,
        rollout.raw_rewards,
        rollout.terminated,
        rollout.truncated,
        rollout.outputs,
        rollout.next_outputs[rollout.compute_bootstrap_mask()],
    ]
