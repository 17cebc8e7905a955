"""Step 3: resolve and check every job, before any directory is created."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hpo_cli.config.checks import check_job, check_job_with_torch
from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.overrides import SweepAssignment, format_override
from hpo_cli.config.resolve import PlannedJob, resolve_job
from hpo_cli.config.run_names import format_job_names
from hpo_cli.config.schema import SEARCH_KEYS, FlatConfig, flatten_config, omit_keys, to_cli_key
from hpo_cli.errors import UsageError
from hpo_cli.factory.backend import select_backend
from hpo_cli.settings.run import RunSettings

type ValidationCallback = Callable[[int, int], None]  # (validated count, total count)


class JobPlan(NamedTuple):
    """The distinct jobs of a run or a sweep."""

    jobs: list[PlannedJob]
    notes: list[str]  # to show to the user
    job_indices: list[int]  # for each assignment; equivalent assignments share a job


def validate_config(
    config: UserConfig,
    assignments: Sequence[SweepAssignment],
    on_progress: ValidationCallback | None = None,
    is_partial: bool = False,
    first_index: int = 0,
) -> JobPlan:
    """Resolve, check and name a job for each assignment, merging those with equal settings.

    Args:
        config: The result of `compose_config`.
        assignments: The result of `expand_sweep`, or a batch from an external sweeper.
        on_progress: Called after each assignment.
        is_partial: The sweep has other jobs, so a key that none of these uses is not an error.
        first_index: The `hydra.job.num` of the first job.

    Raises:
        UsageError: A job is invalid, or a key would have no effect on any job.
    """
    job_cache: dict[str, PlannedJob] = {}
    index_by_identity: dict[tuple[str, int], int] = {}
    jobs: list[PlannedJob] = []
    job_indices: list[int] = []
    unused_reasons: dict[str, list[str]] = defaultdict(list)
    for assignment in assignments:
        job = _validate_job(config, assignment, first_index + len(jobs), job_cache)
        job_indices.append(index_by_identity.setdefault((job.config_hash, job.settings.seed), len(jobs)))
        if len(index_by_identity) > len(jobs):
            jobs.append(job)
        for key, reason in job.unused_keys.items():
            unused_reasons[key].append(reason)
        if on_progress:
            on_progress(len(job_indices), len(assignments))

    notes = []
    for key, reasons in omit_keys(unused_reasons, config.list_experiment_keys()).items():
        if len(reasons) == len(assignments) and not is_partial:
            raise UsageError(f"{to_cli_key(key)} would have no effect: {reasons[0]}. Remove it.")
        notes.append(f"{to_cli_key(key)} applies to only some jobs ({reasons[0]}).")
    if len(jobs) < len(assignments):
        notes.append(f"{len(assignments)} combinations give {len(jobs)} different runs; each runs once.")
    for job in {job.config_hash: job for job in jobs}.values():
        # With `init_from`, the weights decide the observation's conversion, and the run itself reports it.
        task_notes = job.task.notes[bool(job.settings.init_from and "gym" in job.task.kinds) :]
        notes += filter(None, [select_backend(job.settings, job.task).note, *task_notes])
        check_job_with_torch(job, config)
    names = format_job_names([_get_swept_values(job) for job in jobs])
    jobs = [job._replace(name=name) for job, name in zip(jobs, names, strict=True)]
    return JobPlan(jobs, list(dict.fromkeys(notes)), job_indices)


def _validate_job(
    config: UserConfig, assignment: SweepAssignment, job_index: int, job_cache: dict[str, PlannedJob]
) -> PlannedJob:
    """Resolve and check one job, or copy one from `job_cache` that differs only in its seed."""
    try:
        with convert_config_errors():
            user_values = omit_keys(config.get_user_values(assignment), SEARCH_KEYS)
            seed, cache_key = user_values.get("seed"), repr(user_values | {"seed": None})
            if (job := job_cache.get(cache_key)) and not job.has_interpolations and type(seed) is int:
                return job._replace(
                    settings=RunSettings.model_validate(dict(job.settings) | {"seed": seed}),
                    applied_overrides=job.applied_overrides | {"seed": seed},
                    assignment=assignment,
                )
            job = job_cache[cache_key] = resolve_job(config, user_values, assignment, job_index)
            check_job(job, config)
            return job
    except UsageError as error:
        overrides = " ".join(map(format_override, assignment.values()))
        raise UsageError(f"{error}\nThe job: {overrides}" if overrides else str(error)) from error


def _get_swept_values(job: PlannedJob) -> FlatConfig:
    """Return the swept values that `job` reads, or its seed if there are none."""
    keys = flatten_config({key: override.value() for key, override in job.assignment.items()})
    values = {key: job.applied_overrides[key] for key in keys if key in job.applied_overrides}
    return values or {"seed": job.settings.seed}
