"""What a run needs to know about a Gymnasium environment: its spaces, its classes and its limits."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium
from gymnasium.wrappers import ClipReward, NormalizeObservation, TimeLimit

from hpo_cli.envs.finite.gym_model import extract_mdp, has_transition_table
from hpo_cli.envs.finite.mdp import Mdp
from hpo_cli.envs.gym.adapters import StateMode, get_adapter, list_unknown_layers
from hpo_cli.envs.gym.factory import find_spec
from hpo_cli.envs.gym.factory_registry import get_factory
from hpo_cli.envs.gym.fork_guard import list_unforkable_resources
from hpo_cli.envs.gym.images import LARGE_SIDE
from hpo_cli.envs.gym.layers import is_from_package, list_layers
from hpo_cli.envs.gym.seeding import preserve_global_generators, seed_constructor
from hpo_cli.envs.gym.spaces import Layout, build_layout, check_layout_fits, describe_layout
from hpo_cli.envs.gym.sub_env import SubEnv
from hpo_cli.envs.gym.validation import check_first_reset, check_first_steps, compare_instances
from hpo_cli.envs.gym.variables import make_env_from_settings
from hpo_cli.envs.gym.wrappers import RewardMeter
from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import GymSettings
from hpo_cli.utils.input_recorder import RecordedInputs, record_inputs
from hpo_cli.utils.user_modules import import_user_module

# A run's stored layout, or a function of the environment, a reset's info and the settings that gives it.
StoredLayout = Layout | Callable[[gymnasium.Env, Any, GymSettings], Layout] | None

_MASK_SOURCES = {
    "observation": "observation['action_mask']",
    "info": "info['action_mask']",
    "method": "action_masks()",
}
_MAX_CACHED = 32
_LIBRARY_PREFIXES = ("gymnasium.", "ale_py.", "minatar.", "minigrid.")


@dataclass(frozen=True)
class EnvProperties:
    layout: Layout
    kinds: tuple[str, ...]
    mode: StateMode
    unknown_classes: tuple[str, ...]  # the layers that put the stack in `REPLAY` mode
    time_limit: int | None
    normalizes_observations: bool  # a NormalizeObservation wrapper updates its moments
    notes: tuple[str, ...] = ()
    mdp: Mdp | None = None
    declares_table: bool = False  # `mdp` is the claim of a user's class, so scores do not come from it
    single_instance: bool = False  # only one instance can be open in a process
    forkable: bool = True  # it starts no thread and maps no shared memory
    was_imported: bool = False  # the program had imported its module, and may have changed its globals
    has_slow_steps: bool = False  # MuJoCo's or Atari's own code, which gains from several cores
    inputs: RecordedInputs = field(default_factory=RecordedInputs)  # read while it was imported and checked


# By the object that makes the environment, so that an entry does not outlive a function given to `train`.
_cache: WeakKeyDictionary[Any, dict[Any, EnvProperties]] = WeakKeyDictionary()
_import_inputs: WeakKeyDictionary[ModuleType, RecordedInputs] = WeakKeyDictionary()


def inspect_env(settings: GymSettings, seed: int = 0, stored_layout: StoredLayout = None) -> EnvProperties:
    """Create the environment, check it and return its properties.

    Results are cached, so an environment that keeps state in a global meets the same trial steps before
    training as before a replay. `seed` matters only to a table that the constructor samples.
    """
    was_imported = any(module in sys.modules for module in settings.list_user_modules())
    modules, import_inputs = _import_modules(settings)
    spec = find_spec(settings.id)
    is_custom = bool(modules) or not str(spec.entry_point).startswith(_LIBRARY_PREFIXES)
    owner = get_factory(settings.id) or (spec.entry_point if callable(spec.entry_point) else inspect_env)
    try:
        entries = _cache.setdefault(owner, {})
    except TypeError:  # The callable is unhashable or has no weak references.
        entries = {}
    variables = [os.environ.get(name) for name in settings.list_variables()]
    key = repr((settings, replace(spec, entry_point=None), variables)), modules

    def get_properties(seed: int) -> EnvProperties:
        cached = entries.get((key, seed, None))
        if cached and stored_layout in (None, cached.layout):
            return cached
        if (key, seed, stored_layout) not in entries:
            if len(entries) >= _MAX_CACHED:
                del entries[next(iter(entries))]
            inputs, start_time = deepcopy(import_inputs), time.time()
            with preserve_global_generators(), record_inputs(inputs) if is_custom else nullcontext():
                properties = _inspect_instances(settings, seed, stored_layout, inputs)
            inputs.exclude_modified_files(start_time)
            entries[key, seed, stored_layout] = replace(properties, was_imported=was_imported, inputs=inputs)
        return entries[key, seed, stored_layout]

    properties = get_properties(0)
    return get_properties(seed) if properties.mdp else properties


def _import_modules(settings: GymSettings) -> tuple[tuple[ModuleType, ...], RecordedInputs]:
    """Import the user's modules, and return them with all that their imports have read."""
    modules, combined = [], RecordedInputs()
    for name in settings.list_user_modules():
        key, inputs = "env.id" if settings.id.startswith(f"{name}:") else "env.wrappers", RecordedInputs()
        # A module is imported once, so what it samples cannot follow a run's seed.
        with seed_constructor(0), record_inputs(inputs):
            modules.append(import_user_module(name, key))
        for kind, items in vars(_import_inputs.setdefault(modules[-1], inputs)).items():
            getattr(combined, kind).update(items)
    return tuple(modules), combined


def _inspect_instances(
    settings: GymSettings, seed: int, stored_layout: StoredLayout, inputs: RecordedInputs
) -> EnvProperties:
    resources = list_unforkable_resources()
    with closing(make_env_from_settings(settings, seed)) as env:
        sub_env = SubEnv(env)
        episode_inputs = RecordedInputs()
        with nullcontext() if sub_env.mode is StateMode.KNOWN else record_inputs(episode_inputs):
            reset = observation, info = check_first_reset(sub_env)
        inputs.data_directories |= {str(Path(path).parent) for path in episode_inputs.read_paths} - {
            str(Path.cwd())
        }
        if stored_layout is None:
            layout = build_layout(env, info, settings.masks, settings.observation_type, observation)
        elif isinstance(stored_layout, Layout):
            check_layout_fits(layout := stored_layout, env, info, settings.masks)
        else:
            layout = stored_layout(env, info, settings)
        is_simulator = is_from_package(env, "ale_py") or type(env.unwrapped).__module__.startswith(
            "gymnasium.envs.mujoco"
        )
        properties = EnvProperties(
            layout,
            _list_kinds(env, layout),
            sub_env.mode,
            tuple(type(layer).__name__ for layer in reversed(list_unknown_layers(env))),
            _get_time_limit(env),
            any(
                isinstance(layer, NormalizeObservation) and layer.update_running_mean
                for layer in list_layers(env)
            ),
            has_slow_steps=is_simulator and sub_env.mode is StateMode.KNOWN,
        )
        if sub_env.mode is not StateMode.KNOWN:
            properties = _validate_user_stack(sub_env, reset, settings, seed, properties)
        properties = replace(properties, forkable=list_unforkable_resources() <= resources)
        if mdp := extract_mdp(env, layout.masks is not None):
            properties = replace(properties, mdp=mdp, declares_table=get_adapter(env.unwrapped) is None)
        return replace(properties, notes=(*_list_notes(env, settings, properties), *properties.notes))


def _validate_user_stack(
    sub_env: SubEnv, reset: Any, settings: GymSettings, seed: int, properties: EnvProperties
) -> EnvProperties:
    layout = properties.layout
    trace = check_first_steps(sub_env, reset, layout, settings.masks and layout.actions.kind != "continuous")
    sub_env.state.get_declared_states()  # Raises if a `state_dict` cannot be stored.
    with ExitStack() as stack:
        try:
            second_env = stack.enter_context(closing(make_env_from_settings(settings, seed)))
        except UsageError:
            note = "Only one instance of the environment can be open."
            return replace(properties, single_instance=True, notes=(note,))
        if compare_instances(sub_env, SubEnv(second_env), layout, trace):
            return properties
    note = (
        "Two instances of the environment gave different observations for the same seed and actions. Unless"
        " they share state, as through a global, this run will not repeat. Sample from self.np_random."
    )
    return replace(properties, notes=(note,))


def _list_kinds(env: gymnasium.Env, layout: Layout) -> tuple[str, ...]:
    has_pixels = any(min(part.image[:2]) >= LARGE_SIDE for part in layout.observations.parts)
    is_atari = has_pixels and is_from_package(env, "ale_py")
    applies = {
        "gym": True,
        "continuous": layout.actions.kind == "continuous",
        "pixels": has_pixels,
        "atari": is_atari,
        "clipped_rewards": is_atari and any(isinstance(layer, ClipReward) for layer in list_layers(env)),
    }
    return tuple(kind for kind, is_applicable in applies.items() if is_applicable)


def _get_time_limit(env: gymnasium.Env) -> int | None:
    limits = [layer._max_episode_steps for layer in list_layers(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)


def _list_notes(env: gymnasium.Env, settings: GymSettings, properties: EnvProperties) -> Iterator[str]:
    name, limit = type(env.unwrapped).__name__, properties.time_limit
    yield describe_layout(properties.layout)
    if properties.declares_table:
        yield f"Training and exact values use the table P, which {name} declares that it follows."
    elif properties.mdp:
        yield f"Episodes and exact values come from the table P of Gymnasium's {name}."
    elif has_transition_table(env):
        yield (
            f"The table P is not used, since a wrapper or {name}'s own code may depart from it, so there are"
            " no exact values. A class whose steps follow its table can set follows_table = True."
        )
    if mask_source := properties.layout.masks:
        yield f"Only the actions that {_MASK_SOURCES[mask_source]} allows are taken."
    is_preprocessed = any(
        type(layer).__name__ in ("AtariFrames", "AtariPreprocessing") for layer in list_layers(env)
    )
    if "atari" in properties.kinds and not is_preprocessed and ":" in settings.id:
        yield f"This is the bare game. For the usual preprocessing, use env.id={find_spec(settings.id).id}."
    wrappers = list_layers(env)[:-1]
    if meters := [index for index, layer in enumerate(wrappers) if isinstance(layer, RewardMeter)]:
        *outer_layers, scaler = wrappers[: meters[-1]]
        if names := [type(layer).__name__ for layer in outer_layers if get_adapter(layer) is None]:
            yield (
                f"Returns are counted inside {type(scaler).__name__}. A change of reward by"
                f" {' or '.join(names)}, outside it, affects only learning."
            )
    if limit and settings.max_episode_steps and limit < settings.max_episode_steps:
        yield f"A TimeLimit wrapper inside the environment still ends episodes at {limit} steps."
