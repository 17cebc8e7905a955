"""The library classes whose state is known, and the resulting way to save a stack of wrappers."""

import re
from enum import StrEnum
from inspect import isfunction
from typing import Any, NamedTuple

import gymnasium

from hpo_cli.envs.gym.layers import get_package_name, list_layers


class StateMode(StrEnum):
    """How a stack is saved. Its classes decide this, never its behaviour in a sample of steps."""

    KNOWN = "known"  # Every layer has an adapter: replay the running episode.
    WRAPPER_PROTOCOL = "wrapper_protocol"  # The same, but some wrappers implement `state_dict`.
    ENV_PROTOCOL = "env_protocol"  # The base environment implements `state_dict`: no replay.
    REPLAY = "replay"  # Some layer has neither an adapter nor `state_dict`: replay the whole run.


class Adapter(NamedTuple):
    """The attributes that hold a known class's state, as dotted paths."""

    persistent: tuple[str, ...] = ()  # kept by `reset`
    episodic: tuple[str, ...] = ()  # initialized by `reset`; listed for wrappers only


def _list_moments(name: str) -> tuple[str, ...]:
    return f"{name}.mean", f"{name}.var", f"{name}.count"


_GYMNASIUM_WRAPPERS = {
    "AtariPreprocessing": Adapter(("obs_buffer", "lives", "game_over")),
    "DelayObservation": Adapter(episodic=("observation_queue",)),
    "FrameStackObservation": Adapter(episodic=("obs_queue", "padding_value")),
    "MaxAndSkipObservation": Adapter(("_obs_buffer",)),
    "NormalizeObservation": Adapter(_list_moments("obs_rms")),
    "NormalizeReward": Adapter((*_list_moments("return_rms"), "discounted_reward")),
    "RecordEpisodeStatistics": Adapter(episodic=("episode_returns", "episode_lengths")),
    "StickyAction": Adapter(episodic=("last_action", "is_sticky_actions", "num_repeats", "repeats_taken")),
    "TimeAwareObservation": Adapter(episodic=("timesteps",)),
    "TimeLimit": Adapter(episodic=("_elapsed_steps",)),
}
# Each pattern matches `module.Class`. These classes keep nothing but `np_random` between episodes, apart from
# the two simulators that `env_state.py` handles: ALE's emulator and BipedalWalker's world.
_STATELESS_CLASSES = re.compile(
    r"""
    gymnasium\.wrappers\.\w+\.(
        AddWhiteNoise | ObstructView | OrderEnforcing | PassiveEnvChecker | ClipReward
        | (Clip | Discretize | Repeat | Rescale) Action
        | (Discretize | Dtype | Filter | Flatten | Grayscale | Rescale | Reshape | Resize) Observation)
    | gymnasium\.envs\.(classic_control | toy_text | mujoco)\.\w+\.\w+
    | gymnasium\.envs\.box2d\.\w+\.(LunarLander | BipedalWalker)
    | minigrid\.envs\.\w+\.\w+
    | minigrid\.wrappers\.(
        DictObservationSpace | ViewSize | (Flat | Fully | Img | OneHotPartial | RGBImg | RGBImgPartial) Obs
      ) Wrapper
    | ale_py\.env\.AtariEnv
    | minatar\.gym\.BaseEnv
    | hpo_cli\.envs\..*
    """,
    re.VERBOSE,
)
_LIBRARIES = ("gymnasium", "hpo_cli", "ale_py", "minatar", "minigrid")


def get_adapter(layer: Any) -> Adapter | None:
    """Return the adapter for the exact type of `layer`, or None if there is none or a method is replaced."""
    module, name = type(layer).__module__, type(layer).__qualname__
    if get_package_name(type(layer)) not in _LIBRARIES or _is_patched(layer):
        return None
    if module.startswith("gymnasium.wrappers.") and name in _GYMNASIUM_WRAPPERS:
        return _GYMNASIUM_WRAPPERS[name]
    if name == "PackageGame":  # A sticky action outlives its episode.
        return Adapter(("game.last_action",))
    return Adapter() if _STATELESS_CLASSES.fullmatch(f"{module}.{name}") else None


def implements_protocol(layer: Any) -> bool:
    """Return True if the exact class of `layer` defines `state_dict`, and it has `load_state_dict`.

    An inherited `state_dict`, such as that of `torch.nn.Module`, cannot know what a subclass adds.
    """
    return "state_dict" in vars(type(layer)) and hasattr(layer, "load_state_dict")


def list_unknown_layers(env: gymnasium.Env) -> list[Any]:
    """Return the layers that have neither an adapter nor the `state_dict` protocol."""
    return [
        layer for layer in list_layers(env) if get_adapter(layer) is None and not implements_protocol(layer)
    ]


def get_state_mode(env: gymnasium.Env) -> StateMode:
    """Return how the state of `env` is saved."""
    if list_unknown_layers(env):
        return StateMode.REPLAY
    if implements_protocol(env.unwrapped):
        return StateMode.ENV_PROTOCOL
    return StateMode.WRAPPER_PROTOCOL if any(map(implements_protocol, list_layers(env))) else StateMode.KNOWN


def _is_patched(layer: Any) -> bool:
    classes = [cls for cls in type(layer).__mro__ if get_package_name(cls) in _LIBRARIES]
    functions = filter(isfunction, (value for cls in classes for value in vars(cls).values()))
    if any(get_package_name(function) not in _LIBRARIES for function in functions):
        return True
    return any(isfunction(getattr(type(layer), name, None)) for name in vars(layer))
