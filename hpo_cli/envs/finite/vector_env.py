"""A compiled vector environment for finite MDPs."""

from typing import NamedTuple

import numpy as np

from hpo_cli.envs.finite import rendering
from hpo_cli.envs.finite.mdp import Mdp, Outcomes
from hpo_cli.errors import UsageError
from hpo_cli.jit.decorators import inline, kernel
from hpo_cli.jit.random_streams import create_rng_states, sample_weighted_index
from hpo_cli.protocols import State, Step


class Trajectories(NamedTuple):
    """Transitions of all sub-environments. Every field is `[env, step]`."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_states: np.ndarray  # the state after the action and before any reset


class _EnvBatch(NamedTuple):
    outcomes: Outcomes
    offsets: np.ndarray  # [pair + 1] the index of each state-action pair's first outcome
    n_actions: int
    start: np.ndarray
    max_episode_steps: int  # 0 for no limit
    states: np.ndarray
    episode_steps: np.ndarray
    rng_states: np.ndarray


class FiniteVectorEnv:
    """A `VectorEnv` of one finite MDP."""

    step_limit: int | None = None  # an episode limit imposed by evaluation, not by the environment

    def __init__(
        self, mdp: Mdp, n_envs: int, seed: np.random.SeedSequence, max_episode_steps: int | None
    ) -> None:
        self.mdp = mdp
        self.spaces = mdp.spaces
        self.n_envs = n_envs
        self.restarted = np.zeros(n_envs, bool)
        self._batch = _EnvBatch(
            outcomes=mdp.outcomes,
            offsets=mdp.outcomes.pairs.searchsorted(np.arange(mdp.n_states * mdp.n_actions + 1)),
            n_actions=mdp.n_actions,
            start=mdp.start,
            max_episode_steps=max_episode_steps or 0,
            states=np.random.default_rng(seed.spawn(1)[0]).choice(mdp.n_states, n_envs, p=mdp.start),
            episode_steps=np.zeros(n_envs, np.int64),
            rng_states=create_rng_states(seed, n_envs),
        )

    def observe(self) -> np.ndarray:
        return self._batch.states.copy()

    def step(self, actions: np.ndarray) -> Step:
        trajectories = self._allocate_trajectories(1)
        trajectories.actions[:, 0] = actions
        _step_envs(self._batch, trajectories)
        _, _, rewards, terminated, truncated, successors = (column[:, 0] for column in trajectories)
        masks = None if self.mdp.masks is None else self.mdp.masks[successors]
        return Step(rewards, terminated, truncated, successors, masks)

    def collect_trajectories(
        self, probabilities: np.ndarray, n_steps: int, rng_states: np.ndarray
    ) -> Trajectories:
        """Run the policy `probabilities[state, action]` for `n_steps`, sampling from `rng_states[env]`."""
        trajectories = self._allocate_trajectories(n_steps)
        _collect_trajectories(
            self._batch, np.ascontiguousarray(probabilities, np.float64), rng_states, trajectories
        )
        return trajectories

    def get_action_masks(self) -> np.ndarray | None:
        return None if self.mdp.masks is None else self.mdp.masks[self._batch.states]

    def close(self) -> None:
        pass

    def render(self) -> np.ndarray:
        if self.mdp.grid is None:
            raise UsageError("This MDP is not a grid, so it cannot be rendered. Use `hpo eval` to score it.")
        return rendering.render_grid(self.mdp, self.mdp.grid, self._batch.states[0])

    def state_dict(self) -> State:
        return {key: array.copy() for key, array in self._get_state_arrays().items()}

    def load_state_dict(self, state: State) -> None:
        for key, array in self._get_state_arrays().items():
            array[...] = state[key]

    def _get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return the mutable arrays by checkpoint key."""
        batch = self._batch
        return {"states": batch.states, "ages": batch.episode_steps, "streams": batch.rng_states}

    def _allocate_trajectories(self, n_steps: int) -> Trajectories:
        dtypes = np.int64, np.int64, np.float64, np.bool_, np.bool_, np.int64
        return Trajectories(*(np.empty((self.n_envs, n_steps), dtype) for dtype in dtypes))


@kernel
def _step_envs(batch: _EnvBatch, trajectories: Trajectories) -> None:
    for env in range(len(batch.states)):
        _step_env(batch, trajectories, env, 0)


@kernel
def _collect_trajectories(
    batch: _EnvBatch, policy: np.ndarray, rng_states: np.ndarray, trajectories: Trajectories
) -> None:
    for env in range(len(batch.states)):
        for step in range(trajectories.actions.shape[1]):
            trajectories.actions[env, step] = sample_weighted_index(
                rng_states, env, policy[batch.states[env]]
            )
            _step_env(batch, trajectories, env, step)


@inline
def _step_env(batch: _EnvBatch, trajectories: Trajectories, env: int, step: int) -> None:
    """Apply `trajectories.actions[env, step]`, and fill in the other fields of that step."""
    outcomes = batch.outcomes
    pair = batch.states[env] * batch.n_actions + trajectories.actions[env, step]
    first = batch.offsets[pair]
    outcome = first + sample_weighted_index(
        batch.rng_states, env, outcomes.probabilities[first : batch.offsets[pair + 1]]
    )
    batch.episode_steps[env] += 1
    terminated = outcomes.terminated[outcome]
    truncated = not terminated and batch.episode_steps[env] == batch.max_episode_steps

    trajectories.states[env, step] = batch.states[env]
    trajectories.rewards[env, step] = outcomes.rewards[outcome]
    trajectories.terminated[env, step] = terminated
    trajectories.truncated[env, step] = truncated
    trajectories.next_states[env, step] = batch.states[env] = outcomes.successors[outcome]
    if terminated or truncated:
        batch.states[env] = sample_weighted_index(batch.rng_states, env, batch.start)
        batch.episode_steps[env] = 0
