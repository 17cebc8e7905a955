"""Keeping this machine's paths and secrets out of a run's directory, which may be shared."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import ENV_VARIABLE_PATTERN
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.formatting import escape_unprintable
from hpo_cli.utils.redaction import REDACTED, has_sensitive_name, is_secret, redact_secrets

# Inside an override, such as `env.kwargs={data:/home/ann/x.csv}`, but not the `//` of a URL.
_ABSOLUTE_PATH = re.compile(r"""(?:^|(?<=[=,:\[{'"\s]))/(?!/)[^,=\]}'"]*""")
_ENV_SET_ITEM = re.compile(r"""(\w+)(\s*:\s*)("[^"]*"|'[^']*'|[^,{}]*)""")
_MIN_SECRET_LENGTH = 4  # Replacing every `1` or `on` would make a message unreadable.


def check_no_secret(settings: RunSettings) -> None:
    """Raise a `UsageError` for a secret among the environment's arguments, which a run stores verbatim."""
    for section in ("kwargs", "wrappers"):
        for key, value in _iterate_scalars(getattr(settings.env, section, None), f"env.{section}"):
            if _contains_secret(key, value):
                raise UsageError(
                    f"{redact_secrets(key)} looks like a secret, which the run's directory would store. "
                    "Export it as a variable, such as SECRET, and write '${oc.env:SECRET}' instead. If it is "
                    "not secret, write '${oc.env:SECRET,VALUE}', which is VALUE while SECRET is unset."
                )


def to_portable_path(path: str) -> str:
    """Return `path` as a run records it. One outside the working directory keeps only its last part."""
    parsed_path = Path(path)
    if not parsed_path.is_absolute():
        return path
    return (
        str(parsed_path.relative_to(Path.cwd()))
        if parsed_path.is_relative_to(Path.cwd())
        else parsed_path.name
    )


def redact_command(command: Sequence[str]) -> list[str]:
    """Return the arguments of `command` without secrets."""
    return [_redact_argument(argument) for argument in command]


def format_recorded_command(command: Sequence[str]) -> str:
    """Return `command` as shell text, without secrets or this machine's absolute paths."""
    arguments = (
        _ABSOLUTE_PATH.sub(lambda path: to_portable_path(path[0]), text) for text in redact_command(command)
    )
    return escape_unprintable(shlex.join(arguments))


def redact_message(message: str, settings: RunSettings) -> str:
    """Return an error's text without secrets, the home directory, or the variables that `settings` reads."""
    referenced = settings.env.list_variables()
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        is_private = name in referenced or (has_sensitive_name(name) and not _is_existing_path(value))
        if is_private and len(value) >= _MIN_SECRET_LENGTH:
            message = message.replace(value, f"${{oc.env:{name}}}")
    return redact_secrets(message).replace(f"{Path.home()}/", "~/").encode(errors="backslashreplace").decode()


def _contains_secret(key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return is_secret(key, value)
    if ENV_VARIABLE_PATTERN.search(value):  # the text around a variable may still have a password in it
        literal = ENV_VARIABLE_PATTERN.sub(REDACTED, value)
        return redact_secrets(literal) != literal
    return redact_secrets(value) != value or (is_secret(key, value) and not _is_existing_path(value))


def _is_existing_path(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (Path raises for arbitrary text)


def _redact_argument(argument: str) -> str:
    key, _, value = argument.partition("=")
    if "env_set." in key and has_sensitive_name(key):
        return f"{key}={REDACTED}"
    if "env_set" in key or key.lstrip("+") in ("hydra", "hydra.job"):
        value = _ENV_SET_ITEM.sub(
            lambda item: item[1] + item[2] + REDACTED if has_sensitive_name(item[1]) else item[0], value
        )
        argument = f"{key}={value}"
    return redact_secrets(argument)


def _iterate_scalars(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for previous, item in pairwise([None, *value]):  # In `[--token, VALUE]` an option names its value.
            option = previous.lstrip("-") if isinstance(previous, str) and previous.startswith("-") else ""
            yield from _iterate_scalars(item, f"{key}.{option}" if option else key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _iterate_scalars(item, f"{key}.{name}")
    else:
        yield key, value
