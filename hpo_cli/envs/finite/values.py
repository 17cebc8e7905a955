"""Exact values of policies on a finite MDP. Policies, Q and advantages are `[state, action]`."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, splu

from hpo_cli.envs.finite.mdp import Mdp, check_discount

TIE_TOLERANCE = 1e-12  # a smaller difference, relative to the values, is rounding error
MAX_DENSE_STATES = 128  # a dense solve is fastest up to this size
KRYLOV_STEPS = 60
RESIDUAL_TOLERANCE = 1e-14  # relative to the values
MAX_RESIDUAL_RATIO = 1e-2  # each round of Krylov steps must reduce the residual by this factor
LOOKAHEAD = 30  # Bellman backups per policy evaluation, which reduce the number of linear solves


class Evaluation(NamedTuple):
    """A policy with its exact `values[state]` and `q[state, action]`."""

    policy: np.ndarray
    values: np.ndarray
    q: np.ndarray

    @property
    def tie_threshold(self) -> float:
        """The largest difference between two Q values that rounding error can explain.

        Q is weighted by the policy, so a large penalty on an action with probability 0 does not inflate it.
        """
        return TIE_TOLERANCE * (self.policy * np.abs(self.q)).sum(1).max()

    def compute_advantages(self) -> np.ndarray:
        """Return `Q - V` with reliable signs: an advantage within rounding error is exactly 0.

        Q is taken relative to the most probable action. That action's advantage is then a sum of small terms,
        which avoids cancellation and keeps its sign as the policy becomes deterministic.
        """
        tie_threshold = self.tie_threshold
        gaps = self.q - np.take_along_axis(self.q, self.policy.argmax(1, keepdims=True), 1)
        is_distinct = np.abs(gaps) > tie_threshold
        gaps *= is_distinct
        advantages = gaps - (self.policy * gaps).sum(1, keepdims=True)
        error_bound = tie_threshold * (self.policy * is_distinct).sum(1, keepdims=True)
        return np.where(np.abs(advantages) > error_bound, advantages, 0)

    def get_greedy_mask(self) -> np.ndarray:
        """Return `bool[state, action]`: True where Q is maximal within `tie_threshold`."""
        return self.q >= self.q.max(1, keepdims=True) - self.tie_threshold


class MdpEvaluator:
    """Solves the Bellman equations of one MDP at one discount."""

    def __init__(self, mdp: Mdp, gamma: float) -> None:
        check_discount(gamma)
        self._shape = mdp.n_states, mdp.n_actions
        pairs, probabilities, successors, rewards, terminated = mdp.outcomes
        n_pairs = mdp.n_states * mdp.n_actions
        self._rewards = np.bincount(pairs, probabilities * rewards, n_pairs).reshape(self._shape)
        self._discounted_transitions = sparse.csr_array(
            (gamma * probabilities * ~terminated, (pairs, successors)), (n_pairs, mdp.n_states)
        )
        self._discounted_transitions.eliminate_zeros()
        self._coo_transitions = self._discounted_transitions.tocoo()
        self._cache: list[Evaluation] = []

    def evaluate(self, policy: np.ndarray) -> Evaluation:
        """Return the exact values of `policy[state, action]`. The last two results are cached."""
        # The agent and the metrics both request an iteration's old and new policy.
        for cached in self._cache:
            if np.array_equal(cached.policy, policy):
                return cached
        values = self._solve_values(policy)
        self._cache = [Evaluation(policy, values, self._compute_q(values)), *self._cache[:1]]
        return self._cache[0]

    @cached_property
    def optimum(self) -> Evaluation:
        """An optimal policy with `V*` and `Q*`, by policy iteration."""
        states, actions = map(np.arange, self._shape)
        greedy_actions = self.evaluate(np.full(self._shape, 1 / len(actions))).q.argmax(1)
        visited = set()
        # An optimal policy is a fixed point. A longer cycle, caused by rounding, also ends the loop.
        while (key := hash(greedy_actions.tobytes())) not in visited:
            visited.add(key)
            current = self.evaluate((greedy_actions[:, None] == actions).astype(float))
            q = current.q
            for _ in range(LOOKAHEAD):
                q = self._compute_q(np.asfortranarray(q).max(1))
            greedy_actions = np.where(
                current._replace(q=q).get_greedy_mask()[states, greedy_actions], greedy_actions, q.argmax(1)
            )
        return current

    def compute_value_gap(self, evaluation: Evaluation) -> float:
        """Return the maximum of `V* - V` over the states."""
        return max(0.0, float((self.optimum.values - evaluation.values).max()))

    def compute_l1_distance(self, evaluation: Evaluation) -> float:
        """Return the L1 distance to the nearest optimal policy: twice the mass on suboptimal actions."""
        return 2 * float(evaluation.policy[~self.optimum.get_greedy_mask()].sum())

    def _compute_q(self, values: np.ndarray) -> np.ndarray:
        return self._rewards + (self._discounted_transitions @ values).reshape(self._shape)

    def _solve_values(self, policy: np.ndarray) -> np.ndarray:
        """Solve `(I - gamma P) V = r` for `V`, where `P` and `r` are averaged over the policy's actions."""
        n_states, n_actions = self._shape
        rewards = (policy * self._rewards).sum(1)
        pairs, successors = self._coo_transitions.coords
        states, weights = pairs // n_actions, policy.ravel()[pairs] * self._coo_transitions.data
        if n_states <= MAX_DENSE_STATES:
            chain = np.bincount(states * n_states + successors, weights, n_states**2)
            return np.linalg.solve(np.eye(n_states) - chain.reshape(n_states, n_states), rewards)
        chain = sparse.csr_array((weights, (states, successors)), (n_states, n_states))
        return _solve_sparse(sparse.eye_array(n_states, format="csr") - chain, rewards)


def _solve_sparse(system: sparse.csr_array, rewards: np.ndarray) -> np.ndarray:
    """Solve `system @ values = rewards` by BiCGSTAB, or by LU factorization if that converges slowly.

    On fast-mixing chains, a few Krylov steps converge, while LU factors fill in and take cubic time. Grids
    mix slowly, but their factors stay sparse.
    """
    values, residual = np.zeros_like(rewards), rewards
    # Iterative refinement: BiCGSTAB's estimate of the residual drifts, so each round solves for the true one.
    with np.errstate(all="ignore"):  # a breakdown shows in the residual
        while (residual_norm := np.abs(residual).max()) > RESIDUAL_TOLERANCE * np.abs(values).max():
            values = (
                values
                + residual_norm
                * bicgstab(system, residual / residual_norm, rtol=1e-8, maxiter=KRYLOV_STEPS)[0]
            )
            residual = rewards - system @ values
            if not np.abs(residual).max() < max(
                MAX_RESIDUAL_RATIO * residual_norm, RESIDUAL_TOLERANCE * np.abs(values).max()
            ):
                break
        else:
            return values
    # The matrix is diagonally dominant, so pivoting is unnecessary.
    return splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(rewards)


@lru_cache(maxsize=1)
def get_shared_evaluator(mdp: Mdp, gamma: float) -> MdpEvaluator:
    """Return a cached evaluator, so that the agent and its metrics share their solutions."""
    return MdpEvaluator(mdp, gamma)
