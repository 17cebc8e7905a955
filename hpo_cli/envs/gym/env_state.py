"""Reading and writing the state of one stack of wrappers, through adapters and the `state_dict` protocol."""

import pickle
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from copy import copy, deepcopy
from operator import attrgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

from hpo_cli.envs.gym.adapters import get_adapter, implements_protocol
from hpo_cli.envs.gym.layers import get_package_name, list_layers
from hpo_cli.envs.gym.seeding import (
    GENERATOR_TYPES,
    create_generator_like,
    get_generator_state,
    set_generator_state,
)
from hpo_cli.errors import UsageError
from hpo_cli.protocols import State
from hpo_cli.utils.safe_pickle import deserialize, serialize

# A layer's key, a path of attribute names or dict keys inside that layer, and the value there.
Assignment = tuple[str, Sequence[Any], Any]

_SPACE_NAMES = ("action_space", "observation_space")
_NORMALIZERS = {NormalizeObservation: "obs_rms", NormalizeReward: "return_rms"}


class StackState:
    """Takes and restores snapshots of one stack. It reads only what an adapter or the protocol declares."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self._layers = env, index_layers(env)
        self._base: Any = env.unwrapped
        self._adapters = {
            key: adapter for key, layer in self._layers.items() if (adapter := get_adapter(layer))
        }
        self._persistent = [
            (key, path) for key, adapter in self._adapters.items() for path in adapter.persistent
        ]
        self._stateful = {key: layer for key, layer in self._layers.items() if implements_protocol(layer)}
        known_base = type(self._base).__name__ if "unwrapped" in self._adapters else None
        self._emulator = vars(self._base)["ale"] if known_base == "AtariEnv" else None
        self._has_persistent_world = known_base == "BipedalWalker"

    def seed_generators(self, seed: int) -> None:
        """Seed what `reset(seed=seed)` may miss: generator attributes, the spaces, and `np_random` itself."""
        base, generators = self._base, self._list_generator_attributes()
        seeds = iter(np.random.SeedSequence(seed).generate_state(len(generators) + 3).tolist())
        # In place, since the constructor may have passed it to another object.
        set_generator_state(
            base.np_random, get_generator_state(create_generator_like(base.np_random, next(seeds)))
        )
        for layer, name in generators.values():
            setattr(layer, name, create_generator_like(getattr(layer, name), next(seeds)))
        for name in _SPACE_NAMES:
            space: Any = getattr(base, name, None)
            if isinstance(space, gymnasium.Space):
                if space is getattr(type(base), name, None):  # A class attribute is shared by all instances.
                    is_composite = isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
                    space = deepcopy(space) if is_composite else copy(space)
                    setattr(base, name, space)
                space.seed(next(seeds))

    def prepare_reset(self) -> None:
        """Give BipedalWalker a new Box2D world, since the old one's contact order depends on its history."""
        if self._has_persistent_world:
            self._base._destroy()
            self._base.world = type(self._base.world)()

    def take_snapshot(self, mid_episode: bool = False) -> State:
        """Return the state between two episodes, or with `mid_episode` that of a base with `state_dict`."""
        paths = self._persistent
        if mid_episode:
            paths = paths + [
                (key, path) for key, adapter in self._adapters.items() for path in adapter.episodic
            ]
        return {
            "generators": {key: get_generator_state(value) for key, value in self._get_generators().items()},
            "attributes": [
                (key, path.split("."), deepcopy(attrgetter(path)(self._layers[key]))) for key, path in paths
            ],
            "declared": self.get_declared_states(),
            # The emulator has its own generator, for sticky actions.
            "emulator": self._emulator and self._emulator.cloneState(include_rng=True).serialize(),
        }

    def restore_snapshot(self, snapshot: State) -> None:
        assign_attributes(self._env, snapshot["attributes"])
        self.load_declared_states(snapshot["declared"])
        for key, generator in self._get_generators().items():
            if key in snapshot["generators"]:
                set_generator_state(generator, snapshot["generators"][key])
        if self._emulator and snapshot["emulator"]:
            from ale_py import ALEState

            self._emulator.restoreState(ALEState(snapshot["emulator"]))

    def get_declared_states(self) -> dict[str, np.ndarray]:
        """Return the serialized `state_dict()` of each layer that implements the protocol."""
        return {key: _serialize_state(layer) for key, layer in self._stateful.items()}

    def load_declared_states(self, states: dict[str, np.ndarray]) -> None:
        for key, layer in self._stateful.items():
            if key in states:
                layer.load_state_dict(deserialize(states[key]))

    def _get_generators(self) -> dict[str, Any]:
        generators = {"np_random": self._base.np_random}
        if self._stateful:  # No known class uses any other generator.
            generators |= {key: getattr(*owner) for key, owner in self._list_generator_attributes().items()}
            generators |= {name: getattr(self._base, name).np_random for name in _SPACE_NAMES}
        return generators

    def _list_generator_attributes(self) -> dict[str, tuple[Any, str]]:
        foreign_layers = (
            layer for layer in self._layers.values() if get_package_name(type(layer)) != "hpo_cli"
        )
        return {
            f"{depth}.{name}": (layer, name)
            for depth, layer in enumerate(foreign_layers)
            for name, value in vars(layer).items()
            if type(value) in GENERATOR_TYPES and name != "_np_random"
        }


def index_layers(env: gymnasium.Env) -> dict[str, Any]:
    """Return the layers from the innermost outward, keyed by `unwrapped` or by `ClassName.occurrence`."""
    base, *wrappers = reversed(list_layers(env))
    indexed, counts = {"unwrapped": base}, Counter[str]()
    for wrapper in wrappers:
        name = type(wrapper).__name__
        indexed[f"{name}.{counts[name]}"] = wrapper
        counts[name] += 1
    return indexed


def assign_attributes(env: gymnasium.Env, assignments: Iterable[Assignment]) -> None:
    """Set a copy of each value at its path. A path whose layer or parent object is absent is skipped."""
    indexed = index_layers(env)
    for key, path, value in assignments:
        entries = getattr(indexed.get(key), "__dict__", {})
        for name in path[:-1]:
            parent = entries.get(name)
            entries = parent if isinstance(parent, dict) else getattr(parent, "__dict__", {})
        current = entries.get(path[-1])
        if isinstance(value, deque) and isinstance(current, deque):
            value = deque(value, current.maxlen)
        if not (isinstance(value, dict) and isinstance(current, dict)):  # Later paths fill an existing dict.
            entries[path[-1]] = deepcopy(value)


def pool_statistics(envs: Sequence[gymnasium.Env]) -> list[Assignment]:
    """Return the moments of each of Gymnasium's normalizing wrappers, pooled over the instances `envs`."""
    stacks = [index_layers(env) for env in envs]
    assignments: list[Assignment] = []
    for key, layer in stacks[0].items():
        for name in (name for cls, name in _NORMALIZERS.items() if isinstance(layer, cls)):
            pooled = getattr(layer, name)
            if layer.update_running_mean:
                pooled = RunningMeanStd(0, pooled.mean.shape)
                for moments in (getattr(stack[key], name) for stack in stacks):
                    pooled.update_from_moments(moments.mean, moments.var, moments.count)
            assignments += [
                (key, (name, field), getattr(pooled, field)) for field in ("mean", "var", "count")
            ]
    return assignments


def freeze_statistics(env: gymnasium.Env) -> None:
    """Stop Gymnasium's normalizing wrappers from updating their moments."""
    for layer in list_layers(env):
        if isinstance(layer, tuple(_NORMALIZERS)):
            layer.update_running_mean = False  # type: ignore[attr-defined]


def _serialize_state(layer: Any) -> np.ndarray:
    state = layer.state_dict()
    try:
        return serialize(state)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{type(layer).__name__}.state_dict() cannot be stored: {error}. Return only numbers, strings,"
            " arrays, tensors, random generators and the standard containers of those."
        ) from error
