"""The schemas of the environments. `conf/env/` documents each key."""

import re
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, Field, field_validator

from hpo_cli.settings.base import Count, Scope, Settings, Text, UnitInterval

Game = Literal["asterix", "breakout", "freeway", "seaquest", "space_invaders"]
GAMES: tuple[Game, ...] = get_args(Game)

PYTHON_ENV_PREFIX = "Python/"  # the prefix of `env.id` in a run started by `train(env=...)`
# `${oc.env:NAME}` or `${oc.env:NAME,default}`. It is stored unresolved, and resolved for each new instance.
ENV_VARIABLE_PATTERN = re.compile(r"\$\{\s*oc\.env:\s*(\w+)\s*(,[^{}]*)?\}")


def _check_yaml_value(value: Any) -> Any:
    """Return `value` if YAML can represent it, or raise. Unlike in JSON, a key may be a number."""
    if isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_yaml_value(item)
    elif not isinstance(value, str | int | float | None):
        raise ValueError(
            f"Environment arguments must be strings, numbers, lists or mappings, not {type(value).__name__}."
        )
    return value


YamlValue = Annotated[Any, AfterValidator(_check_yaml_value)]


def _parse_wrapper_entry(entry: Any) -> tuple[str, dict[str, Any]]:
    name, arguments = (
        next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
    )
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name) and isinstance(arguments, dict | None)):
        raise ValueError(
            "env.wrappers must list names, or names with their arguments, as in"
            " [FlattenObservation,mine.Shaped,{ClipReward:{min_reward:-1,max_reward:1}}]"
        )
    return name, arguments or {}


class _BaseEnvSettings(Settings):
    default_scope: ClassVar[Scope] = Scope.ENV

    def list_user_modules(self) -> list[str]:
        """Return the user's modules that creating this environment imports."""
        return []

    def list_variables(self) -> list[str]:
        """Return the names of the environment variables that creating this environment reads."""
        return []


class MinAtarSettings(_BaseEnvSettings):
    name: Game
    actions: Literal["full", "minimal"]
    sticky: UnitInterval
    ramping: bool
    max_episode_steps: Count


class GridworldSettings(_BaseEnvSettings):
    name: Literal["gridworld"]
    size: Annotated[int, Field(ge=2, le=1000)]
    max_episode_steps: Count


class GymSettings(_BaseEnvSettings):
    name: Literal["gym"]
    id: Text
    kwargs: dict[str, YamlValue]
    max_episode_steps: Count | None  # None keeps the environment's own limit
    masks: bool = False
    wrappers: list[Any] = Field(default_factory=list)  # innermost first: `Name`, or `{Name: {arguments}}`
    frame_stack: Annotated[int, Field(ge=1, le=1000)] | None = None
    observation_type: Literal["auto", "vector", "image"] = "auto"
    # Names of arguments and variables whose file contents and values are not part of the task's identity.
    untracked: Annotated[list[Text], Scope.EXECUTION] = Field(default_factory=list)

    @field_validator("wrappers", mode="before")
    @classmethod
    def _check_wrappers(cls, value: Any) -> list[Any]:
        if isinstance(value, dict):
            value = [{name: arguments} for name, arguments in value.items()]
        entries = [] if value is None else value if isinstance(value, list) else [value]
        for entry in entries:
            _parse_wrapper_entry(_check_yaml_value(entry))
        return entries

    def list_wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the name and the keyword arguments of each wrapper, innermost first."""
        return [_parse_wrapper_entry(entry) for entry in self.wrappers]

    def list_user_modules(self) -> list[str]:
        modules = [
            self.id.rpartition(":")[0],
            *(name.rpartition(".")[0] for name, _ in self.list_wrapper_calls()),
        ]
        return [module for module in dict.fromkeys(modules) if module]

    def list_variables(self) -> list[str]:
        return list(
            dict.fromkeys(
                name for name, _ in ENV_VARIABLE_PATTERN.findall(repr([self.kwargs, self.wrappers]))
            )
        )


class MdpSettings(_BaseEnvSettings):
    name: Literal["mdp"]
    path: Text
    max_episode_steps: Count


EnvSettings = MinAtarSettings | GridworldSettings | GymSettings | MdpSettings
