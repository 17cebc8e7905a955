"""The functions passed as `env=` to `train` and `load_policy`, by `env.id`.

A registration is scoped to a `with` block and to its thread, so nothing here outlives its caller.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

import gymnasium

EnvFactory = Callable[..., gymnasium.Env]

_factories: ContextVar[Mapping[str, EnvFactory]] = ContextVar("factories", default=MappingProxyType({}))


@contextmanager
def register_factory(env_id: str, factory: EnvFactory | None) -> Iterator[None]:
    """Make `get_factory(env_id)` return `factory` inside the block. None registers nothing."""
    with _factories.set({**_factories.get(), **({} if factory is None else {env_id: factory})}):
        yield


def get_factory(env_id: str) -> EnvFactory | None:
    """Return the function registered as `env_id`. An object that outlives the block must keep the result."""
    return _factories.get().get(env_id)


def get_factory_name(factory: EnvFactory) -> str:
    """Return the qualified name of `factory`, with only the characters that an `env.id` allows."""
    return re.sub(r"\W+", "_", getattr(factory, "__qualname__", type(factory).__name__))
