"""Error messages that name an invalid setting and its fix."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from hpo_cli.config.schema import (
    FIELDS,
    GROUPS,
    SEARCH_KEYS,
    is_applicable,
    list_options_with_key,
    to_cli_key,
)
from hpo_cli.errors import UsageError
from hpo_cli.settings.run import HINGE_AGENTS
from hpo_cli.utils.formatting import format_override_value

# By pydantic's error type.
_REQUIREMENTS = {
    **dict.fromkeys(("int_from_float", "int_parsing", "int_type"), "must be an integer, such as 64 or 5e6"),
    **dict.fromkeys(("float_parsing", "float_type"), "must be a number, such as 0.5 or 2.5e-4"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "must be true or false"),
    "int_parsing_size": "is too large",
    "string_type": "must be a string",
    "string_unicode": "is not valid in the locale's encoding (write it in UTF-8, and set PYTHONUTF8=1)",
    "string_too_short": "must not be empty",
    "tuple_type": "must be a list, such as [64,64]",
}
# Other libraries' names for these keys. They are suggested, not accepted.
_SYNONYMS = {
    "lr": "agent.learning_rate",
    "num_envs": "agent.n_envs",
    "num_steps": "agent.n_steps",
    "total_timesteps": "steps",
    "algo": "agent",
    "target_return": "stop_at",
    "reward_threshold": "stop_at",
    "buffer_size": "agent.replay_size",
    "learning_starts": "agent.warmup_steps",
    "target_update_interval": "agent.target_every",
    "train_freq": "agent.update_every",
    "net_arch": "agent.hidden",
    "eval_freq": "eval.every",
    "n_eval_episodes": "eval.episodes",
}
_MIN_KEY_SIMILARITY = 0.8  # difflib's ratio for one typo in five letters


def format_value(value: Any) -> str:
    """Return `value` in command-line syntax, truncated to 80 characters."""
    text = format_override_value(value)
    return text if len(text) <= 80 else text[:77] + "..."


def create_unknown_value_error(key: str, value: Any, valid_values: Iterable[str]) -> UsageError:
    """Create the error for a `value` that is not in `valid_values`, suggesting the closest one."""
    choices, text = list(valid_values), format_value(value)
    matches = difflib.get_close_matches(text.lower(), choices, n=1, cutoff=0.6)
    suggestion = f" Did you mean {key}={matches[0]}?" if matches else ""
    if key == "env" and re.search(r"-v\d+$", text):
        suggestion = f" Did you mean env=gym env.id={value}?"
    return UsageError(f"Unknown {key} '{text}'.{suggestion} The choices are {', '.join(choices)}.")


def explain_inapplicable_key(key: str, value: Any, options: Mapping[str, str]) -> str:
    """Return why a run with `options` lacks `key`. Raise `UsageError` if no run has that key."""
    group, _, leaf = key.partition(".")
    other_options = list_options_with_key(key)
    if not other_options and key not in ("variant", "objective"):
        raise _create_unknown_key_error(key, value, options)
    if group not in options:
        hint = "" if group == "network" else f"; only {' and '.join(HINGE_AGENTS)} do"
        return f"agent={options['agent']} has no {group}{hint}"
    return f"{group}={options[group]} has no {leaf}, which belongs to {group}={','.join(other_options)}"


@contextmanager
def convert_config_errors() -> Iterator[None]:
    """Re-raise the errors of pydantic, Hydra, OmegaConf and PyYAML as `UsageError`."""
    try:
        yield
    except ValidationError as error:
        raise _convert_validation_error(error) from error
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if error.options:
            raise create_unknown_value_error(group, option, error.options) from error
        name = str(error.missing_cfg_file).removesuffix(".yaml")
        raise UsageError(f"There is no config file {name}.yaml. Check its name, and --config-dir.") from error
    except RecursionError as error:
        raise UsageError(
            "A config includes itself. A file named config.yaml cannot list `config`."
        ) from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UsageError(f"A config file is not valid YAML in UTF-8: {error}") from error
    except (HydraException, OmegaConfBaseException, ValueError, OSError) as error:
        text = "\n".join(str(exception) for exception in (error, error.__cause__) if exception)
        raise UsageError(re.sub(r"\n +(reference|object)_type=.*", "", text).strip()) from error


def _create_unknown_key_error(key: str, value: Any, options: Mapping[str, str]) -> UsageError:
    valid_keys = [*(to_cli_key(field) for field in FIELDS if is_applicable(field, options)), *SEARCH_KEYS]
    if children := [valid_key for valid_key in valid_keys if valid_key.startswith(f"{key}.")]:
        return UsageError(f"{key} holds several settings. Set one, as in {children[0]}=...")
    # Compare last components only: a common `agent.` prefix would make any two keys similar.
    parent, _, leaf = key.lower().rpartition(".")
    candidates = {synonym: valid_key for synonym, valid_key in _SYNONYMS.items() if valid_key in valid_keys}
    for valid_key in sorted(valid_keys, key=lambda valid_key: valid_key.rpartition(".")[0] == parent):
        candidates[valid_key.rpartition(".")[2]] = valid_key
    if matches := difflib.get_close_matches(leaf, candidates, n=1, cutoff=_MIN_KEY_SIMILARITY):
        return UsageError(
            f"Unknown setting '{key}'. Did you mean {candidates[matches[0]]}={format_value(value)}?"
        )
    return UsageError(f"Unknown setting '{key}'. `hpo train --cfg job` shows the settings.")


def _convert_validation_error(validation_error: ValidationError) -> UsageError:
    """Describe pydantic's first error with the keys of the command line."""
    error = validation_error.errors()[0]
    if error["type"] == "value_error":
        return UsageError(str(error["ctx"]["error"]))
    path = [component for component in error["loc"] if isinstance(component, str)]
    if path and path[0] in GROUPS and len(path) > 2:
        del path[1]  # the name of the group's option
    key, value = ".".join(path[:3]), error["input"]
    if error["type"] == "literal_error":
        return create_unknown_value_error(key, value, re.findall(r"'(.*?)'", error["ctx"]["expected"]))
    requirement = _REQUIREMENTS.get(error["type"]) or re.sub(r"^\w+ should", "must", error["msg"])
    return UsageError(
        f"{key} {requirement.replace(' after validation', '')}; got {format_value(value) or 'nothing'}."
    )
