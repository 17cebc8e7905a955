"""Seeding and saving the random generators that an environment can use: its own and the global ones."""

import ctypes
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from numpy.random import bit_generator
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from hpo_cli.protocols import State

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)

_PYTHON_GENERATOR: Any = random.getstate.__self__  # type: ignore[attr-defined]
# The C struct of that generator. Copying it is 100 times faster than `getstate`, and is done at every step.
_PYTHON_STATE = memoryview(
    (ctypes.c_char * (random.Random.__mro__[1].__basicsize__ - object.__basicsize__)).from_address(
        id(_PYTHON_GENERATOR) + object.__basicsize__
    )
).cast("B")
_CONSTRUCTOR_LOCK = threading.RLock()


def get_generator_state(generator: Any) -> Any:
    """Return the state of a generator of one of `GENERATOR_TYPES`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    """Restore `state`, in which lists may stand for tuples."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


def create_generator_like(generator: Any, seed: int) -> Any:
    """Return a new generator of the same type as `generator`."""
    if isinstance(generator, np.random.Generator):
        return np.random.Generator(type(generator.bit_generator)(seed))
    return random.Random(seed) if isinstance(generator, random.Random) else np.random.RandomState(seed)


def get_global_states() -> State:
    """Return the states of the global generators of NumPy, Python and, if it is imported, PyTorch."""
    states = {"numpy": np.random.get_state(legacy=False), "random": random.getstate()}
    return states | ({"torch": torch.get_state().numpy()} if (torch := _get_torch_generator()) else {})


def set_global_states(states: State) -> None:
    """Restore those of the global generators that `states` names."""
    if "numpy" in states:
        np.random.set_state(states["numpy"])
    if "random" in states:
        set_generator_state(_PYTHON_GENERATOR, states["random"])
    if "torch" in states and (torch := _get_torch_generator()):
        torch.set_state(sys.modules["torch"].from_numpy(np.array(states["torch"], np.uint8)))


def _get_torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


class _ActiveEntropy(threading.local):
    generator: random.Random | None = None


_active_entropy = _ActiveEntropy()
_system_randbits, _seed_python_generator = bit_generator.randbits, random.Random.seed  # type: ignore[attr-defined]


def _sample_entropy(bit_count: int) -> int:
    generator = _active_entropy.generator
    return generator.getrandbits(bit_count) if generator else _system_randbits(bit_count)


def _seed_from_entropy(self: random.Random, a: Any = None, version: int = 2) -> None:
    generator = _active_entropy.generator
    _seed_python_generator(self, generator.getrandbits(128) if a is None and generator else a, version)


def _intercept_system_entropy() -> None:
    """Route `default_rng(None)`, `Random(None)` and `seed(None)` through `_active_entropy`.

    Outside an environment's calls there is no active generator, and they behave as before.
    """
    bit_generator.randbits = _sample_entropy  # type: ignore[attr-defined]
    random.Random.seed = _seed_from_entropy  # type: ignore[method-assign]
    random.seed = _PYTHON_GENERATOR.seed


class GlobalGenerators:
    """A private state of the global generators, and a seeded replacement for the system's entropy.

    Each sub-environment has one, so its episodes depend neither on the others nor on the number of processes.
    """

    def __init__(self) -> None:
        """Capture the current state."""
        self._torch = _get_torch_generator()
        self._entropy = _active_entropy.generator
        self.capture()

    @classmethod
    def from_seed(cls, seed: int | list[int], numpy_generator: Any = None) -> GlobalGenerators:
        """Return generators that follow from `seed`, and leave the process's own unchanged."""
        _intercept_system_entropy()
        # Separate seeds, since all are Mersenne Twisters and would give the same numbers.
        numpy_seed, python_seed, torch_seed, entropy_seed = (
            np.random.SeedSequence(seed).generate_state(4).tolist()
        )
        with preserve_global_generators():
            set_bit_generator(numpy_generator or np.random.RandomState(numpy_seed)._bit_generator)
            random.seed(python_seed)
            if torch := _get_torch_generator():
                torch.manual_seed(torch_seed)
            _active_entropy.generator = random.Random(entropy_seed)
            return cls()

    def activate(self) -> None:
        """Make the global generators continue from this state."""
        set_bit_generator(self._numpy)
        _PYTHON_STATE[:], _PYTHON_GENERATOR.gauss_next = self._python
        _active_entropy.generator = self._entropy
        if self._torch:
            self._torch.set_state(self._torch_state)

    def capture(self) -> None:
        """Take over the present state of the global generators."""
        self._numpy = get_bit_generator()
        self._python = _PYTHON_STATE.tobytes(), _PYTHON_GENERATOR.gauss_next
        if self._torch:
            self._torch_state = self._torch.get_state()

    def state_dict(self) -> State:
        assert self._entropy
        with preserve_global_generators():
            self.activate()
            return get_global_states() | {"numpy": self._numpy.state, "entropy": self._entropy.getstate()}

    def load_state_dict(self, state: State) -> None:
        """Restore those of the generators that `state` names."""
        with preserve_global_generators():
            self.activate()
            set_global_states(state)
            self.capture()
        if "entropy" in state:
            set_generator_state(self._entropy, state["entropy"])


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the global generators after a block that activates other `GlobalGenerators`."""
    generators = GlobalGenerators()
    try:
        yield
    finally:
        generators.activate()


@contextmanager
def seed_constructor(run_seed: int, env_index: int = 0) -> Iterator[None]:
    """Seed whatever an environment's constructor samples.

    The global generators follow from both arguments, so instances get different scratch files. `np_random`
    follows from `run_seed` alone, so they share a random map. Gymnasium creates that generator with
    `seeding.np_random(None)` until the first `reset`, so that function is replaced inside the block.
    """
    with _CONSTRUCTOR_LOCK, preserve_global_generators():
        GlobalGenerators.from_seed([run_seed, env_index]).activate()
        create_generator, seeds = seeding.np_random, random.Random(run_seed)

        def np_random(seed: int | None = None) -> tuple[np.random.Generator, int]:
            return create_generator(seeds.getrandbits(63) if seed is None else seed)

        seeding.np_random = np_random
        try:
            yield
        finally:
            seeding.np_random = create_generator
