"""Digests of the functions and classes that exist only in the process that calls `train`."""

import logging
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.run import RunSettings

ENV_DEFINITION = "env.id"  # among a run's inputs, the key of an environment that the caller defined

_log = logging.getLogger(__name__)


class LiveObject(NamedTuple):
    value: Any
    digest: str


_live_objects: ContextVar[Mapping[str, LiveObject] | None] = ContextVar("live_objects", default=None)


def compute_unique_digest(value: Any, name: str, remedy: str) -> str:
    """Return the hash of `value`, or a random digest that matches no other run if it cannot be hashed.

    Args:
        value: A function, a class or any other object.
        name: What the warning calls it.
        remedy: The sentence that ends the warning.
    """
    from hpo_cli.runs.object_hash import UnhashableError, compute_object_hash

    try:
        return compute_object_hash(value)
    except UnhashableError as error:
        _log.warning(
            f"{name} cannot be hashed ({error}), so this run is kept apart from all others. {remedy}"
        )
        return secrets.token_hex(4)


@contextmanager
def track_live_objects(settings: RunSettings) -> Iterator[None]:
    """Hash what `settings` names in `__main__` or in Gymnasium's registry once, for use inside the block."""
    remedy = "Define it in a module to have it identified by its file."
    objects = {
        key: LiveObject(value, compute_unique_digest(value, key, remedy))
        for key, value in _find_objects(settings).items()
    }
    with _live_objects.set(objects):
        yield


def get_live_objects() -> Mapping[str, LiveObject]:
    """Return the tracked objects, by `__main__.NAME` or `ENV_DEFINITION`. There are none outside `train`."""
    return _live_objects.get() or {}


def _find_objects(settings: RunSettings) -> dict[str, Any]:
    def select_from_main(paths: list[str]) -> dict[str, Any]:
        names = {path: path.removeprefix("__main__.") for path in paths if path.startswith("__main__.")}
        return {path: getattr(sys.modules["__main__"], name, None) for path, name in names.items()}

    objects = select_from_main(settings.list_user_functions())
    if isinstance(env := settings.env, GymSettings):
        import gymnasium

        from hpo_cli.runs.object_hash import is_user_module

        definitions = select_from_main([name for name, _ in env.list_wrapper_calls()])
        module_name, _, name = env.id.rpartition(":")
        if module_name in ("", "__main__") and (spec := gymnasium.registry.get(name)):
            entry_point = spec.entry_point
            if not isinstance(entry_point, str) or is_user_module(entry_point.partition(":")[0]):
                definitions[name] = None  # hashing a registered id covers its entry point and arguments
        objects |= {ENV_DEFINITION: definitions} if definitions else {}
    return objects
