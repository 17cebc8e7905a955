"""The config's dotted keys, derived from the settings classes."""

from collections.abc import Container, Mapping
from functools import cache
from typing import Any, get_args

from pydantic.fields import FieldInfo

from hpo_cli.settings.base import iterate_schemas
from hpo_cli.settings.run import OBJECTIVE_PARTS, RunSettings
from hpo_cli.utils.dicts import flatten_dict

type FlatConfig = dict[str, Any]  # by dotted key, such as {"agent.gamma": 0.99}

GROUPS = ("env", "agent", "network", *OBJECTIVE_PARTS)
SEARCH_KEYS = ("trials", "search_seed")
BUDGET_KEYS = ("steps", "episodes")
ENV_KWARGS = "env.kwargs"
ENV_ARGUMENT_KEYS = (ENV_KWARGS, "env.wrappers")
IF_PRESET = "if_preset."  # prefix of the keys that apply under one preset only
NULL_WHEN_IGNORED = ("agent.filters", "agent.padding")  # stored as null by a run that does not read them


def _collect_fields(schema: Any, parent_key: str) -> dict[str, FieldInfo]:
    return {f"{parent_key}.{key}": field for key, field in schema.model_fields.items()}


def _collect_common_fields() -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for key, field in RunSettings.model_fields.items():
        if key not in GROUPS:
            section = next(iterate_schemas(field.annotation), None)
            fields |= _collect_fields(section, key) if section else {key: field}
    return fields


# The fields of each built-in option of each group, as in OPTIONS["margin"]["constant"].
OPTIONS = {
    group: {
        name: _collect_fields(schema, group)
        for schema in iterate_schemas(RunSettings.model_fields[group].annotation)
        for name in get_args(schema.model_fields["name"].annotation)
    }
    for group in GROUPS
}
_COMMON_FIELDS = _collect_common_fields()
FIELDS = _COMMON_FIELDS | {
    key: field for options in OPTIONS.values() for fields in options.values() for key, field in fields.items()
}


def flatten_config(config: Mapping[str, Any]) -> FlatConfig:
    """Return `config` by dotted key. `agent: ppo` becomes `agent.name`; `env.kwargs` values stay nested."""
    return {
        f"{key}.name" if key in GROUPS else key: value
        for key, value in flatten_dict(config, "", f"{ENV_KWARGS}.").items()
        if value != {} or key.startswith(f"{ENV_KWARGS}.")
    }


def omit_keys(values: FlatConfig, keys: Container[str]) -> FlatConfig:
    """Return a copy of `values` without `keys`."""
    return {key: value for key, value in values.items() if key not in keys}


def get_group(key: str) -> str:
    """Return the first component of a dotted key: `agent` for `agent.gamma`."""
    return key.partition(".")[0]


def to_cli_key(key: str) -> str:
    """Return `key` as the command line spells it: `agent` for `agent.name`."""
    return key.removesuffix(".name")


@cache
def list_options_with_key(key: str) -> tuple[str, ...]:
    """Return the built-in options that have `key`, such as hpo and ppo for `agent.n_epochs`."""
    field_key = ENV_KWARGS if key.startswith(f"{ENV_KWARGS}.") else key
    return tuple(name for name, fields in OPTIONS.get(get_group(key), {}).items() if field_key in fields)


def is_applicable(key: str, options: Mapping[str, str]) -> bool:
    """Return True if a run has `key`, given the name of its option in each group."""
    if key in ("variant", "objective"):
        return "margin" in options
    return key in _COMMON_FIELDS or options.get(get_group(key)) in list_options_with_key(key)
