"""Records: the `RunResult` of a finished run as a JSON file of a few kB, for version control."""

import hashlib
import json
import os
import re
from itertools import count
from pathlib import Path

from hpo_cli.errors import UsageError
from hpo_cli.reports.keys import compute_job_key
from hpo_cli.reports.privacy import redact_settings
from hpo_cli.reports.results import RunResult, validate_result
from hpo_cli.runs.layout import open_atomic
from hpo_cli.runs.migrations.records import migrate_result_record

RECORD_SUFFIX = ".record.json"


def read_record(path: Path) -> RunResult:
    """Read, migrate and validate the record at `path`."""
    result = validate_result(migrate_result_record(json.loads(path.read_bytes())))
    result.settings = redact_settings(result.settings)
    return result


def is_same_run(first: RunResult, second: RunResult) -> bool:
    """Return True if the results come from one run or copies of it. Unrecorded code matches any code."""
    return (
        first.agrees_with(second)
        and _compute_named_job_key(first) == _compute_named_job_key(second)
        and (first.code == second.code or None in (first.code, second.code))
    )


def write_record(result: RunResult, records_directory: Path) -> Path:
    """Write `result` to `records_directory` unless it is already there, and return the record's path.

    An existing record of the same run gains any new metrics. No other file is overwritten.
    """
    keys = ("env.name", "agent.name", "classifier.name", "variant", "seed")
    parts = (str(result.settings[key]) for key in keys if result.settings.get(key) is not None)
    stem = re.sub(r"[^a-z0-9_]", "-", "-".join(parts))
    name = f"{stem}-{hashlib.sha256(_compute_named_job_key(result).encode()).hexdigest()[:8]}"
    # Match by content, since the digest in a name changes whenever a release adds a setting.
    candidates = records_directory.glob(f"{stem}-*{RECORD_SUFFIX}")
    for path in sorted(candidates, key=lambda path: (not path.name.startswith(name), path.name)):
        if (existing := _read_optional_record(path)) and is_same_run(existing, result):
            if result.metrics.keys() - existing.metrics.keys():
                _save_record(existing.model_copy(update={"metrics": result.metrics | existing.metrics}), path)
            return path
    paths = (
        records_directory / f"{name}{f'-{number}' if number > 1 else ''}{RECORD_SUFFIX}"
        for number in count(1)
    )
    path = next(path for path in paths if not os.path.lexists(path))
    _save_record(result, path)
    return path


def _compute_named_job_key(result: RunResult) -> str:
    return f"{compute_job_key(result.settings)}{result.settings.get('name')!a}"


def _read_optional_record(path: Path) -> RunResult | None:
    try:
        return read_record(path)
    except UsageError, OSError, ValueError:
        return None


def _save_record(result: RunResult, path: Path) -> None:
    fields = {"format": result.format} | result.model_dump(exclude_defaults=True)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    except OSError as error:
        raise UsageError(f"Cannot write a record in {path.parent}: {error.strerror}.") from None
