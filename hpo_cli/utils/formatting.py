"""Formatting of values for output, and parsing of paths from user input."""

import json
import os
from pathlib import Path
from typing import Any

from hpo_cli.errors import UsageError


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, which a terminal or a table would interpret."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_override_value(value: Any) -> str:
    """Format `value` in the syntax of a command-line override."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def parse_path(text: str | os.PathLike[str]) -> Path:
    """Return `text` as a path, expanding `~` as a shell does: `~name` is kept if there is no such user."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise UsageError(
            f"The path {text} cannot be encoded in the locale's encoding, {error.encoding}. Set PYTHONUTF8=1."
        ) from error
    return Path(os.path.expanduser(text))  # noqa: PTH111
