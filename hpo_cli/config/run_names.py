"""Names for the directories of runs and sweeps."""

import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpo_cli.config.error_messages import format_value
from hpo_cli.config.schema import ENV_ARGUMENT_KEYS, FlatConfig, omit_keys, to_cli_key
from hpo_cli.runs.identity import has_prefix, select_scope
from hpo_cli.settings.base import Scope
from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.redaction import compute_private_digest, has_sensitive_name

_MAX_NAME_BYTES = 160  # File systems allow 255, and some encrypted ones fewer.
_MAX_LABEL_BYTES = 100
_LABEL_PREFIX_KEYS = ("env", "env.id", "agent")
_KEY_ORDER = (*_LABEL_PREFIX_KEYS, "preset", "objective", "classifier", "variant", "margin", "weight", "loss")


def format_job_names(swept_values: Sequence[FlatConfig]) -> list[str]:
    """Return a distinct name for each job's swept values, such as `classifier=log,variant=ce,seed=0`."""
    names = [
        ",".join(
            f"{_sanitize_name(to_cli_key(key))}={_format_setting(key, values[key])}"
            for key in sorted(values, key=_get_sort_key)
        )
        for values in swept_values
    ]
    counts = Counter(name.casefold() for name in names)  # Some file systems are case-insensitive.
    return [
        name
        if counts[name.casefold()] == 1 and len(name.encode()) <= _MAX_NAME_BYTES
        else _append_digest(name, values)
        for name, values in zip(names, swept_values, strict=True)
    ]


def format_label(job_settings: Sequence[RunSettings], job_overrides: Sequence[FlatConfig]) -> str:
    """Return the `name` setting, or else a summary of the overrides such as `breakout_hpo_classifier=log`."""
    if name := job_settings[0].name:
        return _truncate_utf8(_sanitize_name(name), _MAX_LABEL_BYTES)
    envs = {job.env.id if isinstance(job.env, GymSettings) else job.env.name for job in job_settings}
    agents = {job.agent.name for job in job_settings}
    prefixes = [_sanitize_name(*names) for names in (envs, agents) if len(names) == 1]
    if len(job_settings) > 1:
        prefixes.append("sweep")
    items = []
    # The agent's keys come last, so that truncation keeps those of the objective.
    keys = {key for overrides in job_overrides for key in overrides}
    for key in sorted(keys, key=lambda key: (key.startswith("agent."), _get_sort_key(key))):
        texts = {
            _format_setting(key, values[key], is_label=True) for values in job_overrides if key in values
        }
        if len(texts) > 1:
            items.append(_sanitize_name(to_cli_key(key)))
        elif to_cli_key(key) not in _LABEL_PREFIX_KEYS and select_scope({key: None}, Scope.RESULT):
            items.append(f"{_sanitize_name(to_cli_key(key))}={texts.pop()}")
    label = "_".join(filter(None, [*prefixes, ",".join(items)]))
    truncated = _truncate_utf8(label, _MAX_LABEL_BYTES)
    return label if truncated == label else truncated.rpartition(",")[0] or truncated


def _get_sort_key(key: str) -> tuple[int, str]:
    """Order keys independently of the command line, with `seed` last."""
    key = to_cli_key(key)
    return (_KEY_ORDER.index(key) if key in _KEY_ORDER else len(_KEY_ORDER) + (key == "seed"), key)


def _format_setting(key: str, value: Any, is_label: bool = False) -> str:
    """An environment's string argument may be a secret or a private path, so it is replaced by a digest."""
    if not has_prefix(key, ENV_ARGUMENT_KEYS):
        return _format_name_value(Path(value).name if is_label and isinstance(value, str) else value)
    items = value if isinstance(value, list) else [value]
    is_numeric = all(isinstance(item, int | float | None) for item in items)
    are_class_names = key == "env.wrappers" and all(isinstance(item, str) for item in items)
    if are_class_names or (is_numeric and not has_sensitive_name(key)):
        return _format_name_value(value)
    return compute_private_digest(to_canonical_json(value))


def _format_name_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(_format_name_value, value)) or "none"
    return _sanitize_name(value if isinstance(value, str) else format_value(value))


def _sanitize_name(text: str) -> str:
    """Keep letters, digits and `._+-`, which no shell, glob or file system treats as special."""
    encoding = sys.getfilesystemencoding()
    return re.sub(r"[^\w.+-]+", "_", text.encode(encoding, "replace").decode(encoding))


def _truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _append_digest(name: str, swept_values: FlatConfig) -> str:
    """Truncate `name` and add a digest of `swept_values`, keeping the seed as its suffix."""
    serialized = json.dumps(dict(sorted(omit_keys(swept_values, ("seed",)).items())))
    digest = hashlib.sha256(serialized.encode()).hexdigest()[:10]
    prefix, separator, seed = name.partition(",seed=")
    suffix = f"-{digest}{separator}{seed[:20]}"
    return _truncate_utf8(prefix, _MAX_NAME_BYTES - len(suffix.encode())) + suffix
