"""Prioritised replay with multi-step returns.

Observations are rows of bytes that only the learner decodes, so a backend can store frames as bits.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.agents.rainbow.frame_store import (
    CURRENT,
    NEXT,
    FramePool,
    FrameStore,
    RowLayout,
    load_row,
    store_transition,
)
from hpo_cli.agents.rainbow.sum_tree import create_tree, get_priority, sample_slots, set_priority
from hpo_cli.jit.decorators import kernel
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.protocols import State

MIN_LOSS = 1e-10  # keeps every transition's probability above zero
NO_POTENTIALS = np.zeros(1)


class Transitions(NamedTuple):
    """Steps of the environments. Each array starts with `[env, step]`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: np.ndarray


def allocate_transitions(shape: tuple[int, ...], observation_bytes: int) -> Transitions:
    """Return zeroed transitions whose leading axes are `shape`."""
    observations, next_observations = (np.zeros((*shape, observation_bytes), np.uint8) for _ in range(2))
    terminated, truncated = (np.zeros(shape, bool) for _ in range(2))
    return Transitions(
        observations, np.zeros(shape, np.int64), np.zeros(shape), terminated, truncated, next_observations
    )


class _Ring(NamedTuple):
    """The stored transitions without their observations, each `[slot]`."""

    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode_steps: np.ndarray  # the step index within the episode


class Batch(NamedTuple):
    """A target is `returns + discounts * value(next_observations)`. `weights` are importance weights."""

    slots: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray
    weights: np.ndarray


class ReplayBuffer:
    """A ring buffer of transitions, in which a sub-environment's next step is `n_envs` slots later.

    A transition can be sampled once its `horizon` steps have been added, and starts with the highest priority
    so far. Exponents of 0 make sampling uniform.
    """

    def __init__(
        self,
        size: int,
        n_envs: int,
        layout: RowLayout,
        seed: np.random.SeedSequence,
        *,
        batch_size: int,
        horizon: int,
        gamma: float,
        priority_exponent: float,
        importance_exponent: float,
    ) -> None:
        self._size = size - size % n_envs
        self._n_envs, self._horizon, self._gamma = n_envs, horizon, gamma
        self._priority_exponent, self._importance_exponent = priority_exponent, importance_exponent
        dtypes = np.int64, np.float64, np.bool_, np.bool_, np.int64
        self._ring = _Ring._make(np.zeros(self._size, dtype) for dtype in dtypes)
        self._store = FrameStore(self._size, n_envs, layout)
        self._tree = create_tree(self._size)
        self._rng_states = create_rng_states(seed, 1)
        self._masses = np.zeros(batch_size)
        self.added_count = 0
        self.max_priority = 1.0
        observations, actions, *_, next_observations = allocate_transitions((batch_size,), layout.row_bytes)
        returns, discounts, weights = np.zeros((3, batch_size), np.float32)
        self.batch = Batch(
            np.zeros_like(actions), observations, actions, returns, discounts, next_observations, weights
        )

    @property
    def can_sample(self) -> bool:
        return self.added_count >= self._horizon * self._n_envs

    def add_steps(self, steps: Transitions, start: int, stop: int) -> None:
        """Store `steps[:, start:stop]`."""
        self._store.reserve_frames(self._n_envs * (stop - start))
        storage = self._ring, self._store.pool, self._tree
        self.added_count = _add_transitions(
            *storage, self.added_count, self._horizon, self.max_priority, steps, start, stop
        )

    def truncate_episodes(self, env_mask: np.ndarray) -> None:
        """Mark the latest step as truncated in the environments where `env_mask` is True."""
        latest = (self.added_count - self._n_envs + np.arange(self._n_envs)[env_mask]) % self._size
        self._ring.truncated[latest] = ~self._ring.terminated[latest]

    def sample(self, potentials: np.ndarray = NO_POTENTIALS) -> Batch:
        """Refill `batch`, with its returns shaped by `potentials`, as `reward_offset.py` defines them."""
        _sample_slots_and_weights(
            self._tree, self._rng_states, self._importance_exponent, self.batch, self._masses
        )
        _gather_transitions(
            self._ring, self._store.pool, self._n_envs, self._horizon, self._gamma, potentials, self.batch
        )
        return self.batch

    def update_priorities(self, losses: np.ndarray) -> None:
        """Set the priorities of `batch` from its losses."""
        max_priority = _set_priorities(self._tree, self.batch.slots, losses, self._priority_exponent)
        self.max_priority = max(self.max_priority, max_priority)

    def state_dict(self) -> State:
        filled = min(self.added_count, self._size)
        return {
            "ring": {name: array[:filled].copy() for name, array in self._ring._asdict().items()},
            "observations": self._store.export_slots(filled),
            "priorities": self._tree[len(self._tree) // 2 :][:filled].copy(),
            "streams": self._rng_states.copy(),
            "added": self.added_count,
            "highest_priority": self.max_priority,
        }

    def load_state_dict(self, state: State) -> None:
        priorities = np.asarray(state["priorities"])
        for name, array in self._ring._asdict().items():
            array[: len(priorities)] = state["ring"][name]
        self._store.import_slots(state["observations"])
        _rebuild_tree(self._tree, priorities)
        self._rng_states[...] = state["streams"]
        self.added_count, self.max_priority = int(state["added"]), float(state["highest_priority"])


@kernel
def _add_transitions(
    ring: _Ring,
    pool: FramePool,
    tree: np.ndarray,
    added_count: int,
    horizon: int,
    priority: float,
    steps: Transitions,
    start: int,
    stop: int,
) -> int:
    size, n_envs = len(ring.actions), len(steps.actions)
    for step in range(start, stop):
        for env in range(n_envs):
            slot, previous = added_count % size, (added_count - n_envs) % size
            store_transition(
                pool, slot, previous, steps.observations[env, step], steps.next_observations[env, step]
            )
            is_first = added_count < n_envs or ring.terminated[previous] or ring.truncated[previous]
            ring.episode_steps[slot] = 0 if is_first else ring.episode_steps[previous] + 1
            ring.actions[slot] = steps.actions[env, step]
            ring.rewards[slot] = steps.rewards[env, step]
            ring.terminated[slot] = steps.terminated[env, step]
            ring.truncated[slot] = steps.truncated[env, step]
            set_priority(tree, slot, 0.0)
            completed = added_count - (horizon - 1) * n_envs
            if completed >= 0:
                set_priority(tree, completed % size, priority)
            added_count += 1
    return added_count


@kernel
def _sample_slots_and_weights(
    tree: np.ndarray, rng_states: np.ndarray, exponent: float, batch: Batch, masses: np.ndarray
) -> None:
    """Sample slots, with importance weights `priority ** -exponent` scaled to a maximum of 1."""
    sample_slots(tree, rng_states, batch.slots, masses)
    min_priority = np.inf
    for slot in batch.slots:
        min_priority = min(min_priority, get_priority(tree, slot))
    for sample, slot in enumerate(batch.slots):
        batch.weights[sample] = (min_priority / get_priority(tree, slot)) ** exponent


@kernel
def _gather_transitions(
    ring: _Ring,
    pool: FramePool,
    n_envs: int,
    horizon: int,
    gamma: float,
    potentials: np.ndarray,
    batch: Batch,
) -> None:
    """Sum each slot's rewards over `horizon` steps or to its episode's end. Termination gives discount 0."""
    for sample, first in enumerate(batch.slots):
        total, discount, last = 0.0, 1.0, first
        for step in range(horizon):
            last = (first + step * n_envs) % len(ring.actions)
            total += discount * ring.rewards[last]
            discount *= gamma
            if ring.terminated[last] or ring.truncated[last]:
                break
        if ring.terminated[last]:
            discount = 0.0
        before = potentials[min(ring.episode_steps[first], len(potentials) - 1)]
        after = potentials[min(ring.episode_steps[last] + 1, len(potentials) - 1)]
        batch.actions[sample] = ring.actions[first]
        batch.returns[sample] = total + (discount * after - before)
        batch.discounts[sample] = discount
        load_row(pool, first, CURRENT, batch.observations[sample])
        load_row(pool, last, NEXT, batch.next_observations[sample])


@kernel
def _set_priorities(tree: np.ndarray, slots: np.ndarray, losses: np.ndarray, exponent: float) -> float:
    max_priority = 0.0
    for sample, slot in enumerate(slots):
        priority = (losses[sample] + MIN_LOSS) ** exponent
        set_priority(tree, slot, priority)
        max_priority = max(max_priority, priority)
    return max_priority


@kernel
def _rebuild_tree(tree: np.ndarray, priorities: np.ndarray) -> None:
    tree[:] = 0.0
    for slot, priority in enumerate(priorities):
        set_priority(tree, slot, priority)
