"""The tables of the settings in which the compared methods differ."""

from collections.abc import Iterator, Sequence

from hpo_cli.reports.groups import SeedGroup, group_by_task
from hpo_cli.reports.keys import FlatSettings, drop_keys, get_section, group_by, select_keys, to_cli_key
from hpo_cli.reports.labels import TRUNCATION_MARKER, get_env_family
from hpo_cli.reports.settings_tables import format_overrides
from hpo_cli.reports.tables import Table
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import OBJECTIVE_PARTS
from hpo_cli.utils.formatting import format_override_value

MAX_LISTED_VALUES = 5
_NAMING_KEYS = ("name", "preset", "agent.name")
# What an agent does where it has no setting, in the keys of the agents that have one.
_GAE_WITH_V_HEAD = {
    "agent.labels": "gae",
    "agent.trace": "v",
    "agent.critic": "v",
    "agent.scale_advantages": False,
}
_IMPLIED_SETTINGS: dict[str, FlatSettings] = {
    "hpo": {"agent.normalize_advantage": False},
    "ppo": {
        **_GAE_WITH_V_HEAD,
        "classifier.name": "ratio",
        "margin.name": "constant",
        "margin.epsilon_positive": None,
        "weight.name": "advantage",
        "loss.name": "hinge",
    },
    "a2c": {
        **_GAE_WITH_V_HEAD,
        "agent.n_epochs": 1,
        "agent.normalize_advantage": False,
        "agent.max_kl": None,
    },
}
_PPO_MARGIN_KEYS = {"agent.clip_range": "margin.epsilon", "agent.clip_schedule": "margin.schedule"}


def build_difference_tables(groups: Sequence[SeedGroup]) -> Iterator[Table]:
    """Yield tables with a column per agent, preset and name, whose labels omit most of their settings."""
    kinds = group_by(groups, lambda group: get_env_family(group.task.settings))
    table_count = 0
    for same_methods in group_by(
        kinds, lambda kind: list(dict.fromkeys(group.method.label for group in kind))
    ):
        methods = {group.method.label: group.method.settings for group in same_methods[0]}
        effective = [_get_effective_settings(settings) for settings in methods.values()]
        families = group_by(effective, lambda settings: select_keys(settings, *_NAMING_KEYS))
        if len(families) < 2:
            continue
        keys = _list_differing_keys(effective)
        naming_keys = [key for key in _NAMING_KEYS if key in keys or key == "agent.name"]
        headings = [
            " ".join(str(family[0][key]) for key in naming_keys if family[0].get(key)) for family in families
        ]
        rows = [
            [to_cli_key(key), *(_format_values(family, key) for family in families)]
            for key in keys
            if key not in _NAMING_KEYS and _is_comparable(key, effective)
        ]
        caption = "A difference in score may come from any of these settings."
        if {"hpo", "ppo"} <= {settings["agent.name"] for settings in effective}:
            caption += (
                " PPO is written in HPO's keys: its clipped loss is a hinge whose margin is the clip range."
            )
        if any(not _is_comparable(key, effective) for key in keys):
            caption += (
                ' It may also come from what only one agent has, which is in "Settings of each method".'
            )
        if len(methods) > len(families):
            caption += " A column can stand for several methods."
        table_count += 1
        scope = ", ".join(get_env_family(kind[0].task.settings) for kind in same_methods)
        yield Table(
            f"differences-{table_count}" if table_count > 1 else "differences",
            "How the methods differ" + (f" on {scope}" if len(same_methods) < len(kinds) else ""),
            caption,
            ["setting", *headings],
            rows,
        )


def build_label_table(groups: Sequence[SeedGroup], ranked_labels: Sequence[str]) -> Table:
    """Return, for each truncated method label, the settings that distinguish it on its tasks."""
    methods = {group.method.label: group.method.settings for group in groups}
    keys: dict[str, list[str]] = {label: [] for label in methods}
    for task in group_by_task(groups):
        differing_keys = _list_differing_keys([group.method.settings for group in task])
        for group in task:
            keys[group.method.label] += differing_keys
    rows = [
        [label, format_overrides({key: value for key, value in methods[label].items() if key in keys[label]})]
        for label in dict.fromkeys([*ranked_labels, *methods])
        if TRUNCATION_MARKER in label and keys[label]
    ]
    caption = "The settings in which the methods on a task differ."
    return Table("labels", "Truncated labels", caption, ["method", "settings"], rows)


def _get_effective_settings(settings: FlatSettings) -> FlatSettings:
    """Return a method's settings in a form that is equal for methods that compute the same update."""
    agent = settings["agent.name"]
    renamed_keys = _PPO_MARGIN_KEYS if agent == "ppo" else {}
    effective = {
        renamed_keys.get(key, key): value
        for key, value in drop_keys(settings, "variant", "objective").items()  # shorthands for other keys
        if value is not None or key not in (*OBJECTIVE_PARTS, "network")
    } | dict(_IMPLIED_SETTINGS.get(agent, {}))
    if agent == "hpo" and effective.get("agent.dueling"):
        effective["agent.critic"] = "dueling"
    elif effective.get("agent.critic") == "auto":
        needs_q = "q" in (effective["agent.labels"], effective["agent.trace"])
        effective["agent.critic"] = "q" if needs_q or effective["margin.name"] == "adaptive" else "v"
    return drop_keys(effective, "agent.dueling") if agent == "hpo" else effective


def _list_differing_keys(methods: Sequence[FlatSettings]) -> list[str]:
    """Return the keys that lack one value for all `methods`, grouped by section."""
    keys = dict.fromkeys(key for settings in methods for key in settings)
    differing_keys = [
        key for key in keys if len({to_canonical_json(settings.get(key)) for settings in methods}) > 1
    ]
    sections = [get_section(key) for key in keys]
    return sorted(
        differing_keys, key=lambda key: (sections.index(get_section(key)), not key.endswith(".name"))
    )


def _is_comparable(key: str, methods: Sequence[FlatSettings]) -> bool:
    """Return True if `key` has several values, or is an option of a part that has several choices."""
    if "." not in key:
        return True
    compared_keys = [key] if get_section(key) == "agent" else [key, f"{get_section(key)}.name"]
    return any(
        len({to_canonical_json(settings[compared]) for settings in methods if compared in settings}) > 1
        for compared in compared_keys
    )


def _format_values(family: Sequence[FlatSettings], key: str) -> str:
    values = list(
        dict.fromkeys(format_override_value(settings[key]) for settings in family if key in settings)
    )
    return ", ".join(values) if len(values) <= MAX_LISTED_VALUES else f"{len(values)} values"
