"""Plans the study's two stages: the hyperparameter search, and the final runs that are compared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpo_cli.config.plan import plan_sweep
from hpo_cli.config.run_names import format_job_names
from hpo_cli.errors import UsageError
from hpo_cli.experiments.jobs import (
    JobBatch,
    check_output_directory,
    load_and_record_runs,
    to_record_settings,
)
from hpo_cli.experiments.study import design
from hpo_cli.experiments.study.analysis import ReturnsByMethod, normalize_returns
from hpo_cli.experiments.study.design import StudyMethod, Suite, TuningFactors
from hpo_cli.experiments.study.report import build_study_report
from hpo_cli.reports.keys import compute_job_key
from hpo_cli.reports.loading import LoadedRuns
from hpo_cli.reports.render import Report, write_report
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.dicts import flatten_dict, unflatten_dict


class RunKey(NamedTuple):
    """Identifies one run of the study."""

    suite: str
    method: str
    task: str
    factors: TuningFactors
    seed: int


StudyJobs = dict[RunKey, RunSettings]
BestFactors = dict[tuple[str, str], TuningFactors]  # by suite and method


class Study:
    """The study under `output_directory`. `overrides` may set only `steps` and `workers`."""

    def __init__(self, overrides: Sequence[str], output_directory: Path) -> None:
        check_output_directory(output_directory)
        for override in overrides:
            if override.partition("=")[0] not in ("steps", "workers"):
                raise UsageError(
                    f"The study's design is fixed, so it accepts only steps and workers, not {override}."
                )
        self._untuned_jobs = {
            (suite.name, method.name, task): settings
            for suite in design.SUITES
            for method in design.METHODS
            for task, settings in zip(
                suite.random_returns, _expand_jobs(suite, method, overrides), strict=True
            )
        }
        self.directory, self.warning, self._command = output_directory / "study", "", "hpo reproduce study"
        if any(override.startswith("steps=") for override in overrides):
            steps = next(iter(self._untuned_jobs.values())).steps
            self.directory = output_directory / f"study-steps={steps}"
            self.warning = f"Not the study's budgets: steps={steps}."
            self._command += f" steps={steps}"

    @cached_property
    def search_jobs(self) -> StudyJobs:
        return self._create_jobs(
            RunKey(*key, factors, design.SEARCH_SEED)
            for key in self._untuned_jobs
            for factors in design.SEARCH_GRID
        )

    def plan_search_stage(self) -> StudyStage:
        """Return the jobs that try every point of `design.SEARCH_GRID` with one seed."""
        return self._create_stage("the search", self.search_jobs)

    def plan_final_stage(self) -> StudyStage:
        """Return the jobs that run each method's best search point with `design.SEEDS`."""
        search_runs = _join_returns(self.search_jobs, load_and_record_runs(self.directory))
        return self._create_stage("the study", self._create_final_jobs(_select_best_factors(search_runs)))

    def update_report(self) -> Report:
        """Write the study's report from the runs that have finished, and return it."""
        loaded = load_and_record_runs(self.directory)
        search_runs = _join_returns(self.search_jobs, loaded)
        best_factors = _select_best_factors(search_runs)
        final_jobs = self._create_final_jobs(best_factors)
        final_runs = _join_returns(final_jobs, loaded)
        tables = {suite.name: _tabulate_returns(final_runs, suite) for suite in design.SUITES}
        returns: dict[str, ReturnsByMethod] = {suite: {} for suite in tables}
        for (suite, method), factors in best_factors.items():
            if (method, factors) in tables[suite]:
                returns[suite][method] = tables[suite][method, factors]
        tuned_jobs = {(key.suite, key.method): job for key, job in final_jobs.items()}
        tuned_settings = {key: to_record_settings(job) for key, job in tuned_jobs.items()}
        hint = self._describe_unscored_jobs(pd.concat([search_runs, final_runs]))
        report = build_study_report(returns, tuned_settings, loaded.list_failures(), self.warning, hint)
        write_report(report, self.directory)
        return report

    def _describe_unscored_jobs(self, runs: pd.DataFrame) -> str:
        hints = []
        if not runs["is_finished"].all():
            hints.append(
                f"To train the missing runs: {self._command}, with the same --out and no --draw-only."
            )
        if unscored_count := (runs["is_finished"] & runs["final_return"].isna()).sum():
            hints.append(f"In {unscored_count} of the finished runs no episode ended, so increase steps.")
        return " ".join(hints)

    def _create_stage(self, name: str, jobs: StudyJobs) -> StudyStage:
        jobs_by_name = {_format_run_name(key): job for key, job in jobs.items()}
        return StudyStage(name, self.directory, jobs_by_name, self.warning, self, list(jobs))

    def _create_final_jobs(self, best_factors: BestFactors) -> StudyJobs:
        return self._create_jobs(
            RunKey(suite, method, task, best_factors[suite, method], seed)
            for suite, method, task in self._untuned_jobs
            if (suite, method) in best_factors
            for seed in design.SEEDS
        )

    def _create_jobs(self, run_keys: Iterable[RunKey]) -> StudyJobs:
        margin_keys = {method.name: method.margin_keys for method in design.METHODS}
        jobs = {}
        for run in run_keys:
            values = flatten_dict(self._untuned_jobs[run.suite, run.method, run.task].model_dump())
            values.update(seed=run.seed, objective=None)  # a named objective implies its default margin
            factors = {key: run.factors.margin**exponent for key, exponent in margin_keys[run.method]}
            for key, factor in (factors | {"agent.learning_rate": run.factors.learning_rate}).items():
                values[key] = float(f"{values[key] * factor:.6g}")
            jobs[run] = RunSettings.model_validate(unflatten_dict(values))
        return jobs


@dataclass(frozen=True)
class StudyStage(JobBatch):
    study: Study
    run_keys: list[RunKey]  # in the order of `jobs`

    def update_report(self) -> Report:
        return self.study.update_report()


def _expand_jobs(suite: Suite, method: StudyMethod, overrides: Sequence[str]) -> list[RunSettings]:
    """Return the untuned settings of `method` on each task of `suite`."""
    agent_overrides = "" if method is design.PPO else design.HPO_OVERRIDES
    defaults = " ".join([design.SHARED_OVERRIDES, suite.overrides, agent_overrides, method.overrides]).split()
    by_key = {override.partition("=")[0]: override for override in [*defaults, *overrides]}
    jobs = plan_sweep([f"{suite.env_key}={','.join(suite.random_returns)}", *by_key.values()]).jobs
    if len(jobs) != len(suite.random_returns):
        raise UsageError("The study accepts only one value for steps.")
    return [job.settings for job in jobs]


def _join_returns(jobs: Mapping[RunKey, RunSettings], loaded: LoadedRuns) -> pd.DataFrame:
    """Return a row per job with its `RunKey` fields, `is_finished`, and `final_return` (NaN if none)."""
    final_returns = {
        compute_job_key(result.settings): result.finals.get("return", np.nan)
        for result in loaded.results.values()
    }
    job_keys = pd.Series([compute_job_key(to_record_settings(job)) for job in jobs.values()], dtype=object)
    return pd.DataFrame(list(jobs), columns=RunKey._fields).assign(
        is_finished=job_keys.isin(list(final_returns)), final_return=job_keys.map(final_returns).astype(float)
    )


def _tabulate_returns(runs: pd.DataFrame, suite: Suite) -> dict[tuple[str, TuningFactors], np.ndarray]:
    """Return the `[task, seed]` returns of each method and search point whose runs all have a score."""
    groups = runs[runs["suite"] == suite.name].groupby(["method", "factors"], sort=False)["final_return"]
    return {
        (method, TuningFactors(*factors)): returns.to_numpy().reshape(len(suite.random_returns), -1)
        for (method, factors), returns in groups
        if returns.notna().all()
    }


def _select_best_factors(search_runs: pd.DataFrame) -> BestFactors:
    """Return each method's completed search point with the highest mean normalized return."""
    best_factors: BestFactors = {}
    for suite in design.SUITES:
        scores = normalize_returns(_tabulate_returns(search_runs, suite), suite)
        for method, factors in sorted(scores, key=lambda key: -scores[key].mean()):
            best_factors.setdefault((suite.name, method), factors)
    return best_factors


def _format_run_name(run: RunKey) -> str:
    factors = {
        "rate_factor": round(run.factors.learning_rate, 2),
        "margin_factor": round(run.factors.margin, 2),
    }
    return format_job_names([{"task": run.task, "method": run.method, **factors, "seed": run.seed}])[0]
