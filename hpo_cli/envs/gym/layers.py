"""An environment as a stack of wrappers around a base environment."""

from typing import Any

import gymnasium


def list_layers(env: gymnasium.Env) -> list[Any]:
    """Return the wrappers from the outermost inward, followed by the base environment."""
    return [env, *list_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def get_package_name(value: object) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def is_from_package(env: gymnasium.Env, package: str) -> bool:
    return any(get_package_name(cls) == package for cls in type(env.unwrapped).__mro__)
