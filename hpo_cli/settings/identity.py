"""The definition of identity: which settings make two runs, tasks or methods the same.

A field declares its scope as `Annotated[int, Scope.SEED]`. A field without one has its section's scope.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from hpo_cli.settings.base import Scope, Settings, iterate_schemas


def compute_config_hash(settings: Settings, scope: Scope = Scope.RUN) -> str:
    """Return a hash that is equal for settings that are equal within `scope`, and is safe to store.

    `9` equals `9.0`, and key order is ignored. A field at its schema default is omitted, so adding a field
    with a default changes no hash.

    Args:
        settings: A whole `RunSettings`, or one section such as `GymSettings`.
        scope: The fields to include.
    """
    return hashlib.sha256(to_canonical_json(_select_fields(settings, scope)).encode()).hexdigest()[:16]


def to_canonical_json(value: Any) -> str:
    """Return text that is equal for equal plain data: `9` and `9.0`, a list and a tuple, or two NaNs."""
    return json.dumps(_normalize_value(value), sort_keys=True)


@cache
def collect_scopes(schema: type[Settings]) -> dict[str, Scope]:
    """Return the scope of each dotted key of `schema` that declares one."""
    scopes = {}
    for name, field in schema.model_fields.items():
        if declared := [item for item in field.metadata if isinstance(item, Scope)]:
            scopes[name] = declared[0]
        for section in iterate_schemas(field.annotation):
            scopes |= {f"{name}.{key}": scope for key, scope in collect_scopes(section).items()}
    return scopes


def get_scope(schema: type[Settings], key: str, default: Scope = Scope.METHOD) -> Scope:
    """Return the scope of the dotted `key`: its own, its nearest section's, or else `default`."""
    scopes = collect_scopes(schema)
    while key and key not in scopes:
        key = key.rpartition(".")[0]
    return scopes.get(key, default)


def _select_fields(settings: Settings, scope: Scope, section_scope: Scope | None = None) -> dict[str, Any]:
    schema, selected = type(settings), {}
    for name, field in schema.model_fields.items():
        value = getattr(settings, name)
        field_scope = get_scope(schema, name, section_scope or schema.default_scope)
        if isinstance(value, Settings):
            selected[name] = _select_fields(value, scope, field_scope)
        elif field_scope in scope and value != field.get_default(
            call_default_factory=True, validated_data=dict(settings)
        ):
            selected[name] = value
    return {name: value for name, value in selected.items() if value != {}}


def _normalize_value(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    if isinstance(value, Mapping):
        # JSON keys are strings, which would make `0` equal to "0" and cannot be sorted beside numbers.
        return {
            key if isinstance(key, str) else f"\0{_normalize_value(key)}": _normalize_value(item)
            for key, item in value.items()
        }
    return value
