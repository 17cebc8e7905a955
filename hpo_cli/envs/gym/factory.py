"""Creating an environment from `env.id`, its arguments and its wrappers."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from hpo_cli.envs.gym.adapters import StateMode, get_state_mode
from hpo_cli.envs.gym.factory_registry import get_factory
from hpo_cli.envs.gym.minigrid_codes import has_text_mission
from hpo_cli.envs.gym.seeding import seed_constructor
from hpo_cli.envs.gym.size_limits import check_space_sizes
from hpo_cli.envs.gym.wrappers import CopiedObservations, apply_wrapper
from hpo_cli.envs.minatar.wrapper import PackageGame
from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import PYTHON_ENV_PREFIX
from hpo_cli.utils.user_modules import import_user_module

MINATAR = "MinAtar/"
ATARI_FRAMES = 4
# Ids that a package registers when it is imported: a pattern, the package, and our extra that installs it.
_PACKAGES = (
    (r"ALE/|\w+(NoFrameskip|Deterministic)-v", "ale_py", "atari"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
)
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def make_env(
    id: str,
    kwargs: Mapping[str, Any],
    max_episode_steps: int | None,
    render: bool = False,
    *,
    wrappers: Sequence[tuple[str, Mapping[str, Any]]] = (),
    frame_stack: int | None = None,
    seed: int = 0,
    env_index: int = 0,
) -> gymnasium.Env:
    """Create the environment `id`: `Name-v0`, or `module:Name-v0` if importing that module registers it.

    `seed` and `env_index` determine what the constructor samples: see `seed_constructor`.
    """
    if "max_episode_steps" in kwargs:
        raise UsageError("Set env.max_episode_steps instead of env.kwargs.max_episode_steps.")
    spec = find_spec(id)
    # With the module named, as in `ale_py:ALE/Pong-v5`, the game is left bare for the user's own wrappers.
    uses_atari_preprocessing = (
        ":" not in id
        and str(spec.entry_point).startswith("ale_py.")
        and {**spec.kwargs, **kwargs}.get("obs_type") != "ram"
        and all(name != "AtariPreprocessing" for name, _ in wrappers)
    )
    limit = None if uses_atari_preprocessing else max_episode_steps or spec.max_episode_steps
    spec = replace(spec, max_episode_steps=limit, order_enforce=False, disable_env_checker=True)
    with seed_constructor(seed, env_index), ExitStack() as on_failure:
        if uses_atari_preprocessing:
            from hpo_cli.envs.gym.atari import create_preprocessed_atari

            env = create_preprocessed_atari(
                lambda options: _create_from_spec(spec, options, render), spec, kwargs
            )
            env = TimeLimit(env, max_episode_steps) if max_episode_steps else env
        elif spec.id.startswith(MINATAR):
            env = PackageGame(_create_from_spec(spec, kwargs, False))
        else:
            env = _create_from_spec(spec, kwargs, render)
        on_failure.callback(env.close)
        for name, arguments in wrappers:
            env = apply_wrapper(env, name, arguments)
        env = _stack_frames(env, frame_stack or (ATARI_FRAMES if uses_atari_preprocessing else 1))
        on_failure.pop_all()
    return env


def find_spec(id: str) -> EnvSpec:
    """Return the spec of `id`, importing whatever registers it, or raise `UsageError`."""
    module, _, name = id.rpartition(":")
    if name.startswith(PYTHON_ENV_PREFIX):
        if not (factory := get_factory(name)):
            raise UsageError(
                f"This run's environment, {name}, came from a function given to `train(env=...)`, so only"
                " Python can create it: pass that function as env=. For the command line, register it in a"
                " module and train with env.id=MODULE:Name-v0."
            )
        return EnvSpec(name, entry_point=lambda **kwargs: factory(**kwargs))
    if module:
        with seed_constructor(0):  # a module is imported once, so what it samples cannot follow a run's seed
            import_user_module(module, "env.id")
    if name not in gymnasium.registry:
        _register_packages(name)
    if ale := sys.modules.get("ale_py"):
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each process prints a banner
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    known = {known.lower(): known for known in gymnasium.registry}
    nearest = get_close_matches(name.lower(), known, n=1)
    suggestion = f" Did you mean {known[nearest[0]]}?" if nearest else ""
    hint = (
        f"Importing '{module}' must call gymnasium.register with that id."
        if module
        else f"If a module registers it, write env.id=MODULE:{name}."
    )
    raise UsageError(f"No Gymnasium environment is called '{name}'.{suggestion} {hint}")


def _register_packages(name: str) -> None:
    """Import only the package that can register `name`, since each takes up to a second."""
    for pattern, package, extra in _PACKAGES:
        if re.match(pattern, name, re.IGNORECASE):
            try:
                import_module(package)
            except ImportError as error:
                raise _create_dependency_error(name, error, extra) from error
            return
    if not any(known.startswith(MINATAR) for known in gymnasium.registry):
        import_module("minatar.gym").register_envs()
    if name not in gymnasium.registry:
        with suppress(ImportError):
            import_module("ale_py")  # Pong-v4 and its like have no pattern


def _create_from_spec(spec: EnvSpec, kwargs: Mapping[str, Any], render: bool) -> gymnasium.Env:
    if render:
        with _create_from_spec(spec, kwargs, False) as env:
            modes, renders_rgb = env.metadata.get("render_modes", ()), env.render_mode == "rgb_array"
        if "rgb_array" not in modes:
            raise UsageError(
                f"{spec.id} cannot be rendered: 'rgb_array' is not among its metadata['render_modes']."
                " `hpo eval` scores it without rendering."
            )
        kwargs = kwargs if renders_rgb else {**kwargs, "render_mode": "rgb_array"}
    try:
        # A copy of the arguments, since an environment may change a list or a dict that it is given.
        return gymnasium.make(replace(spec, kwargs={**spec.kwargs, **kwargs}))
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        extras = [extra for start, extra in _EXTRAS.items() if str(spec.entry_point).startswith(start)]
        raise _create_dependency_error(spec.id, error, *extras) from error
    except (Exception, SystemExit) as error:
        # Gymnasium raises a TypeError again with all the arguments appended.
        cause = error.__cause__ if isinstance(error, TypeError) and error.__cause__ else error
        kwargs_text = f"which has {', '.join(map(str, kwargs))}" if kwargs else "which is empty"
        raise UsageError(
            f"{spec.id} could not be created: {type(cause).__name__}: {cause}."
            f" Check env.kwargs, {kwargs_text}."
        ) from error


def _create_dependency_error(name: str, error: Exception, extra: str | None = None) -> UsageError:
    if extra:
        tools = ", which is built with swig and a C++ compiler" if extra == "box2d" else ""
        return UsageError(
            f'{name} needs the {extra} extra{tools}. In a clone of hpo, run: pip install ".[{extra}]"'
        )
    return UsageError(f"{name} needs something that is not installed: {error}")


def _stack_frames(env: gymnasium.Env, frames: int) -> gymnasium.Env:
    check_space_sizes(env, frames)
    if frames == 1:
        return env
    if has_text_mission(env.observation_space):
        kept = [key for key in env.observation_space.spaces if key != "mission"]  # type: ignore[attr-defined]
        env = gymnasium.wrappers.FilterObservation(env, kept)
    is_known = get_state_mode(env) is StateMode.KNOWN
    return FrameStackObservation(env if is_known else CopiedObservations(env), frames)
