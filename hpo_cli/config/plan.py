"""Composing, expanding and validating in one call, for Python callers."""

from collections.abc import Sequence
from pathlib import Path

from hpo_cli.config.checks import check_hydra_keys
from hpo_cli.config.compose import compose_config
from hpo_cli.config.run_directories import resolve_output_directory
from hpo_cli.config.sweep import expand_sweep
from hpo_cli.config.validate import JobPlan, ValidationCallback, validate_config
from hpo_cli.errors import UsageError
from hpo_cli.settings.run import RunSettings


def resolve_settings(arguments: Sequence[str]) -> RunSettings:
    """Return the settings of `hpo train ARGUMENTS...`."""
    config = compose_config(arguments)
    return validate_config(config, expand_sweep(config)).jobs[0].settings


def plan_sweep(arguments: Sequence[str], on_progress: ValidationCallback | None = None) -> JobPlan:
    """Return the jobs of `hpo train -m ARGUMENTS...`."""
    config = compose_config(["--multirun", *arguments])
    return validate_config(config, expand_sweep(config), on_progress)


def plan_run(arguments: Sequence[str]) -> tuple[RunSettings, Path]:
    """Return the settings and directory of `hpo train ARGUMENTS...`. A default directory is created."""
    config = compose_config(arguments)
    if config.is_sweep:
        raise UsageError("This starts one run. For a sweep, use `hpo train -m`.")
    check_hydra_keys(config)
    jobs = validate_config(config, expand_sweep(config)).jobs
    return jobs[0].settings, resolve_output_directory(config, jobs)
