"""The built-in defaults: conf/config.yaml, composed with built-in options and overlays."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from hpo_cli.config import files
from hpo_cli.config.hydra_context import compose_files, create_loader
from hpo_cli.config.schema import GROUPS, FlatConfig, flatten_config, get_group, omit_keys
from hpo_cli.config.yaml_loader import load_config_file

_UNGROUPED = ""  # stands for the group of keys such as `seed` and `eval.every`


class BuiltinDefaults:
    """Composes the defaults, and caches the result for each group.

    A built-in option sets only keys of its own group, so under the same overlays its values are the same in
    every composition. A grid of 5 classifiers and 4 variants therefore takes 7 compositions, not 20.
    """

    def __init__(self) -> None:
        self._loader = create_loader([(files.DEFAULTS_PROVIDER, files.CONF_DIRECTORY)])
        # By overlays, group and option.
        self._cache: dict[tuple[tuple[str, ...], str, str | None], FlatConfig] = {}
        self.overlays = files.list_options("overlay")
        self.get_agent_lineage = cache(_list_agent_lineage)

    def compose(self, options: Mapping[str, str], overlays: tuple[str, ...] = ()) -> FlatConfig:
        """Return the defaults with `overlays` applied. A group missing from `options` has its default."""
        cache_keys = {group: (overlays, group, options.get(group)) for group in (*GROUPS, _UNGROUPED)}
        if any(cache_key not in self._cache for cache_key in cache_keys.values()):
            overrides = [f"{group}={name}" for group, name in options.items()]
            values = compose_files(self._loader, "config", [*overrides, f"+overlay={list(overlays)}"]).values
            values |= _read_derived_values(self.get_agent_lineage(values["agent.name"]), overlays)
            sections: dict[str, FlatConfig] = {group: {} for group in cache_keys}
            for key, value in values.items():
                sections.get(get_group(key), sections[_UNGROUPED])[key] = value
            for group, section in sections.items():
                # A default option is also cached under its name.
                self._cache[cache_keys[group]] = section
                self._cache[overlays, group, section.get(f"{group}.name")] = section
        return {
            key: value for cache_key in cache_keys.values() for key, value in self._cache[cache_key].items()
        }


def get_builtin_defaults() -> BuiltinDefaults:
    """Return the shared instance, which is replaced whenever a file in conf/ changes."""
    paths = files.CONF_DIRECTORY.rglob("*.yaml")
    return _create_builtin_defaults(tuple((path, path.stat().st_ctime_ns) for path in paths))


@lru_cache(maxsize=1)
def _create_builtin_defaults(change_times: object) -> BuiltinDefaults:
    return BuiltinDefaults()


def _list_agent_lineage(agent: str) -> list[str]:
    """Return `agent` after the files of conf/agent/ that its defaults list includes, recursively."""
    entries = load_config_file(files.CONF_DIRECTORY / "agent" / f"{agent}.yaml").get("defaults", [])
    available = files.list_options("agent")
    parents = [entry.removesuffix(".yaml") for entry in entries if isinstance(entry, str)]
    ancestors = [name for parent in parents if parent in available for name in _list_agent_lineage(parent)]
    return [*ancestors, agent]


def _read_derived_values(lineage: Sequence[str], overlays: Sequence[str]) -> FlatConfig:
    """Return the values in the derived agents' files, which take precedence over inherited overlays.

    An overlay that is named for a derived agent still overrides that agent's file.
    """
    values: FlatConfig = {}
    for agent in lineage[1:]:
        values |= flatten_config({"agent": _read_values("agent", agent)})
        for overlay in overlays:
            if overlay.endswith(f"_{agent}") or overlay.startswith(f"{agent}_"):
                values = omit_keys(values, flatten_config(_read_values("overlay", overlay)))
    return values


def _read_values(group: str, name: str) -> FlatConfig:
    return omit_keys(load_config_file(files.CONF_DIRECTORY / group / f"{name}.yaml"), ("defaults", "name"))
