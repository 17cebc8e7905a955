"""Digests of what an environment reads that no setting names: files, variables and module constants."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import GymSettings
from hpo_cli.utils.content_hash import compute_content_hash
from hpo_cli.utils.module_globals import list_changed_constants
from hpo_cli.utils.redaction import compute_private_digest, has_sensitive_name, redact_secrets
from hpo_cli.utils.source_files import compute_digest, find_local_sources

FILES, VARIABLES, CONSTANTS = IMPLICIT_KEYS = ("env.files", "env.variables", "env.constants")
LATE_FILE = "env.late.files."

# These describe the machine or the job, not the task.
_MACHINE_VARIABLE = re.compile(
    r"CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|SLURM_\w+|SDL_\w+|MUJOCO_GL|DISPLAY|HOME|HOSTNAME|PATH|PWD|TMPDIR|USER"
)


def compute_implicit_digests(settings: GymSettings) -> dict[str, str]:
    """Inspect the environment, and return a digest for each of `IMPLICIT_KEYS` that it uses."""
    from hpo_cli.envs.gym.properties import inspect_env

    with suppress(UsageError):  # Whatever needs the environment reports this.
        inputs, untracked = inspect_env(settings).inputs, set(settings.untracked)
        file_hashes = set(_hash_files(inputs.list_data_files(), settings).values())
        items = {
            FILES: sorted(file_hashes),
            VARIABLES: sorted(_list_variables(inputs.variables - untracked)),
            CONSTANTS: sorted(_list_constants(settings, untracked)),
        }
        return {
            key: compute_private_digest(ascii(values))
            for key, values in items.items()
            if values and key.removeprefix("env.") not in untracked
        }
    return {}


def compute_late_digests(paths: list[Path], settings: GymSettings) -> dict[str, str]:
    """Return a digest for each file first read during training, under a key that begins with `LATE_FILE`.

    Seeds may reach different files, so each has its own key, and only a conflict separates two runs.
    """
    return {
        LATE_FILE + compute_digest(os.fsencode(path.name))[:8]: content_hash[:8]
        for path, content_hash in _hash_files(paths, settings).items()
    }


def _hash_files(paths: list[Path], settings: GymSettings) -> dict[Path, str]:
    untracked_paths = [Path(str(settings.kwargs.get(name, name))).absolute() for name in settings.untracked]
    return {
        path: content_hash
        for path in paths
        if not has_sensitive_name(path.name) and not any(map(path.is_relative_to, untracked_paths))
        if (content_hash := compute_content_hash(str(path)))
    }


def _list_variables(names: set[str]) -> Iterator[tuple[str, str]]:
    for name in names & os.environ.keys():
        value = os.environ[name]
        # A path counts through the files that are opened under it, not by its spelling.
        if not (has_sensitive_name(name) or _MACHINE_VARIABLE.fullmatch(name) or os.path.exists(value)):  # noqa: PTH110
            yield name, redact_secrets(value)


def _list_constants(settings: GymSettings, untracked: set[str]) -> Iterator[tuple[str, str]]:
    from hpo_cli.runs.live_objects import compute_unique_digest

    for module_name, source_path in find_local_sources(settings.list_user_modules()).items():
        if module := sys.modules.get(module_name):
            for name, value in list_changed_constants(module, source_path).items():
                if name not in untracked and not has_sensitive_name(name):
                    remedy = f"Add env.untracked=[{name}] if it is not part of the task."
                    yield f"{module_name}.{name}", compute_unique_digest(value, name, remedy)
