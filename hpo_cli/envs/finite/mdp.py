"""A finite MDP, stored as a sparse list of outcomes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.protocols import Spaces

PROBABILITY_TOLERANCE = 4e-6  # the allowed error of a sum of float32 probabilities
MAX_REWARD = 1e100
MAX_GAMMA = 0.999999


class Outcomes(NamedTuple):
    """The outcomes of all state-action pairs, as `[outcome]` arrays. A successor may have several rewards."""

    pairs: np.ndarray  # state * n_actions + action, in ascending order
    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray  # if True, the successor's value is not bootstrapped


class Grid(NamedTuple):
    """The rendering layout of an MDP whose states are grid cells in row-major order."""

    rows: int
    columns: int
    arrows: str  # one for each action


@dataclass(frozen=True, eq=False)
class Mdp:
    n_states: int
    n_actions: int
    outcomes: Outcomes
    start: np.ndarray  # [state] the initial state distribution
    grid: Grid | None = None
    masks: np.ndarray | None = None  # the legal actions, `bool[state, action]`

    @property
    def spaces(self) -> Spaces:
        return Spaces("discrete", (self.n_states,), self.n_actions, masked=self.masks is not None)

    def compute_nonterminal_mask(self) -> np.ndarray:
        """Return `bool[state]`: True for initial states and for successors of nonterminal outcomes."""
        mask = self.start > 0
        mask[self.outcomes.successors[~self.outcomes.terminated]] = True
        return mask


def make_mdp(outcomes: Outcomes, start: np.ndarray, n_actions: int, grid: Grid | None = None) -> Mdp:
    """Validate `outcomes` and `start[state]`, normalize their probabilities, and return the MDP."""
    n_states = len(start)
    pairs, probabilities, successors, rewards, terminated = outcomes

    def reject_invalid(
        invalid: np.ndarray, pair_indices: np.ndarray, values: np.ndarray, message: str
    ) -> None:
        if invalid.any():
            state, action = divmod(int(pair_indices[invalid][0]), n_actions)
            raise UsageError(f"State {state}, action {action}: {message.format(values[invalid][0])}")

    in_range = np.isfinite(probabilities) & (probabilities >= -PROBABILITY_TOLERANCE)
    reject_invalid(
        ~in_range, pairs, probabilities, "a transition has probability {}. Use numbers from 0 to 1."
    )
    message = f"the reward is {{}}. Use a finite number, at most {MAX_REWARD:g} in magnitude."
    reject_invalid(~(np.abs(rewards) <= MAX_REWARD), pairs, rewards, message)
    message = f"it leads to state {{}}, but the states are 0 to {n_states - 1}."
    reject_invalid((successors < 0) | (successors >= n_states), pairs, successors, message)
    probabilities = probabilities.clip(min=0)
    totals = np.bincount(pairs, probabilities, n_states * n_actions)
    message = "the transitions sum to {:.9g}. Make them sum to 1, or mark the state as terminal."
    reject_invalid(np.abs(totals - 1) > PROBABILITY_TOLERANCE, np.arange(len(totals)), totals, message)

    nonzero = np.flatnonzero(probabilities)
    nonzero = nonzero[np.argsort(pairs[nonzero], kind="stable")]
    columns = pairs, probabilities / totals[pairs], successors, rewards, terminated
    return Mdp(
        n_states,
        n_actions,
        Outcomes(*(column[nonzero] for column in columns)),
        normalize_start_distribution(start),
        grid,
    )


def normalize_start_distribution(start: np.ndarray) -> np.ndarray:
    """Validate `start[state]` and return it normalized."""
    invalid = np.flatnonzero(~(np.isfinite(start) & (start >= -PROBABILITY_TOLERANCE)))
    if len(invalid):
        raise UsageError(f"State {invalid[0]}: its start probability is {start[invalid[0]]}. Use 0 to 1.")
    start = start.clip(min=0)
    if abs(start.sum() - 1) > PROBABILITY_TOLERANCE:
        raise UsageError(f"The start probabilities sum to {start.sum():.9g}. Make them sum to 1.")
    return start / start.sum()


def check_discount(gamma: float) -> None:
    """Raise `UsageError` if `gamma` is too close to 1 for exact evaluation."""
    if gamma > MAX_GAMMA:
        raise UsageError(
            f"agent.gamma={gamma} is too high for a finite MDP: its policies are evaluated exactly, and "
            f"a nonterminating policy has no undiscounted value. Use {MAX_GAMMA} or less."
        )
