"""The tables that state what ran, as overrides for `hpo train`."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from hpo_cli.reports.groups import SeedGroup, group_by_task
from hpo_cli.reports.keys import CODE_KEYS, FlatSettings, get_section, group_by, to_cli_key
from hpo_cli.reports.tables import Table
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import OBJECTIVE_PARTS, RunSettings
from hpo_cli.utils.formatting import format_override_value

# Text that Hydra's override grammar reads as the same string without quotes.
_UNQUOTED_TEXT = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_][\w./:-]*", re.IGNORECASE | re.ASCII)
_DERIVED_KEYS = (*CODE_KEYS, "env.digest")
_SECTION_TITLES = {
    "env": "environment",
    **dict.fromkeys(("agent", "network"), "agent"),
    **dict.fromkeys((*OBJECTIVE_PARTS, "variant", "objective"), "objective"),
}
_TITLE_ORDER = ("run", "environment", "agent", "objective")


def build_settings_tables(groups: Sequence[SeedGroup], ranked_labels: Sequence[str]) -> list[Table]:
    """Return the tables of the shared settings, each method's and each task's.

    Methods in `ranked_labels` come first. A row lists default values too, since defaults depend on the
    preset, the environment and the release.
    """
    if not groups:
        return []
    shared = _select_overrides(_intersect_settings(groups))
    shared_rows = [
        [title, format_overrides(values)]
        for title in _TITLE_ORDER
        if (
            values := {
                key: shared[key] for key in shared if _SECTION_TITLES.get(get_section(key), "run") == title
            }
        )
    ]
    by_label = {same[0].method.label: same for same in group_by(groups, lambda group: group.method.label)}
    method_rows = [
        [label, format_overrides(_select_overrides(_intersect_settings(by_label[label])))]
        for label in dict.fromkeys([*ranked_labels, *by_label])
    ]
    task_rows = [
        [task[0].task.label, format_overrides(_select_overrides(task[0].task.settings))]
        for task in group_by_task(groups)
    ]
    caption = "To repeat a run, pass its method's row, its task's row and seed=N to hpo train."
    if any("(hidden" in row[1] or "init_from=" in row[1] for row in (*method_rows, *task_rows)):
        caption += " Replace each hidden value, and init_from, with the original."
    if any("extended_from" in group.method.settings for group in groups):
        caption += " For extended_from, train with the first budget and resume with each later one."
    shared_caption = "The settings that are the same in every run here."
    return [
        Table("shared_settings", "Shared settings", shared_caption, ["section", "settings"], shared_rows),
        Table(
            "settings",
            "Settings of each method",
            caption,
            ["method", "settings"],
            method_rows,
            is_collapsed=True,
        ),
        Table("tasks", "Settings of each task", caption, ["task", "settings"], task_rows, is_collapsed=True),
    ]


def format_overrides(settings: FlatSettings) -> str:
    """Format flat `settings` as the arguments of a shell command."""
    return shlex.join(f"{to_cli_key(key)}={_format_value(value)}" for key, value in settings.items())


def _format_value(value: Any) -> str:
    """Format a JSON value in Hydra's override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str) and not _UNQUOTED_TEXT.fullmatch(value):
        return QuotedString(value, Quote.double).with_quotes()
    return format_override_value(value)


def _intersect_settings(groups: Sequence[SeedGroup]) -> FlatSettings:
    """Return the method and task settings that all `groups` have with one value."""
    first, *others = ({**group.task.settings, **group.method.settings} for group in groups)
    return {
        key: value
        for key, value in first.items()
        if all(key in other and to_canonical_json(other[key]) == to_canonical_json(value) for other in others)
    }


def _select_overrides(settings: FlatSettings) -> FlatSettings:
    """Drop the keys that a report derives, and the empty values that stand for an absent option."""
    return {
        key: value
        for key, value in settings.items()
        if get_section(key) in RunSettings.model_fields
        and key not in _DERIVED_KEYS
        and not (value is None and "." not in key)
        and (key, value) != ("env.kwargs", {})
    }
