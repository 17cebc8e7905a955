"""Line 4 of Algorithm 1: advantage estimates from one batch of trajectories."""

import numpy as np

from hpo_cli.envs.finite.mdp import Mdp, Outcomes
from hpo_cli.envs.finite.values import MdpEvaluator
from hpo_cli.envs.finite.vector_env import Trajectories


def estimate_advantages(batch: Trajectories, policy: np.ndarray, gamma: float) -> np.ndarray:
    """Return `[state, action]` advantages, with 0 (no label) for the pairs that are not in `batch`.

    They are exact on the empirical MDP of the batch, which is the fixed point of batch TD(0). A truncated
    step bootstraps from the value of its next state.
    """
    n_states, n_actions = policy.shape
    pairs = (batch.states * n_actions + batch.actions).ravel()
    counts = np.bincount(pairs, minlength=policy.size)
    outcomes = Outcomes(
        pairs, 1 / counts[pairs], batch.next_states.ravel(), batch.rewards.ravel(), batch.terminated.ravel()
    )
    empirical_mdp = Mdp(n_states, n_actions, outcomes, start=np.zeros(n_states))

    visited = counts.reshape(policy.shape) > 0
    visited_policy = policy * visited
    mass = visited_policy.sum(1, keepdims=True)
    evaluation = MdpEvaluator(empirical_mdp, gamma).evaluate(visited_policy / np.where(mass > 0, mass, 1))
    return np.where(visited, evaluation.compute_advantages(), 0)
