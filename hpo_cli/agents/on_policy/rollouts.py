"""The rollout buffer, and the loop that fills it with the current policy."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from hpo_cli.agents.actors import ActorState
from hpo_cli.protocols import VectorEnv


class RolloutBuffer(NamedTuple):
    """Consecutive steps of each sub-environment. Every array is `[env, step, ...]`."""

    observations: Any  # an array, except that the compiled MinAtar collector stores encoded frames
    masks: np.ndarray | None  # True for legal actions
    actions: np.ndarray
    rewards: np.ndarray
    raw_rewards: np.ndarray  # before normalisation or clipping; episode returns are sums of these
    terminated: np.ndarray
    truncated: np.ndarray
    outputs: np.ndarray  # of the network: the policy head, then the critic head
    next_outputs: np.ndarray  # at the next observation; valid only where `compute_bootstrap_mask()` is True

    def compute_bootstrap_mask(self) -> np.ndarray:
        """Return True for truncations and the last step, whose next observation is not in the buffer."""
        mask = self.truncated.copy()
        mask[:, -1] = True
        return mask

    def flatten(self) -> RolloutBatch:
        """Merge the `env` and `step` axes of the network's inputs, without copying."""
        return RolloutBatch(
            observations=_merge_axes(self.observations),
            masks=_merge_axes(self.masks),
            actions=_merge_axes(self.actions),
        )


class RolloutBatch(NamedTuple):
    """A flattened rollout. Every array is `[sample, ...]`, with `sample = env * n_steps + step`."""

    observations: Any
    masks: np.ndarray | None
    actions: np.ndarray


class Sampler(Protocol):
    """The part of a policy that a collector calls at each step."""

    def create_initial_state(self, n_envs: int) -> np.ndarray | None:
        """Return the `[env, ...]` state at the start of an episode, or None for a stateless policy."""

    def sample_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's `[env, output]` outputs, and the actions. The arguments are `Actor.act`'s."""


class Collector(Protocol):
    """Runs one policy in one vector environment. Episodes continue from one call to the next."""

    def collect(self, n_steps: int, noise: np.ndarray | None = None) -> RolloutBuffer:
        """Take `n_steps` steps in each sub-environment. The next call may overwrite the result.

        With `[env, step, action]` values in `noise`, each action is the argmax of `logits + noise`.
        """


class StepwiseCollector:
    """The reference `Collector`. With `rng_states=None` it takes greedy actions."""

    def __init__(self, sampler: Sampler, envs: VectorEnv, rng_states: np.ndarray | None) -> None:
        self._sampler, self._envs, self._rng_states = sampler, envs, rng_states
        self._actor_state = ActorState(sampler.create_initial_state(envs.n_envs))

    def collect(self, n_steps: int, noise: np.ndarray | None = None) -> RolloutBuffer:
        envs, sample_actions, actor_state = self._envs, self._sampler.sample_actions, self._actor_state
        for index in range(n_steps):
            observations, masks = envs.observe(), envs.get_action_masks()
            outputs, actions = sample_actions(observations, masks, self._rng_states, actor_state.current)
            if noise is not None:
                actions = (outputs[:, : noise.shape[2]] + noise[:, index]).argmax(1)
            step = envs.step(actions)

            if index == 0:
                buffer = _allocate_buffer(n_steps, observations, masks, actions, outputs)
            buffer.observations[:, index] = observations
            if buffer.masks is not None:
                buffer.masks[:, index] = masks
            buffer.actions[:, index] = actions
            buffer.rewards[:, index] = step.rewards
            buffer.raw_rewards[:, index] = step.rewards if step.raw_rewards is None else step.raw_rewards
            buffer.terminated[:, index] = step.terminated
            buffer.truncated[:, index] = step.truncated
            buffer.outputs[:, index] = outputs
            if index == n_steps - 1 or np.count_nonzero(step.truncated):
                buffer.next_outputs[:, index], _ = sample_actions(
                    step.next_observations, step.next_masks, None, actor_state.copy_current()
                )
            actor_state.reset_finished(step)
        return buffer


def _allocate_buffer(
    n_steps: int, observations: np.ndarray, masks: np.ndarray | None, actions: np.ndarray, outputs: np.ndarray
) -> RolloutBuffer:
    """Return an uninitialised buffer for `n_steps` steps with the shapes and dtypes of the arguments."""
    shape = len(actions), n_steps

    def allocate_like(array: np.ndarray) -> np.ndarray:
        return np.empty((*shape, *array.shape[1:]), array.dtype)

    return RolloutBuffer(
        observations=allocate_like(observations),
        masks=None if masks is None else allocate_like(masks),
        actions=allocate_like(actions),
        rewards=np.empty(shape),
        raw_rewards=np.empty(shape),
        terminated=np.empty(shape, bool),
        truncated=np.empty(shape, bool),
        outputs=allocate_like(outputs),
        next_outputs=allocate_like(outputs),
    )


def _merge_axes(array: Any) -> Any:
    """Encoded frames are already indexed by sample, so they are returned unchanged, as None is."""
    return array.reshape(-1, *array.shape[2:]) if isinstance(array, np.ndarray) else array
