"""Calling Hydra without disturbing the global state of a program that also uses it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

from hpo_cli.config import files
from hpo_cli.config.interpolation_limits import limit_interpolations
from hpo_cli.config.schema import FlatConfig, flatten_config

type SearchPath = Sequence[tuple[str, Path]]  # (provider, directory), in order of precedence

# Hydra 1.3 warns without this argument, and 1.4 with it.
VERSION_BASE: Any = {"version_base": "1.3"} if hydra.__version__.startswith("1.3") else {}
_LOCK = RLock()


class Composition(NamedTuple):
    """The result of one call to Hydra's config loader."""

    values: FlatConfig  # outside the `hydra` node, with interpolations unresolved
    hydra_values: FlatConfig  # the `hydra.*` keys that user files set
    choices: dict[str, str | None]  # the selected option of each group
    root: DictConfig


@contextmanager
def isolate_hydra() -> Iterator[None]:
    """Reset Hydra's singletons for the block, limit its interpolations, and restore them afterwards."""
    with _LOCK:
        Plugins.instance()
        singletons = (GlobalHydra(), HydraConfig(), JobRuntime(), VersionBase())
        states = {singleton: dict(vars(singleton)) for singleton in singletons}
        GlobalHydra().clear()
        if VERSION_BASE:
            hydra.version.setbase("1.3")
        JobRuntime().conf = OmegaConf.create({"name": "hpo"})
        try:
            with limit_interpolations():
                yield
        finally:
            for singleton, state in states.items():
                vars(singleton).update(state)


@contextmanager
def initialize_hydra(search_path: SearchPath) -> Iterator[Any]:
    """Yield an isolated `Hydra` instance that reads `search_path`."""
    with isolate_hydra():
        from hydra_plugins.hpo_files import HpoSearchPath  # Plugin discovery, above, reloads this module.

        HpoSearchPath.entries = list(search_path)
        try:
            hydra.initialize_config_dir(str(files.CONF_DIRECTORY), "hpo", **VERSION_BASE)
            yield GlobalHydra().hydra
        finally:
            HpoSearchPath.entries = []


def create_loader(search_path: SearchPath) -> ConfigLoader:
    """Create a Hydra config loader that reads `search_path`."""
    with initialize_hydra(search_path):
        return GlobalHydra().config_loader()


def compose_files(loader: ConfigLoader, config_name: str, overrides: Sequence[str]) -> Composition:
    """Compose the primary config `config_name` with `overrides`. This takes about 0.1 s, so callers cache."""
    with isolate_hydra():
        root = loader.load_configuration(config_name, list(overrides), RunMode.MULTIRUN)
    tree: Any = OmegaConf.to_container(root)
    del tree["hydra"]
    hydra_values = flatten_config({"hydra": tree.pop(files.USER_HYDRA_KEY, {})})
    return Composition(flatten_config(tree), hydra_values, dict(root.hydra.runtime.choices), root)
