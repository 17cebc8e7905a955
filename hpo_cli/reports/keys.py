"""Selection and comparison of flat settings, such as `{"agent.gamma": 0.99, ...}`."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hpo_cli.runs.identity import select_scope
from hpo_cli.settings.agents import AGENTS
from hpo_cli.settings.base import Scope
from hpo_cli.settings.identity import collect_scopes, to_canonical_json
from hpo_cli.settings.run import RunSettings

FlatSettings = Mapping[str, Any]

# The keys and sections that cannot change what a run learns, beyond rounding.
NON_LEARNING_KEYS = tuple(
    key for key, scope in collect_scopes(RunSettings).items() if scope in Scope.MONITORING | Scope.EXECUTION
)
# Pseudo-settings that separate runs with different code or data: see `code_versions.py`.
CODE_KEYS = ("env.code", "env.inputs", "code", "release")
ENV_CODE_KEY, ENV_INPUTS_KEY, USER_CODE_KEY, RELEASE_KEY = CODE_KEYS


def get_section(key: str) -> str:
    """Return the first component of a dotted `key`."""
    return key.partition(".")[0]


def to_cli_key(key: str) -> str:
    """Return `key` as it is written on the command line: `classifier` for `classifier.name`."""
    return get_section(key) if key == f"{get_section(key)}.name" else key


def select_task_settings(settings: FlatSettings) -> FlatSettings:
    """Return the environment and budget settings. Scores are comparable only within one task."""
    return select_scope(settings, Scope.TASK)


def select_method_settings(settings: FlatSettings) -> FlatSettings:
    """Return the settings that define and name the learning algorithm."""
    return select_scope(settings, Scope.METHOD | Scope.LABEL)


def select_keys(settings: FlatSettings, *keys: str) -> FlatSettings:
    """Return the settings whose key or section is in `keys`."""
    return {key: value for key, value in settings.items() if key in keys or get_section(key) in keys}


def drop_keys(settings: FlatSettings, *keys: str) -> FlatSettings:
    """Return the settings whose key and section are not in `keys`."""
    return {key: value for key, value in settings.items() if key not in keys and get_section(key) not in keys}


def compute_short_digest(text: str) -> str:
    """Return six hex digits for a label. Unlike a counter, they do not change when runs are added."""
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def group_by[T](items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """Partition `items` by a JSON-serializable `key`, such as a settings dict, preserving their order."""
    groups = defaultdict(list)
    for item in items:
        groups[to_canonical_json(key(item))].append(item)
    return list(groups.values())


def compute_job_key(settings: FlatSettings) -> str:
    """Return a key that is equal for runs with the same settings and seed, ignoring name and code."""
    return to_canonical_json(drop_keys(select_scope(settings, Scope.RESULT), *CODE_KEYS))


def get_budget_unit(settings: FlatSettings) -> str:
    """Return the unit of a run's budget, which labels the x axis."""
    if settings["steps"] is None:
        return "episodes"
    agent = {key.removeprefix("agent."): value for key, value in select_keys(settings, "agent").items()}
    if entry := AGENTS.get(agent["name"]):
        return entry.model_construct(**agent).step_unit
    return "steps"  # a user-defined agent that is not registered in this process
