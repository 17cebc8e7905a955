"""Comparison of stored configs, which are plain data, by the scopes that `RunSettings` declares."""

from collections.abc import Collection, Mapping
from typing import Any

from hpo_cli.settings.base import Scope
from hpo_cli.settings.identity import get_scope, to_canonical_json
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict
from hpo_cli.utils.redaction import redact_secrets


def select_scope(flat_config: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
    """Return the items of `flat_config`, such as `{"agent.gamma": 0.99}`, whose keys are within `scope`."""
    return {key: value for key, value in flat_config.items() if get_scope(RunSettings, key) in scope}


def has_prefix(key: str, prefixes: Collection[str]) -> bool:
    """Return whether the dotted `key` is one of `prefixes` or is nested in one."""
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def list_config_differences(
    stored: Mapping[str, Any], current: Mapping[str, Any], ignored_keys: Collection[str] = ()
) -> list[str]:
    """Return the settings that make the nested config `current` another run, as `key: stored -> current`."""
    old, new = (select_scope(flatten_dict(config), Scope.RUN) for config in (stored, current))
    return [
        redact_secrets(f"{key}: {old.get(key)} -> {new.get(key)}")
        for key in old | new
        if to_canonical_json(old.get(key)) != to_canonical_json(new.get(key))
        and not has_prefix(key, ignored_keys)
    ]
