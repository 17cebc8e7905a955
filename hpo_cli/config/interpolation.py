"""Resolving `${...}` in a job's merged values, with OmegaConf."""

import re
from collections.abc import Iterable
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from hpo_cli.config import files
from hpo_cli.config.compose import UserConfig
from hpo_cli.config.hydra_context import isolate_hydra
from hpo_cli.config.overrides import SweepAssignment, format_override
from hpo_cli.config.schema import ENV_ARGUMENT_KEYS, ENV_KWARGS, GROUPS, FlatConfig, get_group, to_cli_key
from hpo_cli.errors import UsageError
from hpo_cli.utils.dicts import unflatten_dict

# Each captures the backslashes before a `${`. An odd number of them escapes it.
_ANY_INTERPOLATION = re.compile(r"(\\*)(?=\$\{)")
_ENV_INTERPOLATION = re.compile(r"(?<!\\)((?:\\\\)*)(?=\$\{\s*oc\.env\s*:)")
_DIRECTORY_KEYS = {"hydra.runtime.output_dir", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"}


def escape_interpolations(value: Any, pattern: re.Pattern[str] = _ANY_INTERPOLATION) -> Any:
    """Return `value` with each `${...}` that `pattern` matches escaped, recursively."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item, pattern) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escape_interpolations(item, pattern) for item in value]
    return pattern.sub(r"\1\1\\", value) if isinstance(value, str) else value


def has_job_interpolations(values: FlatConfig) -> bool:
    """Return True if `values` has a `${...}` other than `${oc.env:...}`, which is equal in all jobs."""
    return "${" in str(values).replace("${oc.env:", "")


def resolve_interpolations(
    config: UserConfig,
    assignment: SweepAssignment,
    job_index: int,
    values: FlatConfig,
    keys: Iterable[str] = (),
) -> FlatConfig:
    """Return a job's `values` with the interpolations in `keys` resolved, by default in all keys.

    Raises:
        UsageError: One of `keys` is missing (`???`), or refers to a directory that is not known yet.
    """
    keys = list(keys or values)
    if unresolved := {key: values[key] for key in keys if "${" in str(values[key])}:
        for key in _DIRECTORY_KEYS - config.hydra_overrides.keys():
            if re.search(key.replace(".", "[.:]", 1), str(list(unresolved.values()))):
                raise UsageError(f"A setting cannot use {key}: the directory is not known yet, and may move.")
        # `${oc.env:...}` stays unresolved in an environment's arguments, so that no secret is stored.
        env_arguments = {key: value for key, value in values.items() if key.startswith(ENV_ARGUMENT_KEYS)}
        root = config.root  # Reused, since copying the `hydra` node for each job is slow.
        for stale_key in root.keys() - {"hydra"}:
            del root[stale_key]
        root.update(unflatten_dict(values | escape_interpolations(env_arguments, _ENV_INTERPOLATION)))
        _update_hydra_job(config, assignment, job_index, values)
        with isolate_hydra():
            HydraConfig().cfg = root  # type: ignore[assignment]
            values = values | {key: _to_container(OmegaConf.select(root, key)) for key in unresolved}
    _check_mandatory_values({key: values[key] for key in keys})
    return values


def _update_hydra_job(
    config: UserConfig, assignment: SweepAssignment, job_index: int, values: FlatConfig
) -> None:
    """Set the job's fields that `${hydra:...}` reads, as Hydra's launchers do."""
    overrides = config.fixed_overrides | assignment
    texts = {key: escape_interpolations(format_override(override)) for key, override in overrides.items()}
    config.hydra.overrides.task = list(texts.values())
    style = config.hydra.job.config.override_dirname
    items = sorted(text for key, text in texts.items() if key not in style.exclude_keys)
    dirname = style.item_sep.join(items).replace("=", style.kv_sep)
    config.hydra.job.merge_with({"num": job_index, "id": str(job_index), "override_dirname": dirname})
    choices = {group: values.get(f"{group}.name") for group in GROUPS} | config.get_choices(assignment)
    config.hydra.runtime.choices.update({to_cli_key(key): name for key, name in choices.items()})


def _to_container(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _check_mandatory_values(values: FlatConfig) -> None:
    for key, value in values.items():
        if key == ENV_KWARGS and not isinstance(value, dict):
            raise UsageError(f"{key} holds several settings. Set one, as in {key}.KEY=...")
        if value == "???":
            if (group := get_group(key)) not in GROUPS:
                raise UsageError(f"{key} has no value. Set it.")
            name = values[f"{group}.name"]
            description = files.read_description(files.CONF_DIRECTORY / group / f"{name}.yaml")
            raise UsageError(f"{group}={name} needs {key}. {description}")
