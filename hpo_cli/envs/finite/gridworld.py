"""The paper's gridworld (Appendix E.1)."""

import numpy as np

from hpo_cli.envs.finite.mdp import Grid, Mdp, Outcomes, make_mdp

MOVES = {"↑": (-1, 0), "↓": (1, 0), "→": (0, 1), "←": (0, -1)}
REWARDS = (1.0, -1.2)  # equally likely, so a move costs 0.1 on average


def make_gridworld(size: int) -> Mdp:
    """Return a `size` x `size` grid whose top-left cell is terminal. A move into a wall keeps the state."""
    n_states = size * size
    states, actions, reward_indices = np.indices((n_states, len(MOVES), len(REWARDS))).reshape(3, -1)
    row_deltas, column_deltas = np.array(list(MOVES.values()))[actions].T
    rows = (states // size + row_deltas).clip(0, size - 1)
    columns = (states % size + column_deltas).clip(0, size - 1)
    successors = np.where(states == 0, 0, rows * size + columns)
    outcomes = Outcomes(
        pairs=states * len(MOVES) + actions,
        probabilities=np.full(len(states), 1 / len(REWARDS)),
        successors=successors,
        rewards=np.where(states == 0, 0, np.array(REWARDS)[reward_indices]),
        terminated=successors == 0,
    )
    start = (np.arange(n_states) > 0) / (n_states - 1)
    return make_mdp(outcomes, start, len(MOVES), Grid(size, size, "".join(MOVES)))
