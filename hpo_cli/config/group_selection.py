"""Selecting the files of conf/ that give a job its defaults. Shorthands become Hydra's `group=option`."""

from collections.abc import Container, Sequence
from typing import Any, get_args

from hpo_cli.config.error_messages import create_unknown_value_error
from hpo_cli.config.schema import (
    GROUPS,
    IF_PRESET,
    OPTIONS,
    FlatConfig,
    flatten_config,
    get_group,
    list_options_with_key,
)
from hpo_cli.errors import UsageError
from hpo_cli.settings.objective import VARIANTS
from hpo_cli.settings.run import Preset


def select_options(user_values: FlatConfig, inherited_values: FlatConfig) -> dict[str, str]:
    """Return the built-in option of each group that the values select. Other groups are omitted.

    In order of increasing precedence, an option is implied by a user key, named in `inherited_values` (a
    saved run or an objective), implied by `variant`, or named by the user.
    """
    options = (
        _infer_options(user_values)
        | _get_named_options(inherited_values)
        | _expand_variant(user_values.get("variant"))
        | _get_named_options(user_values)
    )
    for group, name in options.items():
        if name not in tuple(OPTIONS[group]):
            choices = ", ".join(OPTIONS[group])
            raise UsageError(f"{group}={name} must build on one of {choices}. Set `name:` in the file.")
    return options


def _infer_options(user_values: FlatConfig) -> dict[str, str]:
    """A key that only one option has selects that option: `margin.alpha` implies `margin=adaptive`."""
    options: dict[str, str] = {}
    for key, value in user_values.items():
        group, candidates = get_group(key), list_options_with_key(key)
        # `env.frame_stack=4` must not turn Breakout into CartPole, nor `agent.clip_range=0.2` HPO into PPO.
        can_select = group not in ("env", "agent") or key in ("env.id", "env.path")
        if can_select and value is not None and len(candidates) == 1:
            options.setdefault(group, candidates[0])
    return options


def _get_named_options(values: FlatConfig) -> dict[str, str]:
    return {group: name for group in GROUPS if (name := values.get(f"{group}.name")) is not None}


def _expand_variant(variant: Any) -> dict[str, str]:
    if variant is None:
        return {}
    if variant not in tuple(VARIANTS):
        raise create_unknown_value_error("variant", variant, VARIANTS)
    return dict(zip(("margin", "weight"), VARIANTS[variant], strict=True))


def affects_overlays(key: str, defaults: FlatConfig) -> bool:
    """Return True for `env.*`, `preset`, and the agent's string keys, which may change the step unit."""
    is_agent_mode = key.startswith("agent.") and isinstance(defaults.get(key), str)
    return key.startswith("env.") or key == "preset" or is_agent_mode


def select_overlays(
    draft: FlatConfig, kinds: Sequence[str], step_unit: str, lineage: Sequence[str], available: Container[str]
) -> tuple[str, ...]:
    """Return the overlays that apply to a job, in order of increasing precedence.

    Args:
        draft: The job's values without overlays.
        kinds: The environment's kinds, from general to specific.
        step_unit: What the agent's `steps` counts.
        lineage: The job's agent after the agents that it derives from, whose overlays it inherits.
        available: The names of the files in conf/overlay/.
    """
    env, agent, preset = draft["env.name"], draft["agent.name"], draft["preset"]
    _check_preset(preset)
    presets = [f"{preset}_{name}" for name in lineage]
    if preset != "paper" and not ("minatar" in kinds and any(name in available for name in presets)):
        raise UsageError(f"There is no preset={preset} for agent={agent} on env={env}. Use preset=paper.")
    names = [kind + suffix for kind in kinds for suffix in ("", *(f"_{name}" for name in lineage))]
    names += [f"{name}_{step_unit.replace(' ', '_')}" for name in lineage]
    return tuple(name for name in (*names, *presets) if name in available)


def apply_preset_conditions(user_values: FlatConfig, preset: str) -> FlatConfig:
    """Replace each key `if_preset.NAME.KEY` with `KEY` if `NAME` is `preset`, and drop it otherwise.

    An unconditional value for `KEY` takes precedence.
    """
    conditional, unconditional = {}, {}
    for key, value in user_values.items():
        if not key.startswith(IF_PRESET):
            unconditional[key] = value
            continue
        name, _, inner_key = key.removeprefix(IF_PRESET).partition(".")
        _check_preset(name)
        if inner_key in ("", "preset"):
            raise UsageError(f"{IF_PRESET}{name} must be a mapping of settings other than preset.")
        if name == preset:
            conditional[inner_key] = value
    return flatten_config(conditional) | unconditional


def _check_preset(name: Any) -> None:
    if name not in get_args(Preset):
        raise create_unknown_value_error("preset", name, get_args(Preset))
