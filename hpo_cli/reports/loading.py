"""Loads the finished runs and records under a set of directories, and lists the runs that are excluded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from hpo_cli.errors import UsageError
from hpo_cli.reports.code_versions import add_code_keys
from hpo_cli.reports.keys import NON_LEARNING_KEYS, FlatSettings, compute_job_key, drop_keys, group_by
from hpo_cli.reports.privacy import redact_settings
from hpo_cli.reports.records import RECORD_SUFFIX, is_same_run, read_record
from hpo_cli.reports.results import RunResult, read_run_settings, summarize_run
from hpo_cli.runs.directory import find_runs
from hpo_cli.runs.status import inspect_run
from hpo_cli.runs.sweep_record import list_missing_runs
from hpo_cli.utils.dicts import flatten_dict


class ExcludedRun(NamedTuple):
    path: Path
    state: str
    reason: str
    settings: FlatSettings = MappingProxyType({})  # empty if unreadable


class LoadedRuns(NamedTuple):
    finished: dict[Path, RunResult]  # as stored, without copies
    results: dict[Path, RunResult]  # those to score, after `add_code_keys`
    excluded: list[ExcludedRun]

    def list_failures(self) -> list[ExcludedRun]:
        """Return the runs that are excluded because of an error, not because they are unfinished."""
        return [run for run in self.excluded if run.state in ("failed", "unreadable", "duplicate")]


def load_results(directories: Sequence[Path], tags: Sequence[str] = ()) -> LoadedRuns:
    """Load every run and record under `directories`, including the logged scalars `tags`."""
    for directory in directories:
        if not directory.is_dir():
            raise UsageError(
                f"{directory} is not a directory. Pass a run directory or a parent of one, such as outputs."
            )
    paths = [path for directory in directories for path in find_runs(directory)]
    paths += [path for directory in directories for path in sorted(directory.rglob(f"*{RECORD_SUFFIX}"))]
    outcomes = {path: load_result(path, tags) for path in {path.resolve(): path for path in paths}.values()}
    excluded = [outcome for outcome in outcomes.values() if isinstance(outcome, ExcludedRun)]
    excluded += {
        run.path.resolve(): run for directory in directories for run in _list_unstarted_jobs(directory)
    }.values()
    finished = _drop_copies(
        {path: outcome for path, outcome in outcomes.items() if isinstance(outcome, RunResult)}
    )

    candidates = dict(zip(finished, add_code_keys(list(finished.values())), strict=True))
    results = {}
    for same_job in group_by(
        candidates, lambda path: drop_keys(candidates[path].settings, *NON_LEARNING_KEYS)
    ):
        first = candidates[same_job[0]]
        if all(first.agrees_with(candidates[path]) for path in same_job):
            results[same_job[0]] = first
            continue
        # These runs differ in something that was not recorded, so none of them can be preferred.
        for path in same_job:
            other = next(other for other in same_job if not candidates[other].agrees_with(candidates[path]))
            reason = f"{other} has the same settings and seed but a different result. Remove one of them."
            excluded.append(ExcludedRun(path, "duplicate", reason, candidates[path].settings))
    return LoadedRuns(finished, results, excluded)


def load_result(path: Path, tags: Sequence[str] = ()) -> RunResult | ExcludedRun:
    """Return the result of the run directory or record at `path`, or the reason that it has none."""
    try:
        if not path.is_dir():
            return read_record(path)
        run = inspect_run(path)
        if run.summary and run.state == "finished":
            return summarize_run(path, run.summary, tags)
    except (UsageError, OSError, ValueError) as error:
        return ExcludedRun(path, "unreadable", str(error))
    reason, settings = run.error_message or "not started", {}
    if run.summary:
        reason = f"at step {run.summary.steps:,}" + (f": {run.error_message}" if run.error_message else "")
    with suppress(UsageError, OSError):
        settings = read_run_settings(path, run.summary)
    return ExcludedRun(path, run.state, reason, settings)


def _list_unstarted_jobs(root_directory: Path) -> list[ExcludedRun]:
    """Return the jobs of the sweeps under `root_directory` that have no run directory yet."""
    try:
        jobs = list_missing_runs(root_directory)
    except UsageError as error:
        return [ExcludedRun(root_directory, "unreadable", str(error))]
    reason = "planned by its sweep, but has no run directory"
    return [
        ExcludedRun(
            job.run_directory,
            "waiting",
            reason,
            redact_settings(flatten_dict(job.group.config) | {"seed": job.seed}),
        )
        for job in jobs
    ]


def _drop_copies(results: Mapping[Path, RunResult]) -> dict[Path, RunResult]:
    """Keep only the first of a run, its record and their copies."""
    unique: dict[Path, RunResult] = {}
    for same_job in group_by(results, lambda path: compute_job_key(results[path].settings)):
        for path in same_job:
            if not any(is_same_run(results[path], unique[other]) for other in same_job if other in unique):
                unique[path] = results[path]
    return unique
