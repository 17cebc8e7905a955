"""A saved policy for use from Python."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from os import PathLike
from typing import Any, Literal
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary
from gymnasium.wrappers import NormalizeObservation

from hpo_cli.envs.gym.factory_registry import register_factory
from hpo_cli.envs.gym.masks import convert_masks
from hpo_cli.envs.gym.observations import ObservationLayout, SpaceMismatchError, get_at_path
from hpo_cli.envs.gym.spaces import Layout, build_plain_layout
from hpo_cli.errors import UsageError
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.runs.directory import read_settings, require_run
from hpo_cli.runs.loading import SavedAgent, load_agent
from hpo_cli.settings.envs import PYTHON_ENV_PREFIX
from hpo_cli.utils.formatting import parse_path

_latest_outputs: WeakKeyDictionary[NormalizeObservation, np.ndarray] = WeakKeyDictionary()


class Policy:
    """A trained policy: a callable from raw observations, single or batched, to actions.

    Attributes:
        actor: The trained network or table.
        layout: How observations convert to the actor's input, and its output to actions.
        wrapped: Whether observations depend on statistics that only the environment of `make_env` has.
    """

    def __init__(self, agent: SavedAgent, greedy: bool, seed: int) -> None:
        self.actor, self._greedy = agent.actor, greedy
        self._seed = np.random.SeedSequence(seed)
        self._gym = agent.context.envs.gym
        self.layout: Layout
        if self._gym:
            description = self._gym.describe()
            self.layout, self.wrapped = description.layout, description.needs_env
        else:
            kind, shape, n_actions, *_ = agent.context.envs.task.spaces
            space = Discrete(shape[0]) if kind == "discrete" else MultiBinary(shape)
            self.layout, self.wrapped = build_plain_layout(space, Discrete(n_actions)), False
        self._needs_env = self.wrapped
        self._normalizes = bool(self.layout.observations.parts[0].mean)
        if self._normalizes:
            _record_normalized_outputs()

    def __call__(self, observations: Any, mask: Any = None) -> Any:
        """Return an action in the environment's action space, or a batch of them.

        Args:
            observations: One observation as the environment returns it, or a batch.
            mask: The legal actions, as `[action]` or `[observation, action]`.
        """
        inputs, masks, is_single = self._convert_inputs(observations, mask)
        actions = self.layout.actions
        if not len(inputs):
            return np.empty((0, *actions.shape), actions.dtype)
        rng_states = None if self._greedy else create_rng_states(self._seed.spawn(1)[0], len(inputs))
        actor_actions = self.actor.act(inputs, masks, rng_states)
        return actions.split_batch(actor_actions)[0] if is_single else actions.convert(actor_actions)

    def probabilities(self, observations: Any, mask: Any = None) -> np.ndarray:
        """Return action probabilities, as `[action]` or `[observation, action]`.

        The dimensions of a multi-discrete action are concatenated. The arguments are those of `__call__`.
        """
        if self.layout.actions.kind == "continuous":
            raise UsageError("This policy's actions are continuous, so they have no probabilities. Call it.")
        inputs, masks, is_single = self._convert_inputs(observations, mask)
        if not len(inputs):
            return np.empty((0, self.layout.actions.n_actions))
        probabilities = np.array(self.actor.probabilities(inputs, masks))
        return probabilities[0] if is_single else probabilities

    def make_env(self) -> gymnasium.Env:
        """Create the run's environment, with all its wrappers in the state that training left."""
        if not self._gym:
            raise UsageError("make_env is for runs with env=gym.")
        self._needs_env = False
        return self._gym.create_policy_env()

    def _convert_inputs(self, observations: Any, mask: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """Return the actor's observations and masks, and whether the input was a single observation."""
        if self._needs_env:
            raise UsageError(
                "This policy's environment, or a wrapper of it, keeps statistics, and a new one's"
                " would differ. Take the observations from policy.make_env(), which has those of training."
            )
        layout = self.layout.observations
        try:
            batch, is_single = _convert_to_batch(observations, layout)
            if not len(batch):
                return np.empty(0), None, False
            if self._normalizes and _is_normalized_output(batch[0]):
                raise SpaceMismatchError(
                    "the observation comes from a NormalizeObservation wrapper, and the policy normalizes"
                    " it itself. Use policy.make_env(), or leave out the wrapper"
                )
            return (
                layout.convert(batch),
                self._convert_masks(batch, [mask] if is_single else mask, mask is None),
                is_single,
            )
        except SpaceMismatchError as mismatch:
            raise UsageError(f"This policy cannot act: {mismatch}.") from None

    def _convert_masks(self, batch: Sequence[Any], masks: Any, is_mask_absent: bool) -> np.ndarray | None:
        path = self.layout.observations.mask_path
        if is_mask_absent and not self.layout.masks:
            return None
        if not self.layout.masks:
            raise SpaceMismatchError("it was trained without action masks, so it takes none")
        if is_mask_absent:
            if not path or any(path[0] not in observation for observation in batch):
                raise SpaceMismatchError(
                    "it was trained with action masks, so call it as policy(observation, mask=...)"
                )
            masks = [get_at_path(observation, path) for observation in batch]
        if not hasattr(masks, "__len__") or len(masks) != len(batch):
            raise SpaceMismatchError(f"mask must have a row for each of the {len(batch)} observations")
        return convert_masks(masks, self.layout.actions)


def _convert_to_batch(observations: Any, layout: ObservationLayout) -> tuple[Sequence[Any], bool]:
    """Return a sequence of observations, and whether `observations` was a single one."""
    first_part = layout.parts[0]
    if first_part.path and isinstance(observations, list) and not _is_single_tuple(observations, layout):
        return observations, False
    try:
        leaf = np.asarray(get_at_path(observations, first_part.path))
    except (LookupError, TypeError, ValueError) as error:
        raise SpaceMismatchError(
            f"the observation cannot be read ({type(error).__name__}: {error})"
        ) from None
    if leaf.shape == first_part.shape:
        return [observations if first_part.path else leaf], True
    if not first_part.path and leaf.shape == (0,):
        return [], False
    if not leaf.ndim or leaf.shape[1:] != first_part.shape:
        raise SpaceMismatchError(f"it takes observations of shape {first_part.shape}, not {leaf.shape}")
    paths = [part.path for part in layout.parts]
    if layout.mask_path and layout.mask_path[0] in observations:
        paths.append(layout.mask_path[:1])
    return [
        _select_row(observations, row, paths) for row in range(len(leaf))
    ] if first_part.path else leaf, False  # type: ignore[return-value]


def _is_single_tuple(observations: list[Any], layout: ObservationLayout) -> bool:
    """Return whether a list represents one Tuple observation, as it does after a JSON round trip."""
    try:
        return all(np.shape(get_at_path(observations, part.path)) == part.shape for part in layout.parts)
    except LookupError, TypeError, ValueError:
        return False


def _select_row(batch: Any, row: int, paths: Sequence[Sequence[str | int]]) -> Any:
    """Return one observation from a Dict or a Tuple of batches, with only the arrays that `paths` lead to."""
    if not all(paths):
        return batch[row]
    keys = dict.fromkeys(path[0] for path in paths)
    return {key: _select_row(batch[key], row, [path[1:] for path in paths if path[0] == key]) for key in keys}


def load_policy(
    run: str | PathLike[str],
    checkpoint: Literal["latest", "best"] = "latest",
    *,
    greedy: bool = False,
    seed: int = 0,
    allow_import: bool = False,
    accept_changes: bool = False,
    env: Callable[[], gymnasium.Env] | None = None,
) -> Policy:
    """Load the policy of a saved run.

    Args:
        run: The run directory.
        checkpoint: Which checkpoint's weights to load.
        greedy: Take the argmax action instead of sampling.
        seed: Seeds action sampling.
        allow_import: Permit the run's config to import user modules and read environment variables.
        accept_changes: Load although the custom network or the data has changed since training.
        env: For a run created by `train(env=...)`, the same function. Only `make_env` needs it.
    """
    run_directory = parse_path(run)
    env_id = ""
    if env is not None:
        require_run(run_directory)
        env_id = getattr(read_settings(run_directory).env, "id", "")
        if not env_id.startswith(PYTHON_ENV_PREFIX):
            raise UsageError(
                f"{run_directory} names its own environment. env= is for runs made by train(env=...)."
            )
    with register_factory(env_id, env):
        return Policy(
            load_agent(run_directory, checkpoint, allow_import, accept_changes=accept_changes), greedy, seed
        )


@cache
def _record_normalized_outputs() -> None:
    """Make each NormalizeObservation in this process keep its latest output, if it changed the input."""
    normalize = NormalizeObservation.observation

    @wraps(normalize)
    def observation(self: NormalizeObservation, observation: Any) -> Any:
        output = normalize(self, observation)
        if np.array_equal(output, observation):
            _latest_outputs.pop(self, None)
        else:
            _latest_outputs[self] = output
        return output

    NormalizeObservation.observation = observation  # type: ignore[method-assign]


def _is_normalized_output(observation: Any) -> bool:
    """Return True if `observation`, or the newest frame of it, is the latest output of such a wrapper."""
    values = np.ravel(observation)
    return any(
        output.any() and np.array_equal(values[-output.size :], output.ravel())
        for output in list(_latest_outputs.values())
    )
