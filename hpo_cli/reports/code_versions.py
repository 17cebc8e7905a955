"""Separates runs made with different code or data, by adding pseudo-settings to their results.

| Key | Added where these differ |
|---|---|
| `env.code` | The user's source files for one environment |
| `env.inputs` | The data files and environment variables that one environment reads |
| `code` | The user's source files for one choice of custom functions |
| `release` | hpo's training code within one version; or the version, if it changed the result of a seed |
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hpo_cli.reports.keys import (
    ENV_CODE_KEY,
    ENV_INPUTS_KEY,
    NON_LEARNING_KEYS,
    RELEASE_KEY,
    USER_CODE_KEY,
    FlatSettings,
    compute_short_digest,
    drop_keys,
    group_by,
    select_keys,
    select_method_settings,
)
from hpo_cli.reports.results import RunResult
from hpo_cli.runs.identity import has_prefix, select_scope
from hpo_cli.runs.implicit_inputs import LATE_FILE
from hpo_cli.runs.inputs import is_untracked
from hpo_cli.settings.base import Scope
from hpo_cli.settings.identity import to_canonical_json

UNRECORDED = "unrecorded"

FileDigests = dict[str, str]  # by the relative path of a user's source file


def add_code_keys(results: Sequence[RunResult]) -> list[RunResult]:
    """Return copies of `results` whose settings include each pseudo-setting that distinguishes them."""
    runs = [result.model_copy(update={"settings": dict(result.settings)}) for result in results]
    _unify_path_spellings(runs)
    for same_env in group_by(runs, lambda run: select_scope(run.settings, Scope.ENV)):
        if same_env[0].settings["env.name"] == "gym":
            _drop_agreeing_late_files(same_env)
            _add_key_if_varying(same_env, ENV_INPUTS_KEY, _compute_inputs_digest)
    env_groups = group_by(runs, _get_env_key)
    env_files = {_get_env_key(same_env[0]): _find_env_files(same_env) for same_env in env_groups}

    def get_env_digests(run: RunResult) -> FileDigests:
        files = env_files[_get_env_key(run)]
        return {file: digest for file, digest in _get_digests(run).items() if file in files}

    def get_function_digests(run: RunResult) -> FileDigests:
        modules, env_digests = _get_function_modules(run), get_env_digests(run)
        digests = {
            file: digest
            for file, digest in _get_digests(run).items()
            if file not in env_digests or _to_module_name(file) in modules
        }
        # A built-in environment reads no variable, so there they can only affect the user's functions.
        return digests if run.settings["env.name"] == "gym" else digests | _get_inputs(run)

    for same_env in env_groups:
        _add_key_if_edited(same_env, ENV_CODE_KEY, get_env_digests)
    for same_functions in group_by(runs, _get_custom_functions):
        if _get_custom_functions(same_functions[0]):
            _add_key_if_edited(same_functions, USER_CODE_KEY, get_function_digests)
    for same_release in group_by(runs, lambda run: (run.settings["agent.name"], _get_version(run))):
        _add_key_if_varying(same_release, RELEASE_KEY, _get_build_id)
    for same_method in group_by(runs, lambda run: select_method_settings(run.settings)):
        jobs = group_by(same_method, lambda run: drop_keys(run.settings, *NON_LEARNING_KEYS))
        if any(map(_differs_across_versions, jobs)):
            _add_key_if_varying(same_method, RELEASE_KEY, _get_version)
    return runs


def describe_code_versions(runs: Sequence[RunResult]) -> Iterator[str]:
    """Yield notes on how `add_code_keys` separated `runs`, or on the versions that it pooled."""
    for key in (ENV_CODE_KEY, USER_CODE_KEY):
        separated = [run for run in runs if key in run.settings]
        if files := _list_edited_files(map(_get_digests, separated)):
            yield (
                f"Runs from before and after an edit of {', '.join(files)} are scored separately: "
                "code= in a label is a digest of your files."
            )
        if any(run.settings[key] == UNRECORDED for run in separated):
            yield "Runs that did not record your code are scored separately (code=unrecorded)."
    if separated := [run for run in runs if ENV_INPUTS_KEY in run.settings]:
        keys = sorted({key for run in separated for key in _get_inputs(run)})
        yield (
            f"Runs that read different or unrecorded data or variables through {', '.join(keys)} are scored "
            "separately: inputs= in a label is a digest of them. List output paths in env.untracked."
        )
    if any(RELEASE_KEY in run.settings for run in runs):
        yield "Runs from different builds of hpo are scored separately: release= in a label names the build."
    elif len({run.code and (run.code.version, run.code.ours) for run in runs}) > 1:
        versions = ", ".join(sorted(set(map(_get_version, runs))))
        yield f"These runs come from more than one build of hpo (versions: {versions})."


def _get_inputs(run: RunResult) -> dict[str, str]:
    untracked: Any = run.settings.get("env.untracked") or []
    inputs = (run.code and run.code.inputs) or {}
    return {key: digest for key, digest in inputs.items() if not is_untracked(key, untracked)}


def _drop_agreeing_late_files(runs: Sequence[RunResult]) -> None:
    """Ignore a file that was first read during training, unless two runs read different contents."""
    digests = {item for run in runs for item in _get_inputs(run).items()}
    counts = Counter(key for key, _ in digests)
    for run in runs:
        if run.code and run.code.inputs:
            inputs = {
                key: digest
                for key, digest in run.code.inputs.items()
                if not key.startswith(LATE_FILE) or counts[key] > 1
            }
            run.code = run.code.model_copy(update={"inputs": inputs})


def _compute_inputs_digest(run: RunResult) -> str:
    return compute_short_digest(to_canonical_json(inputs)) if (inputs := _get_inputs(run)) else "none"


def _unify_path_spellings(runs: Sequence[RunResult]) -> None:
    """Give the arguments that name equal data one spelling, so that their runs are one task."""
    usages = [(run, key, digest) for run in runs for key, digest in _get_inputs(run).items()]
    for same_data in group_by(usages, lambda usage: usage[1:]):
        argument = [same_data[0][1]]
        spellings = [
            {key: value for key, value in run.settings.items() if has_prefix(key, argument)}
            for run, _, _ in same_data
        ]
        canonical = min(spellings, key=to_canonical_json)
        for (run, _, _), spelling in zip(same_data, spellings, strict=True):
            for key in spelling.keys() - canonical.keys():
                del run.settings[key]
            run.settings.update(canonical)


def _add_key_if_varying(runs: Sequence[RunResult], key: str, get_value: Callable[[RunResult], str]) -> None:
    values = list(map(get_value, runs))
    if len(set(values)) > 1:
        for run, value in zip(runs, values, strict=True):
            run.settings[key] = value


def _add_key_if_edited(
    runs: Sequence[RunResult], key: str, get_digests: Callable[[RunResult], FileDigests]
) -> None:
    def compute_code_id(run: RunResult) -> str:
        return (
            compute_short_digest(to_canonical_json(digests)) if (digests := get_digests(run)) else UNRECORDED
        )

    run_digests = list(map(get_digests, runs))
    if _list_edited_files(run_digests) or not all(run_digests):
        _add_key_if_varying(runs, key, compute_code_id)


def _find_env_files(same_env: Sequence[RunResult]) -> set[str]:
    """Return the user's files that may belong to the environment: all but those of custom functions."""
    # The modules in `mine:Game-v0`, `mine.Wrapper` and `mine:Wrapper`.
    env_modules = set(re.findall(r"([\w.]+)[:.][\w/-]+\"", _get_env_key(same_env[0])))
    files = {file for run in same_env for file in _get_digests(run)}
    if not env_modules & set(map(_to_module_name, files)):
        return set()
    if env_only_runs := [run for run in same_env if run.code and not _get_custom_functions(run)]:
        return {file for run in env_only_runs for file in _get_digests(run)}
    function_modules = {module for run in same_env for module in _get_function_modules(run)}
    return {file for file in files if _to_module_name(file) not in function_modules - env_modules}


def _get_env_key(run: RunResult) -> str:
    return to_canonical_json(select_keys(run.settings, "env.name", "env.id", "env.wrappers"))


def _get_custom_functions(run: RunResult) -> FlatSettings:
    return {key: value for key, value in select_method_settings(run.settings).items() if key.endswith(".fn")}


def _get_function_modules(run: RunResult) -> set[str]:
    return {function.rpartition(".")[0] for function in _get_custom_functions(run).values()}


def _to_module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _get_digests(run: RunResult) -> FileDigests:
    return run.code.user if run.code else {}


def _list_edited_files(run_digests: Iterable[FileDigests]) -> list[str]:
    """Return the files that have more than one digest."""
    pairs = {pair for digests in run_digests for pair in digests.items()}
    return sorted(file for file, count in Counter(file for file, _ in pairs).items() if count > 1)


def _get_version(run: RunResult) -> str:
    return run.code.version if run.code else UNRECORDED


def _get_build_id(run: RunResult) -> str:
    return f"{run.code.version}-{compute_short_digest(run.code.ours)}" if run.code else UNRECORDED


def _differs_across_versions(same_job: Sequence[RunResult]) -> bool:
    first = same_job[0]
    return any(_get_version(run) != _get_version(first) and not run.agrees_with(first) for run in same_job)
