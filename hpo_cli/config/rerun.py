"""What `hpo rerun` inherits from a saved run: every value that the user's changes leave meaningful."""

from collections.abc import Container

from hpo_cli.config.compose import UserConfig
from hpo_cli.config.interpolation import escape_interpolations
from hpo_cli.config.schema import (
    BUDGET_KEYS,
    NULL_WHEN_IGNORED,
    FlatConfig,
    flatten_config,
    get_group,
    omit_keys,
)
from hpo_cli.errors import UsageError
from hpo_cli.runs.inputs import ENV_SET, compute_variable_digest, get_env_set_names, track_variables
from hpo_cli.runs.provenance import read_provenance
from hpo_cli.settings.envs import GAMES
from hpo_cli.settings.run import OBJECTIVE_PARTS

# When one of these keys changes, its group keeps the saved option but reverts to that option's defaults.
_GROUP_RESET_BY_KEY = {"preset": "agent", "env.id": "env"}
_PRESET_MARGINS = ("adaptive", "constant")


def select_saved_values(config: UserConfig, user_values: FlatConfig) -> FlatConfig:
    """Return the saved run's values that still apply, with `${...}` escaped. Empty for `hpo train`."""
    if config.saved_run is None:
        return {}
    saved = flatten_config(config.saved_run.settings.model_dump())
    changed_keys = {key for key, value in user_values.items() if value != saved.get(key)}
    dropped_keys = {"variant", *(key for key in NULL_WHEN_IGNORED if saved.get(key) is None)}
    for key, group in _GROUP_RESET_BY_KEY.items():
        if key in changed_keys:
            dropped_keys |= _list_group_keys(saved, group) - {f"{group}.name"}
    if (
        "preset" in changed_keys
        and saved.get("margin.name") in _PRESET_MARGINS
        and not saved.get("objective")
    ):
        dropped_keys |= _list_group_keys(saved, "margin")
    if "objective" in changed_keys:
        dropped_keys |= _list_group_keys(saved, *OBJECTIVE_PARTS)
    # A null default for batch_size means the rollout's size, which the user may be changing.
    if (
        saved.get("agent.batch_size") == saved["agent.n_envs"] * saved.get("agent.n_steps", 0)
        and config.defaults.compose({"agent": saved["agent.name"]}).get("agent.batch_size") is None
    ):
        dropped_keys.add("agent.batch_size")
    if saved["env.name"] in GAMES and user_values.get("env.name") in GAMES:
        saved["env.name"] = user_values["env.name"]  # MinAtar's rules apply to every game.
    return escape_interpolations(omit_keys(saved, dropped_keys))


def drop_stale_step_counts(config: UserConfig, saved_values: FlatConfig, step_unit: str) -> FlatConfig:
    """Remove the budget and intervals from `saved_values` if the saved run had another `step_unit`."""
    if config.saved_run is None or config.saved_run.settings.agent.step_unit == step_unit:
        return saved_values
    return omit_keys(saved_values, (*BUDGET_KEYS, "eval.every", "log.every"))


def drop_ignored_keys(saved_values: FlatConfig, keys: Container[str], user_values: FlatConfig) -> FlatConfig:
    """Remove `keys` from `saved_values` if `user_values` sets any key of the environment."""
    has_env_change = any(key.startswith("env.") for key in user_values)
    return omit_keys(saved_values, keys) if has_env_change else saved_values


def get_saved_objective(config: UserConfig) -> FlatConfig:
    """Return the values that the saved run's `objective` had, even if its file has changed since."""
    if config.saved_run is None:
        return {}
    return flatten_config(config.saved_run.settings.model_dump(include=set(OBJECTIVE_PARTS)))


def inherit_env_set(config: UserConfig) -> None:
    """Track the saved run's `hydra.job.env_set` variables. Each must be set again or be unchanged."""
    provenance = read_provenance(config.saved_run.directory) if config.saved_run else None
    digests = (provenance and provenance.latest_code and provenance.latest_code.inputs) or {}
    for key, digest in digests.items():
        name = key.removeprefix(ENV_SET)
        if key.startswith(ENV_SET) and name not in get_env_set_names():
            if compute_variable_digest(name) != digest:
                raise UsageError(
                    f"The saved run set {key}, whose value is not a setting. Add +{key}=VALUE; "
                    "`command` in its summary.json shows the value that it had."
                )
            track_variables([*get_env_set_names(), name])


def _list_group_keys(values: FlatConfig, *groups: str) -> set[str]:
    return {key for key in values if get_group(key) in groups}
