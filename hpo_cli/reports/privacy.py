"""Redaction of paths and secrets in settings, since records and reports are meant to be shared.

A secret is replaced by a constant. Any other redacted value is replaced by a digest, so that runs with
different values remain distinct.
"""

import json
import re
from typing import Any

from hpo_cli.reports.keys import FlatSettings
from hpo_cli.utils.redaction import (
    REDACTED,
    compute_private_digest,
    has_sensitive_name,
    is_secret,
    redact_secrets,
)

_PLACEHOLDER = re.compile(r"(?:[\w.-]+ )?\(hidden(?: [0-9a-f]{8})?\)")
_VARIABLE = re.compile(r"\$\{oc\.env:\w+\}")
_SHORT_WORD = re.compile(r"[\w.+ -]{0,16}")
_CLASS_NAME = re.compile(r"([A-Za-z_]\w*[.:])*[A-Z][A-Za-z]*\d{0,2}")
# An absolute, home-relative or parent-relative path, which reveals the user's directory layout.
_EXTERNAL_PATH = re.compile(r"[/\\~]|\.\.[/\\]|[A-Za-z]:[/\\]")
_FILE_NAME = re.compile(r"(?:[A-Za-z]:)?[^:]*[/\\]([\w-]+\.[a-z]\w{0,7})")


def redact_settings(settings: FlatSettings) -> dict[str, Any]:
    """Return `settings` with paths and secrets replaced. The function is idempotent."""
    return {_redact_key(key): _redact_value(key, value) for key, value in settings.items()}


def _redact_key(key: str) -> str:
    """Redact a path in `key`: keys under `env.kwargs` are user-defined."""
    return re.sub(r"(?<=\.)[^.]*[/\\].*", lambda path: _format_placeholder(path[0]), key)


def _redact_value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_redact_value(key, item) for item in value]
    if isinstance(value, dict):
        return {
            _redact_key(f".{name}")[1:]: _redact_value(f"{key}.{name}", item) for name, item in value.items()
        }
    if isinstance(value, bool | None) or (isinstance(value, str) and _VARIABLE.fullmatch(value)):
        return value
    is_argument = key.startswith(("env.kwargs", "env.wrappers"))
    if isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        return value
    has_variable = isinstance(value, str) and "${" in value  # an interpolation default is not a secret
    if is_argument and is_secret(key, value) and not has_variable:
        return REDACTED
    if is_argument and has_sensitive_name(key):
        return _format_placeholder(json.dumps(value))
    if not isinstance(value, str):
        return value
    # Any long argument may be a URL that contains a password, or a token under a non-sensitive key.
    is_class = key.startswith("env.wrappers") and _CLASS_NAME.fullmatch(value)
    if _EXTERNAL_PATH.match(value) or (is_argument and not is_class and not _SHORT_WORD.fullmatch(value)):
        file = _FILE_NAME.fullmatch(value)
        return f"{file[1]} {_format_placeholder(value)}" if file else _format_placeholder(value)
    return value


def _format_placeholder(text: str) -> str:
    return f"(hidden {compute_private_digest(redact_secrets(text))})"
