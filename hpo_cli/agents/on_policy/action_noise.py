"""Temporally correlated exploration, for `agent.noise_steps`."""

import numpy as np

from hpo_cli.protocols import State


class CorrelatedGumbelNoise:
    """Gumbel noise on the logits, which each sub-environment keeps for a random number of steps.

    The argmax of `logits + noise` is a sample from the policy. With independent noise, a policy that is
    uniform over three actions takes one of them eight times in a row with probability 1/6,561. Correlated
    noise resolves consecutive near-ties in the same way, and does not change high-probability actions.
    """

    def __init__(self, n_envs: int, n_actions: int, seed: np.random.SeedSequence) -> None:
        self._rng = np.random.default_rng(seed)
        self._current = self._rng.gumbel(size=(n_envs, 1, n_actions))

    def sample(self, n_steps: int, mean_steps: float) -> np.ndarray:
        """Return `[env, step, action]` noise, resampled at each step with probability `1 / mean_steps`."""
        n_envs, _, n_actions = self._current.shape
        samples = np.concatenate([self._current, self._rng.gumbel(size=(n_envs, n_steps, n_actions))], 1)
        is_resampled = self._rng.random((n_envs, n_steps)) < 1 / mean_steps
        sample_indices = np.maximum.accumulate(is_resampled * np.arange(1, n_steps + 1), 1)
        noise = samples[np.arange(n_envs)[:, None], sample_indices]
        self._current = noise[:, -1:].copy()
        return noise

    def state_dict(self) -> State:
        return {"random": self._rng.bit_generator.state, "held": self._current.copy()}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["random"]
        self._current[...] = state["held"]
