"""The conversion of an agent's actions to a Gymnasium action space, described as plain data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from hpo_cli.errors import UsageError


@dataclass(frozen=True)
class ActionLayout:
    """`kind` is `Spaces.action_kind`. The other tuples have an item for each entry of a flattened action.

    A choice has its start added. A continuous action is clipped to [-1, 1] and rescaled to `low` and `high`.
    """

    kind: Literal["discrete", "multi_discrete", "continuous"]
    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def n_actions(self) -> int:
        return len(self.low) if self.kind == "continuous" else sum(self.counts)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index at which each choice begins in a mask."""
        return np.cumsum(self.counts) - self.counts

    def convert(self, actions: np.ndarray) -> np.ndarray:
        """Return an agent's actions as a new array `[batch, *shape]` in the environment's action space."""
        if self.kind == "discrete":
            return actions + self.starts[0]
        if self.kind == "multi_discrete":
            env_actions = actions + self._starts
        else:
            low, high, middle, radius = self._bounds
            env_actions = np.minimum(np.maximum(middle + radius * actions, low), high)
        return env_actions.astype(self.dtype).reshape(len(actions), *self.shape)

    def split_batch(self, actions: np.ndarray) -> Any:
        """Return `convert(actions)` with an item for each sub-environment, a Python int for `Discrete`."""
        if self.kind != "discrete":
            env_actions = self.convert(actions)
            return env_actions if self.shape else [np.asarray(action) for action in env_actions]
        return (self.convert(actions) if self.starts[0] else actions).tolist()

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array(self.starts)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(self.low), np.array(self.high)
        return low, high, (high + low) / 2, (high - low) / 2


def build_action_layout(space: gymnasium.Space) -> ActionLayout:
    """Return the layout of `space`, or raise `UsageError` if it is unsupported."""
    shape, dtype = space.shape or (), str(space.dtype)
    if not isinstance(space, Discrete | MultiDiscrete | MultiBinary | Box) or 0 in shape:
        raise UsageError(
            f"The environment's actions are {space}, and hpo needs Discrete, MultiDiscrete, MultiBinary or"
            " Box ones. Wrap it in a gymnasium.ActionWrapper that offers one of those."
        )
    if isinstance(space, Discrete):
        return ActionLayout("discrete", (), dtype, (int(space.start),), (int(space.n),))
    if isinstance(space, MultiDiscrete):
        return ActionLayout(
            "multi_discrete", shape, dtype, to_flat_tuple(space.start), to_flat_tuple(space.nvec)
        )
    if isinstance(space, MultiBinary):
        return ActionLayout(
            "multi_discrete",
            shape,
            dtype,
            to_flat_tuple(np.zeros(shape, int)),
            to_flat_tuple(np.full(shape, 2)),
        )
    if space.low.dtype.kind != "f":
        raise UsageError(
            f"The environment's actions are {space}, whole numbers in a Box. Declare them as Discrete or"
            " MultiDiscrete, or give the Box a float dtype."
        )
    # The largest float is a common way to write "no bound".
    if max(np.abs(space.low).max(), np.abs(space.high).max()) >= np.finfo(np.float32).max.item() / 2:
        raise UsageError(
            f"The environment's actions are {space}, which is unbounded, and hpo rescales its actions to the"
            " bounds. Give the Box a finite low and high. A ClipAction wrapper hides them and is not needed."
        )
    return ActionLayout(
        "continuous", shape, dtype, low=to_flat_tuple(space.low), high=to_flat_tuple(space.high)
    )


def to_flat_tuple(array: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(array).tolist())
