"""Detection and redaction of secrets, shared by runs, reports and records.

A secret gets no digest: even a slow hash of a PIN or a common password can be inverted by enumeration.
"""

import hashlib
import re
from functools import lru_cache
from typing import Any

REDACTED = "(hidden)"

# Any value under one of these is a secret.
_SECRET_NAMES = (
    r"pass(?:word|wd|phrase|code)|pwd|credentials?|authorization"
    r"|(?:api|access|secret|private|licen[cs]e|auth)_?key|(?:api|access|auth|refresh)_?token|client_?secret"
)
# A game may have a `key` or a `token` too, so under these only a generated-looking value is a secret.
_AMBIGUOUS_NAMES = r"key|token|secret|auth|pass|pin|login|cookie|signature|sig|dsn"
_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAMES})\d*(?:\.|$)")
_AMBIGUOUS_NAME = re.compile(rf"(?:^|[._])(?:{_AMBIGUOUS_NAMES})\d*(?:\.|$)|(?:token|secret)$")
_GENERATED_VALUE = re.compile(r"^(?!\w+://)(?=.*(?:[A-Za-z]\d|\d[A-Za-z]|\d{8})).{8}|[A-Za-z0-9+=-]{16}")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/@\s]+(?=@)")
_URL_TOKEN = re.compile(r"(?<=://)[\w-]{20,}(?=@)")
_BEARER_TOKEN = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")
_OPTION = re.compile(r"(?<!\S)(--([\w-]+) +)([^\s$-]\S*)")  # `--name value`, in a command line
# `name=value` or `name: value`, in a query string, a connection string, a mapping or an override.
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)(["']?[=:] ?)(?=("[^"]*"|'[^']*'|[^\s&;,{}\[\]"']+))""")


def has_secret_name(key: str) -> bool:
    """Return whether a part of the dotted `key` is a name under which any value is a secret."""
    return bool(_SECRET_NAME.search(_to_snake_case(key)))


def has_sensitive_name(key: str) -> bool:
    """Return whether a part of the dotted `key` is a secret name or an ambiguous one, such as `token`."""
    return has_secret_name(key) or bool(_AMBIGUOUS_NAME.search(_to_snake_case(key)))


def is_secret(key: str, value: Any) -> bool:
    """Return whether the scalar `value`, stored under the dotted `key`, is a secret as a whole."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return False
    return has_secret_name(key) or (has_sensitive_name(key) and bool(_GENERATED_VALUE.search(str(value))))


def redact_secrets(text: str) -> str:
    """Return `text` with each embedded secret replaced, as in `db://ann:PASSWORD@host` or `?api_key=KEY`."""
    text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
    text = _BEARER_TOKEN.sub(REDACTED, _URL_TOKEN.sub(REDACTED, text))
    text = _OPTION.sub(lambda match: match[1] + REDACTED if is_secret(match[2], match[3]) else match[0], text)
    pieces, end = [], 0
    for match in _ASSIGNMENT.finditer(text):
        value = match[3].strip("\"'")
        if match.start() >= end and not value.startswith("$") and is_secret(match[1], value):
            pieces += [text[end : match.end()], REDACTED]
            end = match.end(3)
    return "".join([*pieces, text[end:]])


@lru_cache(maxsize=4096)
def compute_private_digest(text: str) -> str:
    """Return 8 hex digits for `text` that is private but not a secret. scrypt makes guessing it slow."""
    data = text.encode(errors="replace")
    return hashlib.scrypt(data, salt=b"hpo record", n=2**12, r=8, p=1, dklen=4).hex()


def _to_snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
