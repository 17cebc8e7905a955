"""Parsing `key=value` arguments with Hydra's grammar."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString
from hydra.errors import HydraException

from hpo_cli.config.scalars import is_boolean_word, is_env_argument, is_text_key
from hpo_cli.config.schema import GROUPS
from hpo_cli.errors import UsageError
from hpo_cli.utils.formatting import parse_path

type SweepAssignment = dict[str, Override]  # the value of each swept key in one job

MAX_JOBS = 100_000

# These keys take their value verbatim, where Hydra would require quotes around `<`, `=` or `007`.
_LABEL_KEYS = ("name", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
_PATH_KEYS = ("env.path", "init_from")
# A number or boolean that is an entire element. The first alternatives skip strings and `range(...)`.
_BARE_SCALAR = re.compile(
    r"""'[^']*'|"[^"]*"|\$\{.*\}|range\(.*\)"""
    r"|(?:^|(?<=[,(]))\s*(?P<scalar>[-+]?\.?\d[\w.+-]*|true|false|nan|inf)\s*(?=[,)]|$)",
    re.IGNORECASE,
)
_THOUSANDS_SEPARATORS = re.compile(r"[\w.+]+=[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*")


def parse_overrides(arguments: Sequence[str], loader: ConfigLoader) -> dict[str, Override]:
    """Return the parsed `arguments` by key. If a key is repeated, its last override is used."""
    parser = OverridesParser.create(config_loader=loader)
    overrides = {}
    for text in arguments:
        if "=" not in text and not text.startswith("~"):
            hint = f"--config-name {text}" if text.endswith((".yaml", ".yml")) else "key=value, no spaces"
            raise UsageError(f"Cannot read '{text}'. Write {hint}.")
        if _THOUSANDS_SEPARATORS.fullmatch(text):
            raise UsageError(f"In {text}, commas list several values. Write {text.replace(',', '_')}.")
        try:
            _check_range_sizes(quoted := _quote_text_values(text), parser)
            [override] = parser.parse_overrides([quoted])
        except HydraException as error:
            cause = str(error).partition("\nSee https")[0].strip()
            raise UsageError(
                f"Cannot read '{text}': {cause}\nText with special characters needs quotes: \"key='text'\"."
            ) from error
        key = override.key_or_group
        if override.package and key in GROUPS:
            raise UsageError(f"In {text}, a run has only one {key}. Remove the @ part.")
        if is_env_argument(key):
            _reject_ambiguous_words(key, override._value)
        overrides[key] = override
    return overrides


def format_override(override: Override) -> str:
    """Return `override` in command-line syntax."""
    if override.is_sweep_override() or override.is_delete():
        return str(override.input_line)
    return f"{override.get_key_element()}={override.get_value_element_as_str()}"


def get_override_value(override: Override) -> Any:
    """Return the value of `override`, which is None for `~key`."""
    return None if override.is_delete() else override.value()


def quote_string(text: str) -> str:
    """Return `text` as a string literal of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def check_job_count(job_count: float) -> None:
    """Raise `UsageError` if `job_count` exceeds `MAX_JOBS`."""
    if job_count > MAX_JOBS:
        raise UsageError(f"This sweep has more than {MAX_JOBS:,} jobs, which is the limit. Split it.")


def _quote_text_values(text: str) -> str:
    """Quote the values of a string-typed key, so that Hydra neither converts nor rejects them."""
    key, _, value = text.partition("=")
    bare_key = key.lstrip("+")
    if bare_key not in _LABEL_KEYS + _PATH_KEYS or value.startswith("choice("):
        return f"{key}={_BARE_SCALAR.sub(_quote_scalar, value)}" if value and is_text_key(bare_key) else text
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if value == "null" or is_quoted:
        return text
    # Run directories have commas in their names, so an existing path is not a sweep.
    is_single_value = bare_key in _LABEL_KEYS or parse_path(value).exists()
    return f"{key}={','.join(map(quote_string, [value] if is_single_value else value.split(',')))}"


def _quote_scalar(match: re.Match[str]) -> str:
    return f"'{match['scalar']}'" if match["scalar"] else match[0]


def _reject_ambiguous_words(key: str, value: Any) -> None:
    """Reject an unquoted `no` or `None`: as a string it is truthy, so the environment would not fail."""
    if isinstance(value, ChoiceSweep):
        value = value.list
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _reject_ambiguous_words(key, item)
    elif isinstance(value, str) and (is_boolean_word(value) or value == "None"):
        raise UsageError(
            f"{key} has the ambiguous value {value}. Write {'null' if value == 'None' else 'true or false'},"
            f" or quote it for a string, as in \"KEY='{value}'\"."
        )


def _check_range_sizes(text: str, parser: OverridesParser) -> None:
    """Parse each `range(...)` alone, since `shuffle`, `sort` and the casts materialize all its values."""
    masked = re.sub(r"""'[^']*'|"[^"]*\"""", lambda literal: literal[0].replace("(", " "), text)
    for match in re.finditer(r"\brange\s*\(", masked):
        depths = itertools.accumulate((char == "(") - (char == ")") for char in masked[match.end() :])
        end = next((index for index, depth in enumerate(depths, match.end() + 1) if depth < 0), None)
        sweep: Any = parser.parse_overrides([f"range={text[match.start() : end]}"])[0].value()
        check_job_count((sweep.stop - sweep.start) / sweep.step if sweep.step else math.inf)
