"""The flags of `hpo train` that print the configuration instead of training."""

import sys
from argparse import Namespace
from typing import Any

import yaml
from omegaconf import OmegaConf

from hpo_cli.config import files
from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.flags import create_flag_parser
from hpo_cli.config.hydra_context import initialize_hydra
from hpo_cli.config.run_directories import DEFAULT_DIRECTORY
from hpo_cli.config.schema import GROUPS
from hpo_cli.config.sweep import expand_sweep
from hpo_cli.config.validate import validate_config
from hpo_cli.errors import UsageError
from hpo_cli.utils.yaml_floats import ConfigDumper


def print_requested_config(config: UserConfig) -> bool:
    """Print what `--cfg`, `--info` or `--hydra-help` requests. Return False if none of them is set."""
    flags = config.flags
    if flags.hydra_help or flags.info or flags.cfg == "hydra":
        _print_hydra_info(config)
    elif flags.cfg:
        print("---\n".join(_format_job_configs(config)), end="")
    elif flags.resolve or flags.package:
        raise UsageError("--resolve and --package require --cfg job.")
    return bool(flags.hydra_help or flags.info or flags.cfg)


def _print_hydra_info(config: UserConfig) -> None:
    """Delegate to Hydra, passing only the `hydra.*` overrides and the config group selections."""
    directory_overrides = [
        f"{key}='{DEFAULT_DIRECTORY}'"
        for key in ("hydra.run.dir", "hydra.sweep.dir")
        if key not in config.hydra_overrides
    ]
    selections, default_groups = config.get_choices({}), config.hydra.runtime.choices
    names = {group: selections[f"{group}.name"] for group in GROUPS if selections.get(f"{group}.name")}
    group_overrides = [
        f"{'' if group in default_groups else '+'}{group}={name}" for group, name in names.items()
    ]
    flags, overrides = (
        config.flags,
        [*directory_overrides, *config.format_hydra_overrides({}), *group_overrides],
    )
    search_path = [*config.search_path, (files.DEFAULTS_PROVIDER, files.CONF_DIRECTORY)]
    # Not through `hydra.main`, whose parser fails on Python 3.14 before Hydra 1.4.
    with convert_config_errors(), initialize_hydra(search_path) as app:
        if flags.hydra_help:
            app.hydra_help(None, create_flag_parser(), Namespace(overrides=[]))
        elif flags.info:
            app.show_info(flags.info, config.config_name, overrides)
        else:
            app.show_cfg(config.config_name, overrides, "hydra", flags.package, flags.resolve)


def _format_job_configs(config: UserConfig) -> list[str]:
    """Return each job's validated settings as YAML."""
    texts, package = [], config.flags.package
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"  # Otherwise YAML must escape the text.
    for job in validate_config(config, expand_sweep(config)).jobs:
        node: Any = job.settings.model_dump()
        if config.flags.cfg == "all":
            node["hydra"] = OmegaConf.to_container(config.hydra, enum_to_str=True)
        for part in package.split(".") if package not in (None, "_global_") else ():
            if not isinstance(node, dict) or part not in node:
                raise UsageError(f"The config has no {package}.")
            node = node[part]
        text = yaml.dump(node, Dumper=ConfigDumper, sort_keys=False, allow_unicode=is_utf8)
        text = text.removesuffix("...\n")
        texts.append(f"# {job.name}\n{text}" if config.is_sweep else text)
    return texts
