"""The wrappers that `env.wrappers` names, and the small ones that hpo adds."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from hpo_cli.envs.gym.layers import get_package_name, list_layers
from hpo_cli.envs.gym.size_limits import check_space_sizes
from hpo_cli.errors import UsageError
from hpo_cli.utils.user_modules import list_parameter_names, load_function

# A saved run may name any other wrapper without --allow-import, so those that write files are excluded.
_EXCLUDED_WRAPPERS = ("vector", "RecordVideo", "HumanRendering")


def apply_wrapper(env: gymnasium.Env, name: str, arguments: Mapping[str, Any]) -> gymnasium.Env:
    """Wrap `env` in `name(env, **arguments)`. `name` is in `gymnasium.wrappers`, or is `module.Class`."""
    wrapper = load_function(name, "env.wrappers") if "." in name else _get_gymnasium_wrapper(name)
    if wrapper is wrappers.FrameStackObservation and isinstance(arguments.get("stack_size"), int):
        check_space_sizes(env, arguments["stack_size"])
    try:
        wrapped = wrapper(env, **convert_list_arguments(wrapper, arguments))
    except (Exception, SystemExit) as error:
        parameter_names = ", ".join(list_parameter_names(wrapper)[1:]) or "none"
        has_list = "." in name and any(isinstance(value, list) for value in arguments.values())
        hint = " A list is converted if its parameter is annotated as tuple or np.ndarray." * has_list
        raise UsageError(
            f"The wrapper {name} of env.wrappers could not be created ({type(error).__name__}: {error})."
            f" Its arguments are: {parameter_names}."
            f" Give them as env.wrappers=[{{{name}:{{NAME:VALUE}}}}].{hint}"
        ) from error
    if not isinstance(wrapped, gymnasium.Env):
        raise UsageError(f"The wrapper {name} of env.wrappers gave {wrapped!r:.60}, not an environment.")
    return wrapped


def convert_list_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each list to the tuple or array that its parameter's annotation requires. YAML has neither."""
    converted = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, list):
            type_names = re.findall(r"\w+", _find_annotation(function, name).lower())
            if {"list", "sequence", "iterable", "collection"}.isdisjoint(type_names):
                if "tuple" in type_names:
                    converted[name] = _to_tuple(value, depth=type_names.count("tuple"))
                elif {"ndarray", "obstype", "acttype"}.intersection(type_names):
                    converted[name] = np.array(value)
    return converted


def _find_annotation(function: Callable[..., Any], name: str) -> str:
    """A subclass may pass `**kwargs` on, so its base classes are searched too."""
    for candidate in getattr(function, "__mro__", [function]):
        with suppress(TypeError, ValueError):  # no signature
            parameters = inspect.signature(candidate, annotation_format=Format.STRING).parameters
            if name in parameters:
                return str(parameters[name].annotation)
    return ""


def _to_tuple(value: Any, depth: int) -> Any:
    return tuple(_to_tuple(item, depth - 1) for item in value) if depth and isinstance(value, list) else value


def _get_gymnasium_wrapper(name: str) -> Any:
    known = [candidate for candidate in wrappers.__all__ if candidate not in _EXCLUDED_WRAPPERS]
    if name in _EXCLUDED_WRAPPERS:
        raise UsageError(f"{name} cannot be in env.wrappers. `hpo play` records a trained policy.")
    if name not in known:
        hint = "".join(f" Did you mean {candidate}?" for candidate in get_close_matches(name, known, n=1))
        raise UsageError(
            f"env.wrappers names {name}, which is not in gymnasium.wrappers.{hint} Write your own as"
            " module.Class."
        )
    try:
        return getattr(wrappers, name)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise UsageError(f"The wrapper {name} needs something that is not installed: {error}") from error


class CopiedObservations(gymnasium.ObservationWrapper):
    """Copies observations, for an environment that writes them all into one array."""

    def observation(self, observation: Any) -> Any:
        return deepcopy(observation)


class RewardMeter(gymnasium.Wrapper):
    """Adds up the rewards that pass through it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._total += float(result[1])
        return result

    def pop_total(self) -> float:
        """Return the sum since the last call."""
        total, self._total = self._total, 0.0
        return total


def meter_raw_rewards(env: gymnasium.Env) -> RewardMeter | None:
    """Insert a meter under the innermost wrapper that normalises or clips rewards, if there is one."""
    for layer in reversed(list_layers(env)):
        if isinstance(layer, wrappers.NormalizeReward | wrappers.ClipReward):
            layer.env = meter = RewardMeter(layer.env)
            return meter
    return None


def find_outer_normalizer(env: gymnasium.Env) -> wrappers.NormalizeObservation | None:
    """Return the NormalizeObservation wrapper, if there is exactly one and only frame stacking follows it.

    A policy can then apply the normalization itself.
    """
    normalizers = [layer for layer in list_layers(env) if isinstance(layer, wrappers.NormalizeObservation)]
    if len(normalizers) != 1 or type(normalizers[0]) is not wrappers.NormalizeObservation:
        return None
    outer_layers = list_layers(env)[: list_layers(env).index(normalizers[0])]
    return normalizers[0] if all(map(_keeps_observations, outer_layers)) else None


def _keeps_observations(layer: gymnasium.Wrapper) -> bool:
    if type(layer) is wrappers.FrameStackObservation:
        return layer.padding_type == "reset"
    transparent_types = gymnasium.RewardWrapper | gymnasium.ActionWrapper | wrappers.NormalizeReward
    return (
        isinstance(layer, transparent_types)
        or type(layer) in BOOKKEEPING
        or get_package_name(type(layer)) == "hpo_cli"
    )


# These change nothing but, in TimeLimit's case, when an episode is truncated.
BOOKKEEPING = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)
