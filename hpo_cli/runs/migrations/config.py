"""Migration of a stored config: `config.yaml`, or the copy in a checkpoint, a sweep record or a record."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from hpo_cli.settings.base import Settings, iterate_schemas
from hpo_cli.settings.run import RunSettings

# What hpo 0.2.1 did, for the settings that 0.3.0 added. A value applies if the section's schema has its key.
_FORMAT1_VALUES: dict[str, dict[str, Any]] = {
    "env": {"masks": False, "wrappers": [], "frame_stack": None},
    "agent": {
        "normalize_observations": False,
        "normalize_rewards": False,
        "barrier_coef": 0.0,
        "weight_decay": 0.0,
        "noise_steps": 1.0,
        "sharpening": 1.0,
        "critic": "q",
        "scale_advantages": False,
        "max_kl": None,
    },
    "margin": {"schedule": "constant", "epsilon_positive": None},
}


def migrate_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested config with every setting that was added after it was stored. Nothing is checked."""
    config = dict(stored)
    agent = config["agent"] if isinstance(config.get("agent"), dict) else {}
    if agent.get("name") == "rainbow":
        config["agent"] = agent | {"padding": agent.get("padding", False if agent.get("filters") else None)}
    config.setdefault("network", {"name": "standard"} if "hidden" in agent else None)
    config.setdefault("loss", {"name": "hinge"} if config.get("classifier") else None)
    config.setdefault("cores", 1)
    return _fill_missing_fields(config, RunSettings, {})


def _fill_missing_fields(
    stored: Mapping[str, Any], schema: type[Settings], format1_values: Mapping[str, Any]
) -> dict[str, Any]:
    """A field that is added within a format has a schema default, which is the earlier behavior."""
    config = dict(stored)
    for key, field in schema.model_fields.items():
        if key not in config and key in format1_values:
            config[key] = to_jsonable_python(format1_values[key])
        elif key not in config and not field.is_required():
            default = field.get_default(call_default_factory=True, validated_data=config)
            config[key] = to_jsonable_python(default)
        for section in iterate_schemas(field.annotation) if isinstance(config.get(key), dict) else ():
            name = section.model_fields.get("name")
            if name is None or config[key].get("name") in get_args(name.annotation):
                config[key] = _fill_missing_fields(config[key], section, _FORMAT1_VALUES.get(key, {}))
    return config
