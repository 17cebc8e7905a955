"""Resolving `${oc.env:NAME}` in an environment's settings, and redacting those values from errors."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium

from hpo_cli.envs.gym.factory import make_env
from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import ENV_VARIABLE_PATTERN, GymSettings


def make_env_from_settings(
    env: GymSettings, seed: int, render: bool = False, env_index: int = 0
) -> gymnasium.Env:
    wrappers = [(name, resolve_variables(arguments)) for name, arguments in env.list_wrapper_calls()]
    with redact_errors(env.list_variables()):
        instance = make_env(
            env.id,
            resolve_variables(env.kwargs),
            env.max_episode_steps,
            render,
            wrappers=wrappers,
            frame_stack=env.frame_stack,
            seed=seed,
            env_index=env_index,
        )
    return RedactErrorsWrapper(instance, env.list_variables()) if env.list_variables() else instance


def resolve_variables(value: Any) -> Any:
    """Return a copy of `value` with each `${oc.env:NAME}` replaced."""
    if isinstance(value, dict):
        return {key: resolve_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_variables(item) for item in value]
    if not isinstance(value, str):
        return value
    if (
        (whole := ENV_VARIABLE_PATTERN.fullmatch(value))
        and whole[1] not in os.environ
        and _get_default(whole) == "null"
    ):
        return None
    return ENV_VARIABLE_PATTERN.sub(_read_variable, value)


def _read_variable(match: re.Match[str]) -> str:
    if (value := os.environ.get(match[1], _get_default(match))) is None:
        raise UsageError(
            f"The environment's settings read the variable {match[1]}, which is not set. Export it."
        )
    return value


def _get_default(match: re.Match[str]) -> str | None:
    return match[2] and match[2][1:].strip().strip("'\"")


@contextmanager
def redact_errors(names: Sequence[str]) -> Iterator[None]:
    """Re-raise any error with the values of the variables `names` replaced by references to them."""
    try:
        yield
    except Exception as error:
        values = {os.environ[name]: name for name in names if os.environ.get(name)}
        values |= {repr(value)[1:-1]: name for value, name in values.items()}
        if not values:
            raise
        pattern = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        text = re.sub(pattern, lambda match: f"${{oc.env:{values[match[0]]}}}", str(error))
        is_usage_error = isinstance(error, UsageError)
        redacted_error = (
            UsageError(text) if is_usage_error else RuntimeError(f"{type(error).__name__}: {text}")
        )
        raise redacted_error.with_traceback(error.__traceback__) from None


class RedactErrorsWrapper(gymnasium.Wrapper):
    """Keeps the variables' values out of errors, which are written into the run directory."""

    def __init__(self, env: gymnasium.Env, names: Sequence[str]) -> None:
        super().__init__(env)
        self._names = names

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with redact_errors(self._names):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with redact_errors(self._names):
            return self.env.step(action)
