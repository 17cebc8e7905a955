"""Creating and finding run directories, and reading and writing their configs."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from hpo_cli.envs.tasks import MDP
from hpo_cli.errors import UsageError
from hpo_cli.runs.identity import list_config_differences
from hpo_cli.runs.inputs import compute_input_digests
from hpo_cli.runs.layout import (
    CHECKPOINTS,
    CONFIG,
    EPISODES,
    INITIAL,
    LATEST,
    METRICS,
    SUMMARY,
    open_atomic,
)
from hpo_cli.runs.migrations.config import migrate_config
from hpo_cli.runs.privacy import check_no_secret, to_portable_path
from hpo_cli.runs.provenance import (
    Code,
    Provenance,
    check_code,
    compute_current_code,
    read_provenance,
    write_provenance,
)
from hpo_cli.runs.summary import read_optional_summary
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict
from hpo_cli.utils.formatting import parse_path
from hpo_cli.utils.yaml_floats import ConfigDumper
from hpo_cli.utils.yaml_limits import check_yaml

Config = dict[str, Any]
# The run directory to copy input files from in place of their originals, or one for each key of `INPUT_KEYS`.
InputSource = Path | Mapping[str, Path] | None

INPUT_KEYS = {"env.path": MDP, "init_from": INITIAL}


def is_run(run_directory: Path) -> bool:
    """Return whether `run_directory` has a config, and a summary or a checkpoint directory."""
    return (run_directory / CONFIG).is_file() and (
        (run_directory / SUMMARY).exists() or (run_directory / CHECKPOINTS).is_dir()
    )


def walk_directories(root_directory: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield as `os.walk` does, in sorted order. Follow symlinks once, and skip checkpoint directories."""
    visited = set()
    for parent, subdirectories, files in os.walk(root_directory, followlinks=True):
        status = Path(parent).stat()
        if (inode := (status.st_dev, status.st_ino)) in visited:
            subdirectories.clear()
            continue
        visited.add(inode)
        yield parent, subdirectories, files
        subdirectories[:] = sorted(name for name in subdirectories if name != CHECKPOINTS)


def find_runs(root_directory: Path) -> list[Path]:
    """Return every run directory at or under `root_directory`, sorted."""
    if not root_directory.is_dir():
        raise UsageError(f"{root_directory} is not a directory.")
    return [
        Path(parent)
        for parent, subdirectories, files in walk_directories(root_directory)
        if CONFIG in files and (SUMMARY in files or CHECKPOINTS in subdirectories)
    ]


def require_run(run_directory: Path) -> None:
    """Raise a `UsageError` unless `run_directory` is a run in a format that this version can read."""
    if is_run(run_directory):
        read_optional_summary(run_directory)
    elif run_directory.parent.name == CHECKPOINTS:
        raise UsageError(f"{run_directory} is a checkpoint. Name its run, {run_directory.parent.parent}")
    elif nested_runs := find_runs(run_directory):
        raise UsageError(
            f"{run_directory} is not a run, but contains {len(nested_runs)}. "
            f"Name one, such as {nested_runs[0]}"
        )
    else:
        raise UsageError(f"{run_directory} is not a run: it has no {CONFIG} beside a {SUMMARY}.")


def read_config(run_directory: Path) -> Config:
    """Return the stored config in the current format. YAML tags and `${...}` are not evaluated."""
    path = run_directory / CONFIG
    try:
        check_yaml(path)
        config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise UsageError(f"{path} contains no settings.")
    return migrate_config(config)


def read_settings(run_directory: Path) -> RunSettings:
    """Return the stored config as validated settings."""
    try:
        return RunSettings.model_validate(read_config(run_directory))
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise UsageError(
            f"{run_directory / CONFIG} is not a run's config. {key}: {first_error['msg']}"
        ) from error


def list_changed_settings(run_directory: Path, stored: Config, settings: RunSettings) -> list[str]:
    """Return how `settings` differ from the run's `stored` config, except in the spelling of a data path."""
    config = dump_config(settings)
    if not list_config_differences(stored, config):
        return []
    provenance = read_provenance(run_directory)
    recorded = (provenance and provenance.latest_code and provenance.latest_code.inputs) or {}
    unchanged = [
        key for key, digest in compute_input_digests(settings).items() if recorded.get(key) == digest
    ]
    return list_config_differences(stored, config, unchanged)


def check_run_directory(settings: RunSettings, run_directory: Path) -> None:
    """Raise a `UsageError` if a run with `settings` would overwrite files in `run_directory`."""
    if is_run(run_directory):
        read_optional_summary(run_directory)
        if differences := list_changed_settings(
            run_directory, dump_config(read_settings(run_directory)), settings
        ):
            raise UsageError(
                f"{run_directory} contains a run with other settings ({'; '.join(differences[:5])}). "
                "Choose another directory, or finish that run with `hpo resume`."
            )
    elif run_directory.exists() and not run_directory.is_dir():
        raise UsageError(f"{run_directory} is a file. Choose another directory.")
    elif existing_names := [
        name for name in (CONFIG, SUMMARY, EPISODES, METRICS, LATEST) if (run_directory / name).exists()
    ]:
        raise UsageError(
            f"{run_directory} is not a run but has a {existing_names[0]} of its own. "
            "Choose another directory."
        )


def check_inputs(settings: RunSettings, run_directory: Path, source: InputSource) -> None:
    """Raise a `UsageError` if code or data that both `settings` and the existing run use has changed."""
    if is_run(run_directory) and (provenance := read_provenance(run_directory)):
        check_run_directory(settings, run_directory)  # Report changed settings first.
        check_code(run_directory, provenance, compute_current_code(settings))
    for name, source_path in find_input_files(settings, source).items():
        destination = run_directory / name
        has_both = is_run(run_directory) and destination.is_file() and source_path.is_file()
        if has_both and not filecmp.cmp(source_path, destination, shallow=False):
            raise UsageError(
                f"{run_directory} contains a run whose {name} differs from {source_path}. "
                "Choose another directory, or finish that run with `hpo resume`."
            )


def create_run(
    settings: RunSettings,
    run_directory: Path,
    source: InputSource = None,
    *,
    swept: Iterable[str] = (),
    code: Code | None = None,
) -> None:
    """Create a run directory with the config, provenance and input files, unless the run exists.

    Args:
        source: Where to copy input files from, if not from the paths in `settings`.
        swept: The dotted keys that vary within the run's sweep.
        code: The result of `compute_current_code(settings)`, if a sweep has already recorded it.
    """
    check_run_directory(settings, run_directory)
    if is_run(run_directory):
        return
    if code is None:  # a planned job was checked when its sweep stored it
        check_no_secret(settings)
    try:
        (run_directory / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        for name, source_path in find_input_files(settings, source).items():
            with source_path.open("rb") as source_file, open_atomic(run_directory / name) as destination:
                shutil.copyfileobj(source_file, destination)
        write_provenance(
            run_directory, Provenance(code=code or compute_current_code(settings), swept=list(swept))
        )
        write_config(run_directory, dump_config(settings))  # Last: this file makes `is_run` true.
    except OSError as error:
        raise UsageError(f"Cannot create the run {run_directory}: {error}") from error


def write_config(run_directory: Path, config: Config) -> None:
    """Replace the run's `config.yaml` atomically."""
    with open_atomic(run_directory / CONFIG) as file:
        file.write(yaml.dump(config, Dumper=ConfigDumper, sort_keys=False, allow_unicode=True).encode())


def find_input_files(settings: RunSettings, source: InputSource) -> dict[str, Path]:
    """Return the source path of each input file, by its name in the run directory."""
    flat_config = flatten_dict(settings.model_dump(mode="json"))
    if isinstance(source, Path):
        inherited = flatten_dict(read_config(source))
        source = {key: source for key in INPUT_KEYS if flat_config.get(key) == inherited.get(key)}
    inputs = {}
    for key, name in INPUT_KEYS.items():
        if path := flat_config.get(key):
            if source and key in source:
                inputs[name] = source[key] / name
            else:
                inputs[name] = parse_path(path) / (LATEST if name == INITIAL else "")
    return inputs


def dump_config(settings: RunSettings) -> Config:
    """Return `settings` as `config.yaml` stores them, without absolute paths."""
    config: Config = _convert_tuples_to_lists(settings.model_dump())  # JSON would stringify integer keys.
    for section, key in ((config["env"], "path"), (config, "init_from")):
        if section.get(key):
            section[key] = to_portable_path(section[key])
    return config


def _convert_tuples_to_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_tuples_to_lists(item) for key, item in value.items()}
    return [_convert_tuples_to_lists(item) for item in value] if isinstance(value, list | tuple) else value
