"""Which unquoted scalars are ambiguous, and which keys decide their type."""

import re

# A file's package is unknown while it is read, so keys are matched by their last component.
_TEXT_KEY = re.compile(
    r"(.*\.)?(name|id|path|fn|objective|init_from)"
    r"|defaults(\..*)?"
    r"|hydra\.((run|sweep)\.(sub)?dir|job\.env_set(\..*)?)"
)
_ENV_ARGUMENT = re.compile(r"(?!hydra\.)(.*\.)?(kwargs|wrappers)(\..*)?")
_BOOLEAN_WORDS = ("yes", "no", "on", "off")
# Octal, hexadecimal, binary and base 60.
_NON_DECIMAL_NUMBER = re.compile(r"[-+]?(0[\d_]+|0[xb][\da-fA-F_]+|[\d_]+(:\d+)+(\.[\d_]*)?)")


def is_env_argument(key: str) -> bool:
    """Return True if the dotted `key` is in `env.kwargs` or `env.wrappers`, whose values have no schema."""
    return bool(_ENV_ARGUMENT.fullmatch(key))


def is_text_key(key: str) -> bool:
    """Return True if the dotted `key` takes a string, even one that looks like a number."""
    return bool(_TEXT_KEY.fullmatch(key)) and not is_env_argument(key)


def is_boolean_word(text: str) -> bool:
    """Return True for `yes`, `no`, `on` and `off`: booleans in YAML 1.1, and strings on the command line."""
    return text.lower() in _BOOLEAN_WORDS


def is_ambiguous(text: str) -> bool:
    """Return True if YAML 1.1 reads `text` as a boolean or a number, and the command line as a string."""
    return is_boolean_word(text) or bool(_NON_DECIMAL_NUMBER.fullmatch(text))
