"""Merging one job's settings from four layers: the defaults, a saved run, an objective and the user's."""

from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from hpo_cli.config import rerun
from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import explain_inapplicable_key, format_value
from hpo_cli.config.group_selection import (
    affects_overlays,
    apply_preset_conditions,
    select_options,
    select_overlays,
)
from hpo_cli.config.interpolation import has_job_interpolations, resolve_interpolations
from hpo_cli.config.overrides import SweepAssignment
from hpo_cli.config.schema import (
    BUDGET_KEYS,
    ENV_KWARGS,
    FIELDS,
    GROUPS,
    IF_PRESET,
    NULL_WHEN_IGNORED,
    OPTIONS,
    FlatConfig,
    flatten_config,
    get_group,
    is_applicable,
    omit_keys,
)
from hpo_cli.envs.tasks import Task, load_task
from hpo_cli.errors import UsageError
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.settings.agents import AGENTS
from hpo_cli.settings.base import Scope, Settings
from hpo_cli.settings.envs import EnvSettings
from hpo_cli.settings.identity import compute_config_hash
from hpo_cli.settings.objective import VARIANTS
from hpo_cli.settings.run import OBJECTIVE_PARTS, RunSettings
from hpo_cli.utils.dicts import unflatten_dict

_VARIANT_BY_OPTIONS = {options: name for name, options in VARIANTS.items()}


class PlannedJob(NamedTuple):
    """One run's validated settings, and how the user's values produced them."""

    settings: RunSettings
    task: Task
    assignment: SweepAssignment
    config_hash: str  # equal for jobs that differ only in their seed
    has_interpolations: bool  # True if a `${...}` may differ between jobs
    applied_overrides: FlatConfig  # the user's keys that the job reads
    unused_keys: dict[str, str]  # the user's other keys, each with the reason
    name: str = ""  # of its directory in a sweep


class _EnvSection(Settings):
    env: Annotated[EnvSettings, Field(discriminator="name")]


def resolve_job(
    config: UserConfig, user_values: FlatConfig, assignment: SweepAssignment, job_index: int
) -> PlannedJob:
    """Merge `user_values` over the other layers, and validate the result against the schema."""
    interpolate = partial(resolve_interpolations, config, assignment, job_index)
    saved_values = rerun.select_saved_values(config, user_values)
    objective_name = user_values.get("objective")
    objective = {} if objective_name is None else config.load_option("objective", objective_name)
    options = select_options(user_values, saved_values | objective)

    # 1. Merge a draft without overlays, since they depend on the environment, the agent and the preset.
    defaults = config.defaults.compose({key: options[key] for key in ("env", "agent") if key in options})
    draft = _merge_layers(defaults, saved_values, user_values)
    draft = interpolate(draft, [key for key in draft if affects_overlays(key, defaults)])
    if any(key.startswith(IF_PRESET) for key in user_values):
        user_values = apply_preset_conditions(user_values, draft["preset"])
        return resolve_job(config, user_values, assignment, job_index)
    inherits_mdp = "env.path" in saved_values and "env.path" not in user_values
    mdp_directory = config.saved_run.directory if config.saved_run and inherits_mdp else None
    sections = unflatten_dict(draft)
    task = load_task(_EnvSection.model_validate({"env": sections["env"]}).env, mdp_directory)
    step_unit = AGENTS[draft["agent.name"]].model_construct(**sections["agent"]).step_unit
    lineage = config.defaults.get_agent_lineage(draft["agent.name"])
    overlays = select_overlays(draft, task.kinds, step_unit, lineage, config.defaults.overlays)

    # 2. Merge all layers.
    defaults = config.defaults.compose(options, overlays)
    saved_values = rerun.drop_stale_step_counts(config, saved_values, step_unit)
    sweep_values = {"cores": 1} if config.is_sweep else {}  # The other cores run other jobs.
    if config.is_sweep and user_values.get("cores") is None:
        user_values = omit_keys(user_values, sweep_values)
    values = _merge_layers(defaults, saved_values, objective, sweep_values, user_values)
    options = _get_options(values)
    inapplicable = _list_inapplicable_keys(user_values, options)
    objective_values = objective or rerun.get_saved_objective(config)
    settings = _validate_settings(interpolate(values), objective_values)
    task = load_task(settings.env, mdp_directory)  # An overlay may have set keys of the environment.

    # 3. Reset the keys that the run has but ignores, so that equivalent jobs have equal settings.
    ignored = _list_ignored_keys(settings, task)
    nulls = {key: None for key in NULL_WHEN_IGNORED if key in ignored and is_applicable(key, options)}
    reset_values = values | nulls
    if any(key in user_values or key in saved_values for key in ignored):
        saved_values = rerun.drop_ignored_keys(saved_values, ignored, user_values)
        read_values = omit_keys(user_values, ignored)
        reset_values = _merge_layers(defaults, saved_values, objective, sweep_values, read_values, nulls)
    if reset_values != values:
        settings = _validate_settings(interpolate(reset_values), objective_values)
    discarded = {
        key: ignored[key]
        for key, value in user_values.items()
        if key in ignored and value != reset_values.get(key, FIELDS[key].default)
    }

    # An option keeps the name that the user selected: `name` is equal for all files that extend one option.
    validated = flatten_config(settings.model_dump()) | {"objective": objective_name}
    applied = {key: validated.get(key) for key in user_values} | config.get_choices(assignment)
    return PlannedJob(
        settings,
        task,
        assignment,
        config_hash=compute_config_hash(settings, Scope.ALL & ~Scope.SEED),
        has_interpolations=has_job_interpolations(values),
        applied_overrides=omit_keys(applied, inapplicable | discarded),
        # A null for an inapplicable key, as in the output of `--cfg job`, is not an error.
        unused_keys={key: inapplicable[key] for key in inapplicable if user_values[key] is not None}
        | discarded,
    )


def _merge_layers(defaults: FlatConfig, *layers: FlatConfig) -> FlatConfig:
    """Merge `layers` over `defaults` in order, keeping the keys that the options of `defaults` have."""
    options = _get_options(defaults)
    values: FlatConfig = {ENV_KWARGS: {}} if options["env"] == "gym" else {}
    for layer in (defaults, *layers):
        if any(layer.get(key) is not None for key in BUDGET_KEYS):
            values |= dict.fromkeys(
                BUDGET_KEYS
            )  # `episodes` replaces a lower layer's `steps`, and vice versa.
        # Skip a group for which the layer has another option, such as the agent of a saved run.
        skipped = [group for group, name in options.items() if layer.get(f"{group}.name") not in (name, None)]
        values |= {
            key: value
            for key, value in layer.items()
            if is_applicable(key, options) and get_group(key) not in skipped
        }
    implied_variant = _VARIANT_BY_OPTIONS.get((options.get("margin", ""), options.get("weight", "")))
    names = {f"{group}.name": name for group, name in options.items()}
    return values | names | {"variant": values.get("variant") or implied_variant}


def _get_options(values: FlatConfig) -> dict[str, str]:
    """Return the option of each group that the agent uses."""
    agent = AGENTS[values["agent.name"]]
    groups = ["env", "agent"]
    groups += ["network"] if agent.has_network else []
    groups += OBJECTIVE_PARTS if agent.has_objective else []
    return {group: values[f"{group}.name"] for group in groups}


def _validate_settings(values: FlatConfig, objective_values: FlatConfig) -> RunSettings:
    """Validate `values`. `objective` becomes null unless they include all of `objective_values`."""
    if any(values.get(key) != value for key, value in objective_values.items() if key != "objective"):
        values = values | {"objective": None}
    settings = RunSettings.model_validate(dict.fromkeys(GROUPS) | unflatten_dict(values))
    # pydantic would silently convert `true` to 1.
    validated = flatten_config(settings.model_dump())
    for key, value in values.items():
        has_boolean = any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value]))
        if has_boolean and not isinstance(validated.get(key), bool) and not key.startswith(ENV_KWARGS):
            raise UsageError(f"{key} must be a number; got {format_value(value)}.")
    return settings


def _list_inapplicable_keys(user_values: FlatConfig, options: dict[str, str]) -> dict[str, str]:
    """Return the user's keys that a run with `options` lacks, each with the reason."""
    for group in options:
        if user_values.get(f"{group}.name", "") is None:
            raise UsageError(f"{group} cannot be unset. The choices are {', '.join(OPTIONS[group])}.")
    return {
        key: explain_inapplicable_key(key, value, options)
        for key, value in user_values.items()
        if not is_applicable(key, options)
    }


def _list_ignored_keys(settings: RunSettings, task: Task) -> dict[str, str]:
    """Return the keys that the run has but would not read, each with the reason."""
    reasons = dict(create_agent_factory(settings, task).list_ignored_keys())
    if settings.eval.episodes == 0:
        reasons |= dict.fromkeys(("eval.every", "eval.greedy"), "eval.episodes=0 turns evaluation off")
    return reasons
