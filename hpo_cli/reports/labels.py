"""Unique labels for tasks and methods, made of the settings that distinguish them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from hpo_cli.reports.keys import (
    FlatSettings,
    compute_short_digest,
    drop_keys,
    get_section,
    group_by,
    select_keys,
    select_method_settings,
    select_task_settings,
    to_cli_key,
)
from hpo_cli.runs.migrations.config import migrate_config
from hpo_cli.settings.envs import GAMES
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import OBJECTIVE_PARTS
from hpo_cli.utils.dicts import flatten_dict
from hpo_cli.utils.formatting import format_override_value

# Characters of `key=value` pairs. A longer label is truncated and ends in a digest of its settings.
MAX_DETAIL_LENGTH = 90
TRUNCATION_MARKER = " ... #"
GAME_KEYS = ("env.name", "env.id", "env.path")
_COMPONENTS = (*OBJECTIVE_PARTS, "network")
# The keys whose values make up the start of a method label, before any `key=value` pair.
_NAMING_KEYS = (
    *("name", "preset", "agent.name", "objective", "variant", "network.fn"),
    *(f"{part}.{key}" for part in OBJECTIVE_PARTS for key in ("name", "fn")),
)


def get_env_family(settings: FlatSettings) -> str:
    """Return a name that is equal for environments on which agents have the same defaults."""
    return "minatar" if settings["env.name"] in GAMES else str(settings.get("env.id") or settings["env.name"])


def get_component_name(settings: FlatSettings, component: str) -> str | None:
    """Return the user's function or the built-in choice for `component`, such as "classifier"."""
    return settings.get(f"{component}.fn") or settings.get(f"{component}.name")


def format_objective(settings: FlatSettings) -> str:
    """Return a name such as `ppo`, `hpo log wae`, `hpo spo` or `hpo ratio margin=mine.wide weight=unit`."""
    words = [settings["agent.name"]]
    if settings.get("objective"):
        words.append(settings["objective"])
    elif classifier := get_component_name(settings, "classifier"):
        margin, weight, loss = (get_component_name(settings, part) for part in ("margin", "weight", "loss"))
        words += [classifier, settings.get("variant") or f"margin={margin} weight={weight}"]
        words += [f"loss={loss}"] if loss not in (None, "hinge") else []
        # A variant name implies the migration defaults of the margin options that the paper does not have.
        defaults = flatten_dict(
            migrate_config({"margin": {"name": settings.get("margin.name")}, "agent": {}})
        )
        changed_options = {
            key: settings[key]
            for key, default in select_keys(defaults, "margin").items()
            if settings.get(key, default) != default
        }
        words.append(format_settings(changed_options))
    return " ".join(map(str, filter(None, words)))


def format_settings(settings: FlatSettings) -> str:
    """Format `settings` as `learning_rate=0.001 alpha=0.3`: no sections, and six significant digits."""
    return " ".join(
        f"{to_cli_key(key).split('.', 1)[-1].removeprefix('kwargs.')}="
        f"{f'{value:.6g}' if isinstance(value, float) else format_override_value(value)}"
        for key, value in settings.items()
    )


def list_varying_keys(configs: Sequence[FlatSettings]) -> list[str]:
    """Return the keys with several values. A component's option is compared only within one choice of it."""

    def is_varying(key: str) -> bool:
        section = get_section(key)
        if section not in _COMPONENTS or key.endswith((".name", ".fn")):
            return len({to_canonical_json(config.get(key)) for config in configs}) > 1
        choices = group_by(
            (config for config in configs if key in config),
            lambda config: get_component_name(config, section),
        )
        return any(len({to_canonical_json(config[key]) for config in choice}) > 1 for choice in choices)

    return list(filter(is_varying, dict.fromkeys(key for config in configs for key in config)))


def build_task_labels(runs: Sequence[FlatSettings]) -> dict[str, str]:
    """Return the label of each task in `runs`, keyed by the canonical JSON of its task settings."""
    labels = {}
    for tasks in group_by(_drop_duplicates(map(select_task_settings, runs)), get_env_family):
        keys = list_varying_keys([drop_keys(task, *GAME_KEYS) for task in tasks])
        for task in tasks:
            game = task.get("env.id") or task.get("env.path") or task["env.name"]
            details = {key: task[key] for key in [*keys, "stop_at"] if task.get(key) is not None}
            labels[to_canonical_json(task)] = _format_label(str(game), details, task)
    return _disambiguate_labels(labels)


def build_method_labels(runs: Sequence[FlatSettings]) -> dict[str, str]:
    """Return the label of each method in `runs`, keyed by the canonical JSON of its method settings."""
    prefix_keys = [key for key in ("name", "preset") if len({run.get(key) for run in runs}) > 1]
    # A user's objective may leave a component unset, or have been edited, so its name can be ambiguous.
    objective_keys = {
        same_objective[0]["objective"]: list_varying_keys(
            [select_keys(run, *OBJECTIVE_PARTS) for run in same_objective]
        )
        for same_objective in group_by(
            (run for run in runs if run.get("objective")), lambda run: run["objective"]
        )
    }
    format_method = partial(_format_method_label, prefix_keys=prefix_keys, objective_keys=objective_keys)
    labels = {}
    for same_agent in group_by(runs, lambda run: select_keys(run, "agent.name", "preset", "name")):
        swept_keys = _list_swept_keys(same_agent)
        for same_label in group_by(same_agent, partial(format_method, keys=swept_keys)):
            extra_keys = list_varying_keys(_drop_duplicates(map(select_method_settings, same_label)))
            can_list_extras = len(extra_keys) <= 2
            for same_method in group_by(same_label, select_method_settings):
                label = format_method(
                    same_method[0], keys=swept_keys + extra_keys if can_list_extras else swept_keys
                )
                if not can_list_extras and len(set(map(get_env_family, same_label))) > 1:
                    label += f" (as on {min(map(get_env_family, same_method))})"
                labels[to_canonical_json(select_method_settings(same_method[0]))] = label
    return _disambiguate_labels(labels)


def _list_swept_keys(runs: Sequence[FlatSettings]) -> list[str]:
    """Return the method keys that vary within an environment family, since defaults vary between them."""
    keys = []
    for family in group_by(runs, get_env_family):
        methods = _drop_duplicates(_drop_implied_keys(select_method_settings(run)) for run in family)
        keys += list_varying_keys(methods)
    # The backend mostly follows from other settings, so a label names it only if nothing else differs.
    return [key for key in dict.fromkeys(keys) if key not in (*_NAMING_KEYS, "backend")]


def _format_method_label(
    settings: FlatSettings,
    keys: Sequence[str],
    prefix_keys: Sequence[str],
    objective_keys: Mapping[str, Sequence[str]],
) -> str:
    words = [
        "name" in prefix_keys and settings.get("name") and f"{settings['name']}:",
        "preset" in prefix_keys and settings.get("preset"),
        format_objective(settings),
        settings.get("network.fn") and f"network={settings['network.fn']}",
    ]
    name, explicit = " ".join(map(str, filter(None, words))), _drop_implied_keys(settings)
    details = {
        key: explicit[key] for key in [*keys, "extended_from"] if key in explicit and key not in _NAMING_KEYS
    }
    if settings.get("network.fn"):
        details.pop("network.name", None)
    details |= {
        key: settings[key] for key in objective_keys.get(settings.get("objective", ""), ()) if key in settings
    }
    details = {
        key: value for key, value in details.items() if format_settings({key: value}) not in name.split()
    }
    return _format_label(name, details, select_method_settings(settings))


def _drop_implied_keys(settings: FlatSettings) -> FlatSettings:
    """Drop the settings that a named objective determines."""
    return drop_keys(settings, *OBJECTIVE_PARTS) if settings.get("objective") else settings


def _drop_duplicates(configs: Iterable[FlatSettings]) -> list[FlatSettings]:
    return [duplicates[0] for duplicates in group_by(configs, lambda config: config)]


def _format_label(name: str, details: FlatSettings, all_settings: FlatSettings) -> str:
    pairs = [format_settings({key: value}) for key, value in details.items()]
    if len(" ".join(pairs)) <= MAX_DETAIL_LENGTH:
        return " ".join([name, *pairs])
    while len(" ".join(pairs)) > MAX_DETAIL_LENGTH // 2:
        pairs.pop()
    return (
        " ".join([name, *pairs]) + TRUNCATION_MARKER + compute_short_digest(to_canonical_json(all_settings))
    )


def _disambiguate_labels(labels: dict[str, str]) -> dict[str, str]:
    """Append a digest to labels that collide, as they do for values equal to six significant digits."""
    counts = Counter(labels.values())
    return {
        key: label + TRUNCATION_MARKER + compute_short_digest(key) if counts[label] > 1 else label
        for key, label in labels.items()
    }
