"""Step 1: compose what the user set, on the command line and in config files."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hpo_cli.config import files
from hpo_cli.config.defaults import get_builtin_defaults
from hpo_cli.config.error_messages import convert_config_errors, create_unknown_value_error
from hpo_cli.config.flags import parse_flags
from hpo_cli.config.hydra_context import Composition, compose_files, create_loader, isolate_hydra
from hpo_cli.config.overrides import SweepAssignment, format_override, get_override_value, parse_overrides
from hpo_cli.config.schema import (
    GROUPS,
    IF_PRESET,
    OPTIONS,
    SEARCH_KEYS,
    FlatConfig,
    flatten_config,
    get_group,
)
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict

_SUBMITIT_CLUSTERS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}


class SavedRun(NamedTuple):
    """The run whose settings `hpo rerun` uses in place of the defaults."""

    directory: Path
    settings: RunSettings


def compose_config(arguments: Sequence[str], saved_run: SavedRun | None = None) -> UserConfig:
    """Compose the arguments of `hpo train`, or those of `hpo rerun` if there is a `saved_run`.

    Raises:
        UsageError: A flag, an override or a config file is malformed or missing.
    """
    with convert_config_errors():
        return UserConfig(parse_flags(arguments), saved_run)


class UserConfig:
    """The user's files and overrides, without the built-in defaults.

    Hydra composes the user's files on a view of conf/ in which each built-in option has only its name. The
    result is exactly what the user set, so a key that would have no effect can be detected.

    Attributes:
        root: The composed config. `hydra` is its `hydra` node, which includes Hydra's defaults.
        hydra_overrides: The `hydra.*` keys that the user set, in a file or on the command line.
        fixed_overrides: The overrides that every job shares, by key.
        swept_overrides: The overrides that have several values.
        sweeper: The class name of Hydra's sweeper. `launcher` is that of its launcher.
        cluster: "slurm" or "local" with a submitit launcher, and otherwise None.
    """

    def __init__(self, flags: Namespace, saved_run: SavedRun | None) -> None:
        self.flags, self.saved_run, self.defaults = flags, saved_run, get_builtin_defaults()
        self.config_name: str = flags.config_name
        provider = files.USER_PROVIDER.format(self.config_name)
        self.search_path = [(provider, directory) for directory in flags.config_directories]
        self.loader = create_loader([*self.search_path, (files.CHOICES_PROVIDER, files.CONF_DIRECTORY)])
        self._compose_files = cache(partial(compose_files, self.loader))
        self._get_options = cache(self._list_options)

        cli_overrides = parse_overrides(flags.overrides, self.loader)
        self._search_path_overrides: tuple[str, ...] = ()
        if override := cli_overrides.pop("hydra.searchpath", None):
            self._search_path_overrides = (f"hydra.searchpath={files.convert_search_path(override.value())}",)
        self._partition_overrides(cli_overrides)
        composition = self._compose_job({})
        self.root, self.hydra = composition.root, composition.root.hydra
        OmegaConf.set_struct(self.root, False)
        self.hydra_overrides = composition.hydra_values | flatten_config(
            {key: override.value() for key, override in self._hydra_cli_overrides.items()}
        )
        self._check_hydra_interpolations()
        self._partition_overrides(self._parse_sweeper_params() | cli_overrides)

        self.is_sweep: bool = flags.multirun or self.hydra.mode == RunMode.MULTIRUN
        self.sweeper: str = self.hydra.sweeper._target_.rpartition(".")[2]
        self.launcher: str = self.hydra.launcher._target_.rpartition(".")[2]
        self.cluster = _SUBMITIT_CLUSTERS.get(self.launcher)

    def get_user_values(self, assignment: SweepAssignment) -> FlatConfig:
        """Return what the user set for one job: in option files, in other files and on the command line."""
        composition = self._compose_job(assignment)
        values = {f"{group}.name": name for group in GROUPS if (name := composition.choices.get(group))}
        values |= composition.values
        for key, override in (self.fixed_overrides | assignment).items():
            if not self._is_file_group(key):
                values |= flatten_config({key: get_override_value(override)})
        for group in GROUPS:
            key = f"{group}.name"
            # A user file that shadows the default option applies without being selected.
            name = values.get(key, self.defaults.compose({})[key] if self.search_path else None)
            if name is not None and self._is_user_option(group, name):
                option = self.load_option(group, name)
                values = option | values | {key: option.get(key, name)}  # the built-in option that it extends
        return values

    def load_option(self, group: str, name: Any) -> FlatConfig:
        """Return the values that the file `group/name.yaml` sets, including through its defaults list."""
        if name not in self._get_options(group):
            raise create_unknown_value_error(group, name, self._get_options(group))
        choice = f"{group}='{name}'" if group in GROUPS else f"+{group}='{name}'"
        search_path = f"hydra.searchpath={list(self.hydra.searchpath)}"
        return self._compose_files("no_choices", (search_path, choice)).values

    def list_experiment_keys(self) -> set[str]:
        """Return the keys that only a built-in experiment sets. An agent may lack some of them."""
        name = self.get_choices({}).get("experiment")
        if name not in tuple(files.list_options("experiment")):
            return set()
        keys = {
            key.split(".", 2)[-1] if key.startswith(IF_PRESET) else key
            for key in self.load_option("experiment", name)
        }
        swept_keys = {override.key_or_group for override in self.swept_overrides}
        return keys - self.fixed_overrides.keys() - swept_keys

    def get_choices(self, assignment: SweepAssignment) -> FlatConfig:
        """Return those of a job's overrides that select a file, such as `agent.name` and `experiment`."""
        overrides = self.fixed_overrides | assignment
        keys = [key for key in overrides if key in GROUPS or self._is_file_group(key)]
        return flatten_config({key: get_override_value(overrides[key]) for key in keys})

    def format_hydra_overrides(self, assignment: SweepAssignment) -> tuple[str, ...]:
        """Return the overrides that Hydra applies: `hydra.*` keys, and file groups such as `experiment`."""
        texts = [*self._search_path_overrides, *map(format_override, self._hydra_cli_overrides.values())]
        for key, override in (self.fixed_overrides | assignment).items():
            if self._is_file_group(key):
                # Hydra requires `+` exactly if the defaults list lacks the group.
                is_listed = key in self._compose_files(self.config_name, self._search_path_overrides).choices
                prefix = "" if is_listed or override.is_delete() else "+"
                texts.append(prefix + format_override(override).lstrip("+"))
        return tuple(texts)

    def _partition_overrides(self, overrides: dict[str, Override]) -> None:
        self.swept_overrides: list[Override] = []
        self.fixed_overrides: dict[str, Override] = {}
        self._hydra_cli_overrides: dict[str, Override] = {}
        for key, override in overrides.items():
            if override.is_sweep_override():
                self.swept_overrides.append(override)
            elif override.is_hydra_override():
                self._hydra_cli_overrides[key] = override
            else:
                self.fixed_overrides[key] = override

    def _parse_sweeper_params(self) -> dict[str, Override]:
        sweeper: Any = OmegaConf.to_container(self.hydra.sweeper)
        params = flatten_dict(sweeper.get("params") or {})
        texts = [f"{key}={'null' if value is None else value}" for key, value in params.items()]
        return parse_overrides(texts, self.loader)

    def _check_hydra_interpolations(self) -> None:
        """Apply the interpolation limits to `hydra.*` keys, before Hydra's plugins resolve them."""
        with isolate_hydra():
            for key in self.hydra_overrides:
                with suppress(OmegaConfBaseException):  # It may refer to a setting that only a job has.
                    if OmegaConf.is_config(value := OmegaConf.select(self.root, key)):
                        OmegaConf.to_container(value, resolve=True)

    def _compose_job(self, assignment: SweepAssignment) -> Composition:
        """Selecting an option only sets `name`, so Hydra recomposes only if it replaces a user option."""
        overrides, cli_choices = self.format_hydra_overrides(assignment), self.get_choices(assignment)
        file_choices = self._compose_files(self.config_name, overrides).choices
        for group in GROUPS:
            name, replaced_name = cli_choices.get(f"{group}.name"), file_choices.get(group)
            if name and replaced_name and self._is_user_option(group, replaced_name):
                overrides += (f"{group}='{name}'",)
        return self._compose_files(self.config_name, overrides)

    def _is_user_option(self, group: str, name: Any) -> bool:
        """Return True if the user added the option's file, or shadowed a built-in one."""
        return name not in tuple(OPTIONS[group]) or any(
            (directory / group / f"{name}.yaml").exists() for directory in self.flags.config_directories
        )

    def _is_file_group(self, key: str) -> bool:
        """Return True if `key` selects a file but is not a setting, like `experiment`."""
        is_setting = get_group(key) in (*RunSettings.model_fields, *SEARCH_KEYS)
        return not is_setting and bool(self._get_options(key))

    def _list_options(self, group: str) -> list[str]:
        return self.loader.get_group_options(
            group, config_name=self.config_name, overrides=list(self._search_path_overrides)
        )
