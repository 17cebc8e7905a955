"""Starting external Hydra sweepers and launchers, such as Optuna's and joblib's."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import OmegaConf

from hpo_cli.config import files
from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.interpolation import escape_interpolations
from hpo_cli.config.overrides import SweepAssignment, format_override, parse_overrides, quote_string
from hpo_cli.config.schema import omit_keys

# By default, Optuna minimizes and stops at the first failed job.
_SWEEPER_DEFAULTS = {"direction": "maximize", "max_failure_rate": 1.0}
_NO_HYDRA_OUTPUTS = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra.job.chdir=false")


def run_external_sweeper(
    config: UserConfig,
    run_batch: Callable[[Sequence[SweepAssignment]], Sequence[float | Exception]],
    sweep_directory: Path,
) -> None:
    """Run `hydra/sweeper`, passing each batch of jobs that it selects to `run_batch`.

    `run_batch` returns the score of each job, or an exception for a job that failed.
    """

    def run_overrides(batch: Sequence[Sequence[str]]) -> Sequence[float | Exception]:
        jobs = [parse_overrides(overrides, config.loader) for overrides in batch]
        return run_batch([omit_keys(job, config.fixed_overrides) for job in jobs])

    root = _copy_root(config, sweep_directory)
    root.hydra.launcher = {"_target_": "hydra_plugins.hpo_launcher.BatchLauncher"}
    for key, value in _SWEEPER_DEFAULTS.items():
        if key in root.hydra.sweeper and f"hydra.sweeper.{key}" not in config.hydra_overrides:
            root.hydra.sweeper[key] = value
    # The sweeper reads `hydra.sweeper.params` itself, so it also needs the overrides that replace those.
    fixed_params = [
        override
        for key, override in config.fixed_overrides.items()
        if f"hydra.sweeper.params.{key}" in config.hydra_overrides
    ]
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=_create_context(config), task_function=run_overrides, config=root
    )
    sweeper.sweep([format_override(override) for override in (*config.swept_overrides, *fixed_params)])


def run_external_launcher(
    config: UserConfig, task_function: Any, sweep_directory: Path, run_directories: Sequence[Path]
) -> None:
    """Have `hydra/launcher` call `task_function` with each of `run_directories` as its output directory."""
    common_overrides = [
        *config.format_hydra_overrides({}),
        *_NO_HYDRA_OUTPUTS,
        f"hydra.sweep.dir={_quote_path(sweep_directory.resolve())}",
    ]
    jobs = [
        [*common_overrides, f"hydra.sweep.subdir={_quote_path(directory.relative_to(sweep_directory))}"]
        for directory in run_directories
    ]
    root = _copy_root(config, sweep_directory)
    root.hydra.overrides.hydra = []
    Plugins.instance().instantiate_launcher(_create_context(config), task_function, root).launch(jobs, 0)


@convert_config_errors()
def resolve_launcher_options(
    config: UserConfig, sweep_directory: Path
) -> tuple[dict[str, Any], frozenset[str]]:
    """Return the resolved `hydra.launcher` node, and those of its keys that the user set."""
    options: Any = OmegaConf.to_container(_copy_root(config, sweep_directory).hydra.launcher, resolve=True)
    user_files = files.list_options("hydra/launcher", config.flags.config_directories)
    path = user_files.get(config.hydra.runtime.choices["hydra/launcher"])
    file_keys = set(OmegaConf.load(path)) if path else set()
    user_keys = (
        key for key in options if key in file_keys or f"hydra.launcher.{key}" in config.hydra_overrides
    )
    return options, frozenset(user_keys)


def _copy_root(config: UserConfig, sweep_directory: Path) -> Any:
    root = deepcopy(config.root)
    root.hydra.sweep.dir = escape_interpolations(str(sweep_directory.resolve()))
    return root


def _create_context(config: UserConfig) -> HydraContext:
    return HydraContext(config.loader, Callback())  # type: ignore[arg-type]


def _quote_path(path: Path) -> str:
    return quote_string(escape_interpolations(str(path)))
