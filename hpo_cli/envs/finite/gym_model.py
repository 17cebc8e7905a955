"""The transition table of a Gymnasium environment, such as FrozenLake, CliffWalking or Taxi, as an `Mdp`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isclose
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from hpo_cli.envs.finite.mdp import Grid, Mdp, Outcomes, make_mdp
from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.wrappers import BOOKKEEPING
from hpo_cli.errors import UsageError

BUILTIN_CLASS_NAMES = ("FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv")
VALIDATION_STEPS = 1000
MAX_STANDARD_DEVIATIONS = 5  # the tolerance for the count of an outcome


def extract_mdp(env: gymnasium.Env, masked: bool = False) -> Mdp | None:
    """Return the MDP in `P` and `initial_state_distrib`, or None unless `step` is known to follow it.

    Sampling cannot prove that it does: random actions may never reach a modified reward or termination.
    """
    base_env: Any = env.unwrapped
    if any(type(layer) not in BOOKKEEPING for layer in list_layers(env)[:-1]):
        return None
    # The flag is not inherited, because a subclass may override `step`.
    declared = vars(type(base_env)).get("follows_table") is True
    if not declared and not _is_unmodified_builtin(base_env):
        return None
    spaces = [base_env.observation_space, base_env.action_space]
    sizes = [int(space.n) for space in spaces if isinstance(space, Discrete) and space.start == 0]
    start = np.asarray(getattr(base_env, "initial_state_distrib", ()))
    if len(sizes) < 2 or start.shape != (sizes[0],) or not has_transition_table(env):
        raise UsageError(
            f"{type(base_env).__name__} sets follows_table, so it needs Discrete observations and actions"
            " that start at 0, P[state][action], and an initial_state_distrib with an entry for each state."
        )
    mdp = make_mdp(_read_outcomes(base_env.P, *sizes), start.astype(float), sizes[1], _get_grid(base_env))
    if masked:
        mdp = replace(mdp, masks=_read_masks(base_env, mdp))
    if declared and not _matches_table(env, mdp):
        raise UsageError(
            f"{type(base_env).__name__} sets follows_table, but a random rollout is inconsistent with its P"
            " or its initial_state_distrib. Fix the table, or remove follows_table."
        )
    return mdp


def has_transition_table(env: gymnasium.Env) -> bool:
    return isinstance(getattr(env.unwrapped, "P", None), Mapping | Sequence)


def _is_unmodified_builtin(base_env: Any) -> bool:
    """Return True if `base_env` is one of Gymnasium's three tabular classes, with no method replaced."""
    env_class = type(base_env)
    is_toy_text = env_class.__module__.startswith("gymnasium.envs.toy_text.")
    if not is_toy_text or env_class.__name__ not in BUILTIN_CLASS_NAMES:
        return False
    methods = [
        getattr(base_env, name) for name in ("step", "reset", "action_mask") if hasattr(base_env, name)
    ]
    files = {getattr(getattr(method, "__code__", None), "co_filename", None) for method in methods}
    # Taxi's fickle passenger is not in its table.
    return files == {inspect.getfile(env_class)} and not getattr(base_env, "fickle_passenger", False)


def _read_masks(base_env: Any, mdp: Mdp) -> np.ndarray:
    if not callable(getattr(base_env, "action_mask", None)):
        raise UsageError(
            f"{type(base_env).__name__} sets follows_table and has action masks, so it needs a method"
            " action_mask(state), as Taxi has. Or set env.masks=false."
        )
    masks = np.array([base_env.action_mask(state) for state in range(mdp.n_states)], bool)
    if masks.shape != (mdp.n_states, mdp.n_actions):
        raise UsageError(f"action_mask(state) must return {mdp.n_actions} flags, one for each action.")
    has_no_action = masks.sum(1) == 0
    if (has_no_action & mdp.compute_nonterminal_mask()).any():
        state = np.argmax(has_no_action & mdp.compute_nonterminal_mask())
        raise UsageError(f"State {state}: the action mask leaves no legal action in a nonterminal state.")
    return masks | has_no_action[:, None]


def _read_outcomes(table: Any, n_states: int, n_actions: int) -> Outcomes:
    rows = []
    for pair in range(n_states * n_actions):
        state, action = divmod(pair, n_actions)
        try:
            for probability, successor, reward, terminated in table[state][action]:
                rows.append((pair, float(probability), int(successor), float(reward), bool(terminated)))
        except LookupError, TypeError, ValueError:
            raise UsageError(
                f"State {state}, action {action}: the environment's P[{state}][{action}] must be a list of "
                "(probability, next state, reward, terminated)."
            ) from None
    return Outcomes(*map(np.array, zip(*rows, strict=True)))


def _get_grid(base_env: Any) -> Grid | None:
    class_names = {env_class.__name__ for env_class in type(base_env).__mro__}
    if "FrozenLakeEnv" in class_names:
        return Grid(base_env.nrow, base_env.ncol, "←↓→↑")
    if "CliffWalkingEnv" in class_names:
        return Grid(base_env.shape[0], base_env.shape[1], "↑→↓←")
    return None


def _matches_table(env: gymnasium.Env, mdp: Mdp) -> bool:
    """Return True if a random rollout is consistent with `mdp`. This can only refute `follows_table`."""
    pairs, probabilities, successors, rewards, is_terminal = mdp.outcomes
    # The counts of each action's first outcome, second outcome, and so on.
    observed_counts, expected_counts = np.zeros((2, np.bincount(pairs).max()))
    state, _ = env.reset(seed=0)
    rng, is_first_step = np.random.default_rng(0), True
    for _ in range(VALIDATION_STEPS):
        if is_first_step and not (0 <= state < mdp.n_states and mdp.start[state]):
            return False
        action = int(rng.choice(mdp.n_actions if mdp.masks is None else np.flatnonzero(mdp.masks[state])))
        pair = state * mdp.n_actions + action
        state, reward, terminated, truncated, _ = env.step(action)
        outcome_indices = range(*pairs.searchsorted((pair, pair + 1)))
        likelihoods = probabilities[outcome_indices] * [
            successors[index] == state
            and is_terminal[index] == terminated
            and isclose(rewards[index], reward)
            for index in outcome_indices
        ]
        if not likelihoods.any() or (truncated and not _is_timed_out(env)):
            return False
        observed_counts[: len(outcome_indices)] += likelihoods / likelihoods.sum()
        expected_counts[: len(outcome_indices)] += probabilities[outcome_indices]
        if is_first_step := terminated or truncated:
            state, _ = env.reset()
    tolerances = MAX_STANDARD_DEVIATIONS * np.sqrt(expected_counts + 1)
    return bool((np.abs(observed_counts - expected_counts) <= tolerances).all())


def _is_timed_out(env: gymnasium.Env) -> bool:
    limits = (layer for layer in list_layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit))
    return any((limit._elapsed_steps or 0) >= limit._max_episode_steps for limit in limits)
