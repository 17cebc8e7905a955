"""Plans the jobs of the paper's figures, and selects the runs that each figure uses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpo_cli.config.plan import plan_sweep
from hpo_cli.config.run_names import format_job_names
from hpo_cli.errors import UsageError
from hpo_cli.experiments.jobs import (
    JobBatch,
    check_output_directory,
    load_and_record_runs,
    to_record_settings,
)
from hpo_cli.experiments.paper.report import build_figure_report
from hpo_cli.reports.keys import (
    CODE_KEYS,
    NON_LEARNING_KEYS,
    FlatSettings,
    compute_job_key,
    drop_keys,
    get_section,
    group_by,
    select_keys,
)
from hpo_cli.reports.loading import ExcludedRun, LoadedRuns
from hpo_cli.reports.render import Report, write_report
from hpo_cli.reports.results import RunResult
from hpo_cli.settings.run import HINGE_AGENTS, RunSettings
from hpo_cli.utils.formatting import format_override_value

# The keys that the figures sweep. Overriding one selects a subset of the jobs; any other key changes all.
_SWEPT_KEYS = {
    "agent": "agent.name",
    "env": "env.name",
    "classifier": "classifier.name",
    "variant": "variant",
    "seed": "seed",
}
# The overrides that `all` does not pass to a figure. Each has its own budget, and Figure 2 is deterministic.
_IGNORED_KEYS = {"fig1": ("episodes",), "fig2": ("steps", "episodes", "seed"), "fig3": ("steps",)}


@dataclass(frozen=True)
class Reproduction(JobBatch):
    """One figure of the paper."""

    figure_jobs: list[FlatSettings]  # all jobs in the figure, of which `jobs` may be a subset

    def update_report(self) -> Report:
        results, excluded = self._select_results(load_and_record_runs(self.directory))
        report = build_figure_report(self.name, self.figure_jobs, results, excluded, self.warning)
        write_report(report, self.directory)
        return report

    def _select_results(self, loaded: LoadedRuns) -> tuple[dict[str, RunResult], list[ExcludedRun]]:
        """Return the usable results by job key, and the excluded runs."""
        results, excluded = dict(loaded.results), loaded.list_failures()
        planned = {
            _format_run_name(job): drop_keys(job, *NON_LEARNING_KEYS, "name") for job in self.figure_jobs
        }
        for path, result in results.items():
            expected = planned.get(_format_run_name(result.settings))
            actual = drop_keys(result.settings, *NON_LEARNING_KEYS, *CODE_KEYS, "name")
            if expected and expected != actual:
                keys = [
                    key for key in {**expected, **actual} if expected.get(key, ...) != actual.get(key, ...)
                ]
                excluded.append(
                    ExcludedRun(path, "other settings", f"differs from its job in {', '.join(keys)}")
                )
        # All seeds of a line must come from one version of the code: the one with the most runs.
        for paths in group_by(
            results, lambda path: compute_job_key({**results[path].settings, "seed": None})
        ):
            selected = max(
                group_by(paths, lambda path: select_keys(results[path].settings, *CODE_KEYS)), key=len
            )
            reason = f"trained with different code than {selected[0]}. Remove its run and record to rerun it."
            for path in paths:
                if path not in selected:
                    excluded.append(ExcludedRun(path, "other code", reason))
                    del results[path]
        return {compute_job_key(result.settings): result for result in results.values()}, excluded


def plan_reproductions(figure: str, overrides: Sequence[str], output_directory: Path) -> list[Reproduction]:
    """Plan `figure` ("fig1", "fig2", "fig3" or "all") with the user's `key=value` `overrides`."""
    check_output_directory(output_directory)
    for override in overrides:
        key = _parse_key(override)
        if re.match(r"(hydra|experiment)\b", key):
            raise UsageError(
                f"hpo reproduce does not accept {override}. It accepts settings such as steps=200000, and "
                "--out for the output directory. For Hydra's options, use hpo train -m +experiment=fig1."
            )
        if figure == "all" and key in ("agent", "env"):
            raise UsageError(f"The figures differ in {key}. For {override}, name one figure.")
    if figure != "all":
        return [_plan_figure(figure, overrides, output_directory)]
    return [
        _plan_figure(
            name,
            [override for override in overrides if _parse_key(override) not in ignored],
            output_directory,
        )
        for name, ignored in _IGNORED_KEYS.items()
    ]


def _plan_figure(figure: str, overrides: Sequence[str], output_directory: Path) -> Reproduction:
    original = list(map(to_record_settings, _expand_jobs(figure, [])))
    jobs = _expand_jobs(figure, overrides)
    requested = list(map(to_record_settings, jobs))
    jobs_by_name = dict(zip(map(_format_run_name, requested), jobs, strict=True))
    if set(map(compute_job_key, requested)) <= set(map(compute_job_key, original)):
        return Reproduction(figure, output_directory / figure, jobs_by_name, "", original)
    if len(jobs_by_name) < len(jobs):
        raise UsageError(
            f"A figure can sweep only {', '.join(_SWEPT_KEYS)}. To compare other settings, "
            f"use hpo train -m +experiment={figure} and then hpo report."
        )
    raw_values = {
        _parse_key(override): override.partition("=")[2]
        for override in overrides
        if get_section(_parse_key(override)) not in (*NON_LEARNING_KEYS, "name")
    }
    # Use validated values, so that steps=2e5 and steps=200000 share a directory.
    changes = {
        key: next((job[key] for job in requested if key in job), raw_values[key])
        for key in sorted(raw_values)
        if key not in _SWEPT_KEYS
    }
    is_smaller = any(0 < (requested[0][key] or 0) < (original[0][key] or 0) for key in ("steps", "episodes"))
    details = " ".join(
        f"{key}={format_override_value(value)}" for key, value in (raw_values | changes).items()
    )
    warning = f"{'A smaller' if is_smaller else 'An altered'} version, not the paper's experiment: {details}."
    directory = output_directory / f"{figure}-{format_job_names([changes])[0] or 'altered'}"
    return Reproduction(figure, directory, jobs_by_name, warning, requested)


def _expand_jobs(figure: str, overrides: Sequence[str]) -> list[RunSettings]:
    by_key = {_parse_key(override): override for override in overrides}
    # Reset the experiment's values that conflict with `overrides`, which come last and take precedence.
    resets = [
        f"{other}=null" for key, other in (("steps", "episodes"), ("episodes", "steps")) if key in by_key
    ]
    if "agent" in by_key and not any(name in by_key["agent"] for name in HINGE_AGENTS):
        resets += ["classifier=null", "variant=null"]
    return [job.settings for job in plan_sweep([f"+experiment={figure}", *resets, *overrides]).jobs]


def _parse_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _format_run_name(job: FlatSettings) -> str:
    """Return a directory name that does not depend on which subset of the figure is trained."""
    return format_job_names(
        [{name: job[key] for name, key in _SWEPT_KEYS.items() if job.get(key) is not None}]
    )[0]
