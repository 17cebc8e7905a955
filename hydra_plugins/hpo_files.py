"""Hydra's access to hpo's config files. Every Hydra app imports this module, but only hpo is affected."""

import builtins
from pathlib import Path
from typing import ClassVar

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin


class HpoSearchPath(SearchPathPlugin):
    entries: ClassVar[list[tuple[str, Path]]] = []  # (provider, directory); set by `initialize_hydra`

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for provider, directory in reversed(self.entries):
            search_path.prepend(provider, f"hpo://{directory}")


class HpoConfigSource(ConfigSource):
    """A directory of YAML files, which are size-checked and have their shorthands expanded when read."""

    @staticmethod
    def scheme() -> str:
        return "hpo"

    def load_config(self, config_path: str) -> ConfigResult:
        from hpo_cli.config.files import read_config_source

        text, config = read_config_source(Path(self.path), config_path.removesuffix(".yaml"), self.provider)
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(text))

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml").is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        pattern = "*/" if results_filter == ObjectType.GROUP else "*.yaml"
        return sorted(path.stem for path in Path(self.path, config_path).glob(pattern))
