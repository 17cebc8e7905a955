"""`hpo-sweep.json`: every job of a sweep with its code and inputs, written before any run directory."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from hpo_cli.errors import UsageError
from hpo_cli.runs.directory import (
    INPUT_KEYS,
    Config,
    InputSource,
    create_run,
    dump_config,
    find_input_files,
    is_run,
    walk_directories,
)
from hpo_cli.runs.identity import list_config_differences
from hpo_cli.runs.layout import FORMAT, check_format, open_atomic
from hpo_cli.runs.migrations.records import migrate_sweep_record
from hpo_cli.runs.privacy import check_no_secret
from hpo_cli.runs.provenance import Code, compute_current_code
from hpo_cli.settings.base import Scope
from hpo_cli.settings.identity import compute_config_hash
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict

SWEEP_RECORD = "hpo-sweep.json"
_INPUTS_DIRECTORY = ".inputs"  # has a subdirectory for each input file, named after its digest
_PAIRS_KEY = "__pairs__"  # marks a dict whose keys JSON would convert to strings


class JobGroup(BaseModel):
    """The config, code and inputs shared by jobs that differ only in their seed."""

    model_config = ConfigDict(defer_build=True)

    config: Config
    code: Code
    inputs: dict[str, Annotated[str, Field(pattern="^[0-9a-f]+$")]]  # a digest for each key that names a file


class SweepRecord(BaseModel):
    """The contents of `hpo-sweep.json`."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    swept: list[str] = []  # the flat keys that differ between jobs
    groups: list[JobGroup] = []
    jobs: dict[str, tuple[int, int]] = {}  # the group index and seed, by run directory


class PlannedRun(NamedTuple):
    """A job of a sweep record, with the data needed to create its run directory."""

    run_directory: Path
    sweep_directory: Path
    group: JobGroup
    seed: int
    swept: list[str]

    def build_settings(self) -> RunSettings:
        """Return the job's validated settings."""
        try:
            settings = RunSettings.model_validate(self.group.config | {"seed": self.seed})
        except (ValueError, LookupError, TypeError) as error:
            raise _create_damaged_error(self.sweep_directory) from error
        if find_input_files(settings, None).keys() != {INPUT_KEYS.get(key) for key in self.group.inputs}:
            raise _create_damaged_error(self.sweep_directory)  # A file outside the sweep would be read.
        return settings

    def get_input_directories(self) -> dict[str, Path]:
        """Return the directory with the sweep's copy of each input file, by config key."""
        return {
            key: self.sweep_directory / _INPUTS_DIRECTORY / digest
            for key, digest in self.group.inputs.items()
        }

    def create_directory(self, settings: RunSettings) -> None:
        """Create the run directory."""
        create_run(
            settings, self.run_directory, self.get_input_directories(), swept=self.swept, code=self.group.code
        )


def list_missing_directories(root_directory: Path) -> list[Path]:
    """Return the directories of `list_missing_runs`."""
    return [run.run_directory for run in list_missing_runs(root_directory)]


def list_missing_runs(root_directory: Path) -> list[PlannedRun]:
    """Return the planned runs at or under `root_directory` that have not been created."""
    sweep_directories = [
        Path(parent) for parent, _, files in walk_directories(root_directory) if SWEEP_RECORD in files
    ]
    planned = [run for sweep_directory in sweep_directories for run in _read_planned_runs(sweep_directory)]
    resolved_root = root_directory.resolve()
    for sweep_directory in resolved_root.parents:  # `root_directory` may be inside a sweep.
        nested_runs = (
            run
            for run in _read_planned_runs(sweep_directory)
            if run.run_directory.is_relative_to(resolved_root)
        )
        planned += [
            run._replace(run_directory=root_directory / run.run_directory.relative_to(resolved_root))
            for run in nested_runs
        ]
    return [run for run in planned if not is_run(run.run_directory)]


def _read_planned_runs(sweep_directory: Path) -> list[PlannedRun]:
    """Return the jobs in the sweep's record, or none if there is no record."""
    return _build_planned_runs(_read_record(sweep_directory), sweep_directory)


def record_sweep(
    sweep_directory: Path, jobs: Sequence[tuple[RunSettings, Path]], source: InputSource
) -> list[PlannedRun]:
    """Add `jobs`, which are pairs of settings and run directory, to the record. Return them in order."""
    previous = _read_record(sweep_directory)
    names = [_get_relative_name(sweep_directory, run_directory) for _, run_directory in jobs]
    for name, (settings, run_directory) in zip(names, jobs, strict=True):
        if not is_run(run_directory):
            check_no_secret(settings)
        if name in previous.jobs and not is_run(run_directory):
            group, seed = previous.jobs[name]
            planned = previous.groups[group].config | {"seed": seed}
            if differences := list_config_differences(planned, dump_config(settings)):
                raise UsageError(
                    f"{run_directory} is planned with other settings ({'; '.join(differences[:5])}). "
                    "Choose another directory, or finish that sweep with `hpo resume`."
                )
    try:
        sweep_directory.mkdir(parents=True, exist_ok=True)
        settings_by_name = {name: settings for name, (settings, _) in zip(names, jobs, strict=True)}
        record = _extend_record(previous, settings_by_name, sweep_directory, source)
        with open_atomic(sweep_directory / SWEEP_RECORD) as file:
            file.write(json.dumps(_encode_keys(record.model_dump())).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"Cannot create the sweep {sweep_directory}: {error}") from error
    runs = dict(zip(record.jobs, _build_planned_runs(record, sweep_directory), strict=True))
    return [runs[name] for name in names]


def list_swept_keys(configs: Sequence[Config]) -> list[str]:
    """Return the dotted keys whose values differ between `configs`."""
    flat_configs = [flatten_dict(config) for config in configs]
    keys = dict.fromkeys(key for config in flat_configs for key in config)
    return [
        key for key in keys if any(config.get(key) != flat_configs[0].get(key) for config in flat_configs)
    ]


def _extend_record(
    previous: SweepRecord, jobs: dict[str, RunSettings], sweep_directory: Path, source: InputSource
) -> SweepRecord:
    groups: list[JobGroup] = []
    group_indices: dict[int | str, int] = {}  # by a group's previous index, or by its config hash
    digests: dict[Path, str] = {}

    def create_group(settings: RunSettings) -> JobGroup:
        files = find_input_files(settings, source)
        for name, path in files.items():
            if path not in digests:
                digests[path] = _copy_input(path, name, sweep_directory)
        inputs = {key: digests[files[name]] for key, name in INPUT_KEYS.items() if name in files}
        return JobGroup(
            config=dump_config(settings) | {"seed": None}, code=compute_current_code(settings), inputs=inputs
        )

    job_entries = dict(previous.jobs)
    for name, (previous_index, seed) in previous.jobs.items():
        if name not in jobs:
            if previous_index not in group_indices:
                group_indices[previous_index] = len(groups)
                groups.append(previous.groups[previous_index])
            job_entries[name] = (group_indices[previous_index], seed)
    for name, settings in jobs.items():
        if (key := compute_config_hash(settings, Scope.ALL & ~Scope.SEED)) not in group_indices:
            group_indices[key] = len(groups)
            groups.append(create_group(settings))
        job_entries[name] = (group_indices[key], settings.seed)
    seeds = ["seed"] if len({seed for _, seed in job_entries.values()}) > 1 else []
    return SweepRecord(
        swept=list_swept_keys([group.config for group in groups]) + seeds, groups=groups, jobs=job_entries
    )


def _copy_input(source_path: Path, name: str, sweep_directory: Path) -> str:
    """Copy an input file into the sweep, to isolate its jobs from later edits, and return its digest."""
    with source_path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()[:16]
        destination = sweep_directory / _INPUTS_DIRECTORY / digest / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        content.seek(0)
        with open_atomic(destination) as file:
            shutil.copyfileobj(content, file)
    return digest


def _read_record(sweep_directory: Path) -> SweepRecord:
    path = sweep_directory / SWEEP_RECORD
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in an inaccessible directory)
        return SweepRecord()
    try:
        fields = json.loads(path.read_bytes(), object_hook=lambda items: dict(items.get(_PAIRS_KEY, items)))
        check_format(dict(fields).get("format"), path)
        record = SweepRecord.model_validate(migrate_sweep_record(fields))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise _create_damaged_error(sweep_directory) from error
    if not all(
        _is_safe_relative_path(name) and 0 <= group < len(record.groups)
        for name, (group, _) in record.jobs.items()
    ):
        raise _create_damaged_error(sweep_directory)
    return record


def _build_planned_runs(record: SweepRecord, sweep_directory: Path) -> list[PlannedRun]:
    return [
        PlannedRun(sweep_directory / name, sweep_directory, record.groups[group], seed, record.swept)
        for name, (group, seed) in record.jobs.items()
    ]


def _get_relative_name(sweep_directory: Path, run_directory: Path) -> str:
    if not (
        run_directory.is_relative_to(sweep_directory)
        and _is_safe_relative_path(name := str(run_directory.relative_to(sweep_directory)))
    ):
        raise UsageError(
            f"{run_directory} is outside its sweep directory, {sweep_directory}. Change hydra.sweep.subdir."
        )
    return name


def _is_safe_relative_path(name: str) -> bool:
    return not name.startswith("/") and ".." not in name.split("/") and "\0" not in name


def _encode_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return [_encode_keys(item) for item in value] if isinstance(value, list) else value
    items = {key: _encode_keys(item) for key, item in value.items()}
    return (
        items
        if all(isinstance(key, str) and key != _PAIRS_KEY for key in items)
        else {_PAIRS_KEY: [*items.items()]}
    )


def _create_damaged_error(sweep_directory: Path) -> UsageError:
    return UsageError(
        f"{sweep_directory / SWEEP_RECORD} is damaged, so the sweep's jobs are unknown. "
        f"Delete it, and repeat the sweep's command with hydra.sweep.dir={sweep_directory}"
    )
