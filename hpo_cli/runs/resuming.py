"""Checks before a run resumes, and notes on the libraries and code that changed since its checkpoint."""

import platform
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.protocols import State
from hpo_cli.runs.checkpoints import load_checkpoint
from hpo_cli.runs.csv_logs import verify_log_integrity
from hpo_cli.runs.directory import list_changed_settings, read_settings
from hpo_cli.runs.layout import CONFIG, LATEST
from hpo_cli.runs.migrations.config import migrate_config
from hpo_cli.runs.provenance import Provenance
from hpo_cli.runs.summary import EarlierVersions, Summary
from hpo_cli.settings.run import RunSettings

_PACKAGES = ("hpo-cli", "torch", "numba", "numpy", "scipy", "gymnasium", "minatar")
_SIMULATORS = {"ale_py": "ale-py", "Box2D": "box2d-py", "minigrid": "minigrid", "mujoco": "mujoco"}


def load_resume_checkpoint(
    run_directory: Path, previous_summary: Summary | None, provenance: Provenance
) -> State | None:
    """Return the checkpoint to resume from, or None to start at step 0, which is always exact."""
    if not (run_directory / LATEST).exists() and not (previous_summary and previous_summary.steps):
        return None
    checkpoint = load_checkpoint(run_directory / LATEST)
    if "config" not in checkpoint:
        raise UsageError(
            f"{run_directory / LATEST} contains only weights. Start a new run from them with init_from=."
        )
    stored_config, settings = migrate_config(checkpoint["config"]), read_settings(run_directory)
    for unit in ("steps", "episodes"):
        if stored_config.get(unit) in provenance.earlier_budgets:  # extended, and not saved since
            stored_config[unit] = getattr(settings, unit)
    if differences := list_changed_settings(run_directory, stored_config, settings):
        raise UsageError(
            f"{run_directory / CONFIG} has been edited since the checkpoint ({'; '.join(differences[:5])}). "
            "Undo that. `hpo resume RUN steps=N` raises the budget, and `hpo rerun` or init_from= "
            "starts a new run."
        )
    return checkpoint if checkpoint["steps"] else None


def check_can_extend(run_directory: Path, previous_summary: Summary | None, settings: RunSettings) -> None:
    """Raise a `UsageError` if a finished run has modified logs or would not use a larger budget."""
    if not previous_summary or previous_summary.status != "finished":
        return
    verify_log_integrity(run_directory, previous_summary)
    if previous_summary.ended_by in ("stop_at", "convergence"):
        cause = (
            f"reached stop_at={settings.stop_at}" if previous_summary.ended_by == "stop_at" else "converged"
        )
        raise UsageError(
            f"{run_directory} has {cause}, so a larger budget would change nothing. Use init_from=."
        )


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python, of the training libraries and of the imported simulators."""
    simulators = [package for module, package in _SIMULATORS.items() if module in sys.modules]
    installed = {package: _get_package_version(package) for package in (*_PACKAGES, *simulators)}
    return {"python": platform.python_version()} | {
        name: release for name, release in installed.items() if release
    }


def list_earlier_versions(
    previous_summary: Summary, steps: int, current: dict[str, str]
) -> list[EarlierVersions]:
    """Return the library versions that trained the first `steps` steps, unless they are `current`."""
    segments: list[EarlierVersions] = []
    for segment in [
        *previous_summary.earlier_versions,
        EarlierVersions(until_step=steps, versions=previous_summary.versions),
    ]:
        if not segments or segments[-1].until_step < steps:
            segments.append(
                EarlierVersions(until_step=min(segment.until_step, steps), versions=segment.versions)
            )
    return segments if _format_version_changes(segments[-1].versions, current) else segments[:-1]


def describe_changes(summary: Summary, provenance: Provenance) -> Iterator[str]:
    """Yield a sentence for each change of code, inputs or libraries during the run."""
    yield from provenance.describe_changes()
    next_versions = [*(segment.versions for segment in summary.earlier_versions[1:]), summary.versions]
    for earlier, versions in zip(summary.earlier_versions, next_versions, strict=False):
        yield (
            f"From step {earlier.until_step:,} the libraries differ: "
            f"{_format_version_changes(earlier.versions, versions)}. "
            "Results may not be bit-identical to an uninterrupted run."
        )


def _format_version_changes(old: dict[str, str], new: dict[str, str]) -> str:
    return ", ".join(
        f"{name} {old[name]} -> {new[name]}" for name in old if new.get(name, old[name]) != old[name]
    )


@cache
def _get_package_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # Box2D is published under several names
        return None
