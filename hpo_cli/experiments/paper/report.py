"""Builds the report of one of the paper's figures, with the verdicts on its claims."""

from collections import Counter
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import NamedTuple

from hpo_cli.experiments.paper.claims import (
    CLAIMS,
    CONVERGED_L1,
    RULE_DESCRIPTIONS,
    Evidence,
    Verdict,
    combine_verdicts,
)
from hpo_cli.experiments.paper.schedules import build_schedule_table, describe_schedules
from hpo_cli.reports.code_versions import describe_code_versions
from hpo_cli.reports.comparisons import build_score_table
from hpo_cli.reports.figures import Panel, draw_curves
from hpo_cli.reports.groups import MEASURE_LABELS, get_display_order, group_results
from hpo_cli.reports.keys import FlatSettings, compute_job_key, get_budget_unit, group_by
from hpo_cli.reports.labels import format_objective
from hpo_cli.reports.loading import ExcludedRun
from hpo_cli.reports.render import Report
from hpo_cli.reports.report import build_exclusion_table, describe_labels
from hpo_cli.reports.results import RunResult
from hpo_cli.reports.tables import Table, format_list

_CITATION = (
    'The paper is Yao et al., "Hinge Policy Optimization: Rethinking Policy Improvement and Reinterpreting '
    'PPO" (arXiv:2110.13799).'
)
_TITLES = {
    "fig1": "Figure 1: HPO and the baselines on MinAtar",
    "fig2": "Figure 2: tabular policies with true advantages",
    "fig3": "Figure 3: neural policies with estimated advantages",
}


class FigureLine(NamedTuple):
    """The planned seeds of one method on one environment."""

    settings: FlatSettings  # of the first planned seed
    results: Sequence[RunResult]
    missing_seeds: Sequence[int]

    @property
    def env(self) -> str:
        return self.settings["env.name"]

    @property
    def method(self) -> str:
        return format_objective(self.settings)


def build_figure_report(
    figure: str,
    jobs: Sequence[FlatSettings],
    finished: Mapping[str, RunResult],
    excluded: Sequence[ExcludedRun],
    warning: str,
) -> Report:
    """Plot a figure from the runs that have finished, and judge its claims.

    Args:
        figure: "fig1", "fig2" or "fig3".
        jobs: The settings of every planned job.
        finished: The available results, by `compute_job_key`.
        excluded: The runs to list as excluded.
        warning: How `jobs` differ from the paper's, or "".
    """
    measure = "return" if figure == "fig1" else "l1"
    lines = _match_results(jobs, finished, measure)
    results = [result for line in lines for result in line.results]
    warnings = [warning] if warning else []
    if len(results) < len(jobs):
        methods = format_list(
            list(dict.fromkeys(line.method for line in lines if line.missing_seeds)), "methods"
        )
        warnings.append(f"Incomplete: {len(results)} of {len(jobs)} runs, with seeds missing for {methods}.")
    schedule_note = describe_schedules(jobs)
    rendered_figure = draw_curves(
        figure,
        _TITLES[figure],
        _build_panels(lines, measure, CONVERGED_L1 if figure == "fig3" else None),
        warning=" ".join(warnings),
        use_std=figure == "fig3",
        footnote=schedule_note,
    )
    evidence = {(line.env, line.method): line.results for line in lines if not line.missing_seeds}
    claim_table, part_table = _build_claim_tables(figure, evidence, warning)
    # Label by the planned settings, so that a method has one name throughout the page.
    relabeled = [
        result.model_copy(update={"settings": {**line.settings, "seed": result.settings["seed"]}})
        for line in lines
        for result in line.results
    ]
    tables = [
        claim_table,
        part_table,
        build_score_table(group_results(relabeled), [measure]),
        build_schedule_table(jobs),
        _build_missing_table(lines),
        build_exclusion_table(excluded),
    ]
    core_time = _format_core_time(sum(result.seconds for result in results))
    notes = [
        *warnings,
        _CITATION,
        schedule_note,
        f"Finished runs: {len(results)}. Their training took {core_time}.",
        *describe_code_versions(results),
        describe_labels(jobs),
    ]
    summary = [_summarize_verdicts(claim_table)]
    return Report(_TITLES[figure], summary, notes, [rendered_figure], tables).drop_empty_sections()


def _match_results(
    jobs: Sequence[FlatSettings], finished: Mapping[str, RunResult], measure: str
) -> list[FigureLine]:
    """Group `jobs` by method and environment, each with the results that have `measure`."""
    scored = {key: run for key, run in finished.items() if measure in run.finals and measure in run.curves}
    lines = []
    for line_jobs in group_by(
        sorted(jobs, key=get_display_order), lambda job: compute_job_key({**job, "seed": None})
    ):
        seeds = {compute_job_key(job): job["seed"] for job in line_jobs}
        results = [scored[key] for key in seeds if key in scored]
        lines.append(FigureLine(line_jobs[0], results, [seeds[key] for key in seeds if key not in scored]))
    return lines


def _format_core_time(seconds: float) -> str:
    if seconds < 3600:
        return f"{seconds:.0f} core-seconds" if seconds < 120 else f"{seconds / 60:.0f} core-minutes"
    return f"{seconds / 3600:.1f} core-hours"


def _build_panels(lines: Sequence[FigureLine], measure: str, threshold: float | None) -> list[Panel]:
    """Return a panel per environment and variant, each with the baselines."""
    variants = list(filter(None, dict.fromkeys(line.settings["variant"] for line in lines)))
    panels = []
    for env in sorted({line.env for line in lines}):
        for variant in variants or [None]:
            selected = [
                line for line in lines if line.env == env and line.settings["variant"] in (variant, None)
            ]
            curves = {
                line.method: [result.curves[measure] for result in line.results]
                for line in selected
                if line.results
            }
            title = f"{env}, {variant}" if len(variants) > 1 else env
            unit = get_budget_unit(selected[0].settings)
            is_logarithmic = unit == "policy iterations"
            panels.append(
                Panel(title, unit, MEASURE_LABELS[measure], curves, env, is_logarithmic, threshold=threshold)
            )
    return panels


def _build_claim_tables(figure: str, evidence: Evidence, warning: str) -> tuple[Table, Table]:
    """Return the verdicts on the claims of `figure`, and on their parts."""
    claim_rows, part_rows = [], []
    for number, claim in enumerate(CLAIMS[figure], 1):
        outcomes = claim.judge_parts(evidence)
        claim_rows.append(
            [f"{number}. {claim.text}", combine_verdicts(verdict for verdict, _ in outcomes).value]
        )
        part_rows += [
            [f"{number}{letter}. {part.text}", verdict.value, explanation]
            for letter, part, (verdict, explanation) in zip(
                ascii_lowercase, claim.parts, outcomes, strict=False
            )
        ]
    caption = (
        "A claim is judged once all the runs of its parts have finished. It is supported if every part is, "
        "contradicted if any part is, and otherwise inconclusive."
    )
    if warning:
        caption = f"These verdicts are about this version, not the paper. {caption}"
    part_columns = ["part", "verdict", "grounds"]
    return (
        Table("claims", "The paper's claims", caption, ["claim", "verdict"], claim_rows),
        Table("claim_parts", "The claims, part by part", RULE_DESCRIPTIONS[figure], part_columns, part_rows),
    )


def _summarize_verdicts(claims: Table) -> str:
    counts = Counter(verdict for _, verdict in claims.rows)
    if len(claims.rows) == 1:
        return f"The paper's claim about this figure is {claims.rows[0][1]}."
    if len(counts) == 1:
        return f"The paper's {len(claims.rows)} claims about this figure are {claims.rows[0][1]}."
    phrases = [
        f"{count} {'is' if count == 1 else 'are'} {verdict}"
        for verdict in Verdict
        if (count := counts[verdict])
    ]
    return f"Of the paper's {len(claims.rows)} claims about this figure, {format_list(phrases, 'verdicts')}."


def _build_missing_table(lines: Sequence[FigureLine]) -> Table:
    rows = [
        [line.env, line.method, ",".join(map(str, line.missing_seeds))]
        for line in lines
        if line.missing_seeds
    ]
    caption = "The seeds that have not finished, are excluded, or completed no episode."
    return Table("missing", "Missing seeds", caption, ["task", "method", "seeds"], rows)
