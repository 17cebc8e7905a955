"""Digests of what an environment reads from outside its settings: data files and environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import ENV_VARIABLE_PATTERN, GymSettings
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.content_hash import MAX_FILE_COUNT, TooManyFilesError, compute_content_hash
from hpo_cli.utils.redaction import compute_private_digest, has_sensitive_name, is_secret, redact_secrets

ENV_SET = "hydra.job.env_set."  # the prefix of a variable's key among the inputs
MISSING = "missing"  # the digest of a data file that is gone or a variable that is not set

# Like `device` and `cores`, these select hardware.
_EXECUTION_VARIABLE = re.compile(r"CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|NUMBA_CACHE_DIR")
_OUTPUT_ARGUMENTS = ("video_folder",)  # of Gymnasium's RecordVideo

_env_set_names: ContextVar[tuple[str, ...]] = ContextVar("env_set_names", default=())


def apply_env_set(variables: Mapping[Any, Any]) -> None:
    """Export the variables of `hydra.job.env_set`, and track them in the runs that this command creates."""
    os.environ.update({str(name): str(value) for name, value in variables.items()})
    track_variables(map(str, variables))


def track_variables(names: Iterable[str]) -> None:
    """Set the `hydra.job.env_set` variables that the runs created from now on record."""
    _env_set_names.set(tuple(names))


def get_env_set_names() -> tuple[str, ...]:
    """Return the names of the variables that `track_variables` was last given."""
    return _env_set_names.get()


def compute_input_digests(settings: RunSettings) -> dict[str, str]:
    """Return a digest for each argument that names data or reads a variable, and each `env_set` variable.

    The keys are `env.kwargs.NAME`, `env.wrappers` and `hydra.job.env_set.NAME`. A digest depends on no
    secret and on no path's spelling.
    """
    env, digests = settings.env, {}
    untracked = getattr(env, "untracked", [])
    if isinstance(env, GymSettings):
        arguments = {f"env.kwargs.{name}": value for name, value in env.kwargs.items()}
        wrappers = [[[name], values] for name, values in env.list_wrapper_calls()]
        for key, value in arguments.items():
            digests[key] = _compute_digest(value, _resolve_inputs(key, value, untracked))
        resolved = [[name, _resolve_inputs("env.wrappers", values, untracked)] for name, values in wrappers]
        digests["env.wrappers"] = _compute_digest(wrappers, resolved)
    if isinstance(env, GymSettings) or settings.list_user_modules():  # no built-in code reads a variable
        for name in get_env_set_names():
            if not (name in untracked or has_sensitive_name(name) or _EXECUTION_VARIABLE.fullmatch(name)):
                digests[ENV_SET + name] = compute_variable_digest(name)
    return {key: digest for key, digest in digests.items() if digest}


def compute_variable_digest(name: str) -> str:
    """Return a digest of the environment variable `name`, or of the data that its value names."""
    if (value := os.environ.get(name)) is None:
        return MISSING
    return compute_private_digest(_hash_data(ENV_SET + name, value) or redact_secrets(value))


def is_untracked(key: str, untracked: Iterable[str]) -> bool:
    """Return whether `env.untracked` lists the dotted `key` or a part of it."""
    return any(f".{name}." in f".{key}." for name in untracked)


def _compute_digest(value: Any, resolved: Any) -> str | None:
    text = to_canonical_json(resolved)
    return None if text == to_canonical_json(value) else compute_private_digest(text)


def _resolve_inputs(key: str, value: Any, untracked: list[str]) -> Any:
    """Return `value` with variables replaced by their values, and paths by hashes of their contents."""
    if is_untracked(key, [*untracked, *_OUTPUT_ARGUMENTS]):
        return value
    if isinstance(value, list):
        return [_resolve_inputs(key, item, untracked) for item in value]
    if isinstance(value, dict):
        return {
            _resolve_key(key, name): _resolve_inputs(f"{key}.{name}", item, untracked)
            for name, item in value.items()
        }
    if not isinstance(value, str):
        return value

    def read_variable(match: re.Match[str]) -> str:
        text = os.environ.get(match[1], match[2] and match[2][1:].strip().strip("'\""))
        if text is None or match[1] in untracked or has_sensitive_name(match[1]) or is_secret(key, text):
            return match[0]
        return text

    text = ENV_VARIABLE_PATTERN.sub(read_variable, value)
    if not is_secret(key, text) and (content_hash := _hash_data(key, text)):
        return content_hash
    return value if text == value else redact_secrets(text)


def _resolve_key(key: str, name: Any) -> Any:
    """A mapping's key may be a path too, as in `{a.csv: 0.5}`. An identifier is taken for a name."""
    is_path_like = isinstance(name, str) and not name.isidentifier()
    return f"{name}:{content_hash}" if is_path_like and (content_hash := _hash_data(key, name)) else name


def _hash_data(key: str, path_text: str) -> str | None:
    try:
        return compute_content_hash(path_text)
    except TooManyFilesError:
        raise UsageError(
            f"{key} names more than {MAX_FILE_COUNT:,} files, which is too many to hash. "
            f"Add env.untracked=[{key.rpartition('.')[2]}] to leave them out of the task's identity."
        ) from None
