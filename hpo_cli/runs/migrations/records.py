"""Migration of `hpo-sweep.json`, `*.record.json` and `provenance.json`."""

from typing import Any

from hpo_cli.runs.live_objects import get_live_objects
from hpo_cli.runs.migrations.config import migrate_config
from hpo_cli.utils.dicts import flatten_dict, unflatten_dict


def migrate_sweep_record(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of an `hpo-sweep.json` in format 2."""
    groups = [{**group, "config": migrate_config(group["config"])} for group in fields["groups"]]
    if fields["format"] != 1:
        return fields | {"groups": groups}
    return fields | {
        "format": 2,
        "groups": [group | {"code": _migrate_code(group["code"])} for group in groups],
    }


def migrate_result_record(fields: Any) -> Any:
    """Return the contents of a `*.record.json` in format 2. Damaged contents are left for validation."""
    if not isinstance(fields, dict) or not isinstance(settings := fields.get("settings"), dict):
        return fields
    fields = fields | {"settings": flatten_dict(migrate_config(unflatten_dict(settings))) | settings}
    if fields.get("format") != 1:
        return fields
    code = fields.get("code")
    return fields | {"format": 2, "code": _migrate_code(code) if isinstance(code, dict) else code}


def migrate_provenance(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a `provenance.json` in format 2. Format 1 had no `format` key."""
    if "format" in fields:
        return fields
    later = [{**segment, "code": _migrate_code(segment["code"])} for segment in fields.get("later", [])]
    return fields | {"format": 2, "code": _migrate_code(fields["code"]), "later": later}


def _migrate_code(code: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a format 1 `Code` in format 2. Its data files and variables were not recorded."""
    if code is None:
        return None
    code = dict(code)
    user = dict(code.get("user", {}))
    for name, live_object in get_live_objects().items():
        if name in user:  # a function in `__main__`, whose digest had another definition
            from hpo_cli.runs.migrations.function_digest import compute_format1_digest

            if user[name] == compute_format1_digest(live_object.value):
                user[name] = live_object.digest
    return {"inputs": None} | code | {"user": user}
