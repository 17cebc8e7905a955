"""Resolving `hydra.run.dir`, `hydra.sweep.dir` and `hydra.sweep.subdir`."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.interpolation import escape_interpolations, resolve_interpolations
from hpo_cli.config.rerun import inherit_env_set
from hpo_cli.config.resolve import PlannedJob
from hpo_cli.config.run_names import format_label
from hpo_cli.config.schema import flatten_config, omit_keys
from hpo_cli.errors import UsageError
from hpo_cli.utils.formatting import parse_path

DEFAULT_DIRECTORY = "outputs/${now:%Y-%m-%d_%H-%M-%S}"  # `format_label` gives its suffix


def resolve_output_directory(config: UserConfig, jobs: Sequence[PlannedJob]) -> Path:
    """Return the directory of a run or a sweep.

    One that the user named may exist already, and is not created. A default one is always newly created.
    """
    inherit_env_set(config)
    key = "hydra.sweep.dir" if config.is_sweep else "hydra.run.dir"
    template = config.hydra_overrides.get(key, DEFAULT_DIRECTORY)
    directory = parse_path(_resolve_template(config, template, jobs[0], 0))
    if key in config.hydra_overrides:
        return directory
    experiment_keys = config.list_experiment_keys()  # The label has the experiment's name instead.
    overrides = [omit_keys(job.applied_overrides, experiment_keys) for job in jobs]
    label = format_label([job.settings for job in jobs], overrides)
    return _create_unique_directory(directory.with_name(f"{directory.name}_{label}"))


def resolve_job_subdirectories(config: UserConfig, jobs: Sequence[PlannedJob], first_index: int) -> list[str]:
    """Return each job's path within its sweep. `first_index` is the `hydra.job.num` of the first job."""
    if (template := config.hydra_overrides.get("hydra.sweep.subdir")) is None:
        return [job.name for job in jobs]
    names = [_resolve_template(config, template, job, index) for index, job in enumerate(jobs, first_index)]
    if len(set(names)) < len(names):
        raise UsageError(f"hydra.sweep.subdir={template} gives two jobs the same directory. Remove it.")
    return names


@convert_config_errors()
def _resolve_template(config: UserConfig, template: object, job: PlannedJob, job_index: int) -> str:
    if not template:
        raise UsageError("hydra.run.dir, hydra.sweep.dir and hydra.sweep.subdir must not be empty.")
    values = escape_interpolations(flatten_config(job.settings.model_dump())) | {"directory": str(template)}
    return str(resolve_interpolations(config, job.assignment, job_index, values, ["directory"])["directory"])


def _create_unique_directory(path: Path) -> Path:
    """Create and return `path`, or the first of `path_2`, `path_3`, ... that does not exist."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            directory = path if attempt == 1 else path.with_name(f"{path.name}_{attempt}")
            with suppress(FileExistsError):
                directory.mkdir()
                break
    except OSError as error:
        raise UsageError(
            f"Cannot create {path}: {error.strerror}. Set hydra.run.dir or hydra.sweep.dir."
        ) from error
    return directory
