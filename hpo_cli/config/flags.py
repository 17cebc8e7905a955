"""Hydra's command-line flags.

Hydra's own parser is private, and Hydra 1.3 cannot build it on Python 3.14. Typer cannot declare `--info`,
whose value is optional, and does not see the arguments of `hpo_cli.train()`.
"""

import argparse
from collections.abc import Sequence

from hpo_cli.errors import UsageError
from hpo_cli.utils.formatting import parse_path


def create_flag_parser() -> argparse.ArgumentParser:
    """Create a parser for the subset of Hydra's flags that `hpo train` accepts."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*", help="Settings, as key=value")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"], help="Show the config")
    parser.add_argument("--info", "-i", nargs="?", const="all", help="Show how Hydra composes it")
    parser.add_argument("--multirun", "-m", action="store_true", help="Run a sweep")
    parser.add_argument("--run", "-r", action="store_true", help="Start a single run")
    parser.add_argument("--resolve", action="store_true", help="With --cfg, resolve each ${...}")
    parser.add_argument("--hydra-help", action="store_true", help="Show this help")
    parser.add_argument("--config-name", "-cn", help="A config file of your own")
    parser.add_argument("--config-dir", "-cd", help="A directory of your config files")
    parser.add_argument("--config-path", "-cp", help="Same as --config-dir")
    parser.add_argument("--package", "-p", help="With --cfg, the section to show")
    return parser


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse `arguments`, and add `config_directories`: the user's directories, in order of precedence.

    If `--config-name` is the path of a file, it is split into a directory and a name.
    """
    try:
        flags, unknown = create_flag_parser().parse_known_intermixed_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from error
    if unknown:
        raise UsageError(f"Unknown option {unknown[0]}. Write settings as key=value; see `hpo train --help`.")
    directories = [parse_path(path).resolve() for path in (flags.config_path, flags.config_dir) if path]
    for directory in directories:
        if not directory.is_dir():
            raise UsageError(f"There is no config directory {directory}.")
    name = (flags.config_name or "config").removesuffix(".yaml")
    if name.lower().endswith((".yml", ".yaml")):
        raise UsageError(f"Hydra reads only files that end in .yaml. Rename {name}.")
    if flags.config_name and not directories and (path := parse_path(f"{name}.yaml")).is_file():
        name, directories = path.stem, [path.parent.resolve()]
    flags.config_name, flags.config_directories = name, directories
    return flags
