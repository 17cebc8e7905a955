"""Loading a user's MDP from an `.npz` file, without unpickling anything."""

import zlib
from difflib import get_close_matches
from math import prod
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from hpo_cli.envs.finite.mdp import (
    PROBABILITY_TOLERANCE,
    Mdp,
    Outcomes,
    make_mdp,
    normalize_start_distribution,
)
from hpo_cli.errors import UsageError
from hpo_cli.utils.resources import get_memory_limit

LAYOUTS = {"transitions": "[S, A, S]", "rewards": "[S, A]", "start": "[S]", "terminal": "[S]"}
MAX_BYTES = 4 * 2**30
MAX_TRANSITIONS = 50_000_000
_TRANSPOSE_HINT = "If it is [A, S, S], save transitions.transpose(1, 0, 2)."

Shape = tuple[int, ...]


def load_mdp(path: Path) -> Mdp:
    """Load and validate the arrays of `LAYOUTS` from `path`. Raise `UsageError` if they are invalid."""
    try:
        return _build_mdp(**_read_arrays(path))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except MemoryError:
        raise UsageError(
            f"{path}: The decompressed arrays need more memory than this process may use. Use a smaller MDP"
            " or a smaller dtype, or raise the limit (ulimit -v, or the job's memory)."
        ) from None


def list_axis_notes(mdp: Mdp) -> tuple[str, ...]:
    """Return a note if S equals A, since the shape then cannot distinguish [S, A, S] from [A, S, S]."""
    if not mdp.n_states == mdp.n_actions > 1:
        return ()
    return (
        f"The MDP has {mdp.n_states} states and as many actions. Its axes were read as"
        f" transitions[state, action, next state] and rewards[state, action]. {_TRANSPOSE_HINT}",
    )


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with ZipFile(path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            # Validate the headers first, to reject an invalid or oversized array before allocating it.
            headers = {name: _read_header(archive, member) for name, member in members.items()}
            shapes = _validate_headers(headers)
            return {name: npy.read_array(archive.open(members[name]), allow_pickle=False) for name in shapes}
    except OSError as error:
        raise UsageError(f"Cannot read the file ({error.strerror or error}). Check env.path.") from None
    except (BadZipFile, EOFError, RuntimeError, ValueError, zlib.error) as error:
        raise UsageError(
            f"Not a valid .npz file ({error}). Write one with np.savez(path, transitions=..., rewards=...)."
        ) from None


def _read_header(archive: ZipFile, member: str) -> tuple[Shape, np.dtype]:
    with archive.open(member) as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    return shape, dtype


def _validate_headers(headers: dict[str, tuple[Shape, np.dtype]]) -> dict[str, Shape]:
    """Return the shapes of the arrays to read. String arrays, such as state names, are ignored."""
    shapes, total_bytes = {}, 0
    for name, (shape, dtype) in headers.items():
        if name not in LAYOUTS:
            if dtype.kind in "US":
                continue
            raise UsageError(f"{name!r} is not a known array name. {_suggest_name(name)}")
        if dtype.kind not in "biuf":
            raise UsageError(f"{name!r} has dtype {dtype}. Save it as a dense array of real numbers.")
        if prod(shape) * dtype.itemsize > MAX_BYTES:
            raise UsageError(f"{name!r} has shape {shape}, over the limit of 4 GiB. Use a smaller MDP.")
        shapes[name] = shape
        total_bytes += prod(shape) * dtype.itemsize
    if total_bytes > get_memory_limit():  # the OOM killer would end the process without an exception
        raise MemoryError
    for name in ("transitions", "rewards"):
        if name not in shapes:
            raise UsageError(f"{name!r} is missing. Save it as {name}={LAYOUTS[name]}.")

    shape = shapes["transitions"]
    if len(shape) != 3 or shape[0] != shape[2] or min(shape) < 1:
        raise UsageError(
            f"'transitions' has shape {shape}. It must be [S, A, S]: state, action, next state."
            + (f" {_TRANSPOSE_HINT}" if len(shape) == 3 else "")
        )
    for name, expected_shape, description in (
        ("rewards", shape[:2], "the expected reward of each state and action"),
        ("start", shape[:1], "a probability for each state"),
        ("terminal", shape[:1], "true or false for each state"),
    ):
        if shapes.get(name, expected_shape) != expected_shape:
            raise UsageError(
                f"{name!r} has shape {shapes[name]}. It must be {expected_shape}: {description}."
            )
    return shapes


def _suggest_name(name: str) -> str:
    if name.lower() in ("gamma", "discount"):
        return "Remove it, and set agent.gamma."
    if matches := get_close_matches(name.lower(), LAYOUTS, n=1):
        return f"Did you mean {matches[0]!r}?"
    known = ", ".join(name + layout for name, layout in LAYOUTS.items())
    return f"Rename or remove it; the arrays are {known}."


def _build_mdp(
    transitions: np.ndarray,
    rewards: np.ndarray,
    start: np.ndarray | None = None,
    terminal: np.ndarray | None = None,
) -> Mdp:
    n_states, n_actions = rewards.shape
    if np.count_nonzero(transitions) > MAX_TRANSITIONS:
        raise UsageError(f"'transitions' has over {MAX_TRANSITIONS:,} nonzero entries. Use a smaller MDP.")
    is_terminal = np.zeros(n_states, bool) if terminal is None else _convert_terminal_flags(terminal)
    if n_states == n_actions:
        _check_axes(transitions, is_terminal)
    states, actions = np.nonzero(is_terminal[:, None] & ~transitions.any(2))
    transitions[states, actions, states] = 1  # a terminal state needs no transitions

    states, actions, successors = np.nonzero(transitions)
    outcome_rewards = rewards[states, actions].astype(float)
    outcomes = Outcomes(
        pairs=states * n_actions + actions,
        probabilities=transitions[states, actions, successors].astype(float),
        successors=successors,
        rewards=np.where(
            is_terminal[states] & np.isfinite(outcome_rewards), 0, outcome_rewards
        ),  # `make_mdp` rejects a NaN
        terminated=is_terminal[states] | is_terminal[successors],
    )
    # An episode that starts in a terminal state would have no steps.
    start_weights = ~is_terminal * (
        1.0 if start is None else normalize_start_distribution(start.astype(float))
    )
    if not start_weights.any():
        raise UsageError("Every episode would start in a terminal state. Check 'start' and 'terminal'.")
    return make_mdp(outcomes, start_weights / start_weights.sum(), n_actions)


def _check_axes(transitions: np.ndarray, is_terminal: np.ndarray) -> None:
    """Reject an `[n, n, n]` array whose values are valid only in an axis order other than [S, A, S]."""

    def sums_to_one(array: np.ndarray) -> bool:
        return bool((np.abs(array.sum(2, np.float64)[~is_terminal] - 1) <= PROBABILITY_TOLERANCE).all())

    def has_absorbing_terminals(array: np.ndarray) -> bool:
        return not any(np.delete(array[state], state, axis=1).any() for state in np.flatnonzero(is_terminal))

    action_first, action_last = transitions.transpose(1, 0, 2), transitions.transpose(0, 2, 1)
    if sums_to_one(transitions) and has_absorbing_terminals(transitions):
        return
    if sums_to_one(action_first) and has_absorbing_terminals(action_first):
        raise UsageError(
            "'transitions' must be [S, A, S], but its terminal states are absorbing only if the action"
            f" axis is first. {_TRANSPOSE_HINT} If it is not, set the terminal states' rows to 0."
        )
    if not sums_to_one(transitions) and sums_to_one(action_last):
        raise UsageError(
            "'transitions' must be [S, A, S], but it sums to 1 over its middle axis. If it is [S, S, A], save"
            " transitions.transpose(0, 2, 1)."
        )


def _convert_terminal_flags(terminal: np.ndarray) -> np.ndarray:
    invalid_states = np.flatnonzero((terminal != 0) & (terminal != 1))
    if len(invalid_states):
        raise UsageError(
            f"State {invalid_states[0]}: 'terminal' is {terminal[invalid_states[0]]}. Use true or false."
        )
    return terminal == 1
