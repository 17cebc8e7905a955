"""Locating config files, and preprocessing them for Hydra."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hpo_cli.config.schema import GROUPS, OPTIONS
from hpo_cli.config.yaml_loader import load_config_file
from hpo_cli.errors import UsageError

_PACKAGE = Path(__file__).parent.parent
# A checkout has conf/ beside the package, where users look for it. A wheel has it inside.
CONF_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# The provider name of a directory in Hydra's search path selects how its files are preprocessed.
DEFAULTS_PROVIDER = "hpo's defaults"  # conf/, unchanged
CHOICES_PROVIDER = "hpo's choices"  # conf/, with each built-in option reduced to its name
USER_PROVIDER = "yours, for {}"  # a user directory; the placeholder is the primary config's name
# Holds a copy of a user file's `hydra` node, which Hydra does not merge with its own defaults.
USER_HYDRA_KEY = "_written_hydra"


def read_config_source(directory: Path, name: str, provider: str) -> tuple[str, DictConfig]:
    """Return the text of `directory/name.yaml`, and its contents as preprocessed for `provider`."""
    content = load_config_file(path := directory / f"{name}.yaml")
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a mapping. A config holds `key: value` pairs.")
    group, _, option = name.partition("/")
    if provider == CHOICES_PROVIDER and name == "config":
        content = {"defaults": ["no_choices"]}
    elif provider == CHOICES_PROVIDER and option in OPTIONS.get(group, ()):
        content = {"name": option}
    elif provider != DEFAULTS_PROVIDER:
        if provider == USER_PROVIDER.format(name):  # The primary config needs no defaults list.
            content.setdefault("defaults", ["/no_choices", "_self_"])
        # `env: gym` is short for `env: {name: gym}`, which merges with the group's other keys.
        content |= {key: {"name": content[key]} for key in GROUPS if isinstance(content.get(key), str)}
        if isinstance(node := content.get("hydra"), dict):
            content[USER_HYDRA_KEY] = node
            if node.get("searchpath"):
                content["hydra"] = node | {"searchpath": convert_search_path(node["searchpath"])}
    return path.read_text(encoding="utf-8-sig"), OmegaConf.create(content)


def convert_search_path(search_path: Any) -> list[str]:
    """Return `hydra.searchpath` with its directories under the `hpo://` scheme, which preprocesses files."""
    if not isinstance(search_path, list):
        raise UsageError(
            "hydra.searchpath must be a list of directories, as in 'hydra.searchpath=[my/conf]'."
        )
    return [re.sub(r"^file://|^(?!\w+://)", "hpo://", str(entry)) for entry in search_path]


def list_options(group: str, user_directories: Sequence[Path] = ()) -> dict[str, Path]:
    """Return the files of `group` by option name. Those in `user_directories` shadow the built-in ones."""
    directories = (CONF_DIRECTORY, *reversed(user_directories))
    paths = {path.stem: path for directory in directories for path in (directory / group).glob("*.yaml")}
    return dict(sorted(paths.items()))


def read_description(path: Path) -> str:
    """Return the first line of an option's file if it is a comment, skipping an `@package` header."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    first_line = next((line for line in lines if "@package" not in line), "")
    return first_line.strip("# .") if first_line.startswith("#") else ""
