"""Builds the text, figures and tables of `hpo report` from loaded runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hpo_cli.errors import UsageError
from hpo_cli.reports import comparisons
from hpo_cli.reports.canvas import RenderedFigure
from hpo_cli.reports.code_versions import describe_code_versions
from hpo_cli.reports.differences import build_difference_tables, build_label_table
from hpo_cli.reports.figures import draw_curves
from hpo_cli.reports.groups import SeedGroup, group_by_task, group_results
from hpo_cli.reports.heat_maps import build_heat_maps, draw_heat_maps
from hpo_cli.reports.keys import CODE_KEYS, FlatSettings
from hpo_cli.reports.labels import format_objective
from hpo_cli.reports.loading import ExcludedRun, LoadedRuns
from hpo_cli.reports.panels import build_curve_panels, build_objective_panels, get_loss_profile
from hpo_cli.reports.render import Report
from hpo_cli.reports.settings_tables import build_settings_tables
from hpo_cli.reports.summary_text import describe_leads
from hpo_cli.reports.tables import Table, format_list
from hpo_cli.runs.csv_logs import read_metrics
from hpo_cli.settings.objective import VARIANTS

MAX_PANELS = 24
MAX_COLUMNS = 4
_CLASSIFIER_FORMULAS = {
    "ratio": "p/q - 1",
    "log": "log(p/q)",
    "root": "sqrt(p/q) - 1",
    "sub": "p - q",
    "square": "(p/q)^2 - 1",
}
_OBJECTIVES_CAPTION = (
    "One sample's loss as a function of its probability ratio, for an advantage of +1 (a positive label) "
    "and of -1. Training moves the ratio toward lower loss. The gradient is zero where a curve is flat."
)


def build_report(loaded: LoadedRuns, tags: Sequence[str] = ()) -> Report:
    """Return a report that compares the `loaded` runs and also plots the logged scalars `tags`."""
    _check_tags(loaded, tags)
    results = list(loaded.results.values())
    groups = group_results(results)
    tables, rankings = [], []
    for number, suite in enumerate(comparisons.group_by_suite(groups), 1):
        ranked, name_suffix = comparisons.rank_methods(suite), f"-{number}" if number > 1 else ""
        rankings.append(ranked)
        if ranked and len(ranked[0].games) > 1:
            tables.append(comparisons.build_ranking_table(ranked, suite, name_suffix))
        if len(ranked) > 1:
            tables.append(comparisons.build_win_rate_table(ranked, name_suffix))
    excluded = loaded.excluded + [
        ExcludedRun(path, "no score", "no episode ended")
        for path, result in loaded.results.items()
        if not result.finals
    ]
    ranked_labels = [method.label for ranked in rankings for method in ranked]
    tables += [
        comparisons.build_score_table(groups),
        *build_difference_tables(groups),
        build_label_table(groups, ranked_labels),
        *build_settings_tables(groups, ranked_labels),
        _build_code_table(loaded),
        build_exclusion_table(excluded),
    ]
    tables.sort(key=lambda table: table.is_collapsed)

    summary, rule = describe_leads(groups, rankings, excluded)
    run_counts = f"Runs scored: {sum(bool(result.finals) for result in results)}."
    if state_counts := Counter(run.state for run in excluded):
        run_counts += f" Excluded: {', '.join(f'{count} {state}' for state, count in state_counts.items())}."
    figures, truncation_note = _draw_figures(groups, tags)
    notes = [
        run_counts,
        *describe_code_versions(results),
        *_describe_missing_tags(groups, tags),
        rule,
        truncation_note,
        describe_labels([group.method.settings for group in groups]),
    ]
    names = {str(result.settings.get("name") or "") for result in results}
    title = (len(names) == 1 and names.pop()) or "Report"
    return Report(title, summary, notes, figures, tables).drop_empty_sections()


def build_exclusion_table(excluded: Sequence[ExcludedRun]) -> Table:
    """Return the path, state and cause of each excluded run."""
    rows = [[str(run.path), run.state, run.reason] for run in excluded]
    return Table("left_out", "Excluded runs", "These runs are not scored.", ["run", "state", "cause"], rows)


def describe_labels(methods: Sequence[FlatSettings]) -> str:
    """Return sentences that define the classifiers and variants in the labels of `methods`."""
    variant_methods = [method for method in methods if method.get("variant") and not method.get("objective")]
    used_variants = {method["variant"] for method in variant_methods}
    definitions = [
        f"{variant} is the {margin} margin with {weight} weights"
        for variant, (margin, weight) in VARIANTS.items()
        if variant in used_variants
    ]
    if not definitions:
        return ""
    example = format_objective(variant_methods[0])
    text = f"In {example}, the agent is followed by its classifier and variant: {'; '.join(definitions)}."
    classifiers = {method.get("classifier.name") for method in variant_methods}
    if formulas := [
        f"{name} is {formula}" for name, formula in _CLASSIFIER_FORMULAS.items() if name in classifiers
    ]:
        text += (
            " A classifier scores the change from an action's old probability q to its new probability p: "
            f"{'; '.join(formulas)}."
        )
    return text


def _draw_figures(groups: Sequence[SeedGroup], tags: Sequence[str]) -> tuple[list[RenderedFigure], str]:
    """Return the figures, and a note if any of them has more than `MAX_PANELS` panels."""
    tasks = group_by_task(groups)
    curves = [panel for task in tasks for panel in build_curve_panels(task, tags)]
    heat_maps = [heat_map for task in tasks for heat_map in build_heat_maps(task)]
    objectives = list(build_objective_panels(groups))
    figures = []
    if curves:
        panels_per_task = len({panel.y_label for panel in curves})
        column_count = panels_per_task if tags and panels_per_task <= MAX_COLUMNS else None
        figures.append(
            draw_curves("curves", "Learning curves", curves[:MAX_PANELS], column_count=column_count)
        )
    if heat_maps:
        figures.append(draw_heat_maps("grid", "Classifiers and variants", heat_maps[:MAX_PANELS]))
    if objectives:
        caption = _OBJECTIVES_CAPTION
        if omitted := sorted({group.method.label for group in groups if not get_loss_profile(group)}):
            caption += f" Omitted, since their runs store no loss curve: {format_list(omitted, 'methods')}."
        panels = objectives[:MAX_PANELS]
        figures.append(
            draw_curves(
                "objectives", "Objectives", panels, column_count=2, caption=caption, style_reference=curves
            )
        )
    if max(len(curves), len(heat_maps), len(objectives)) > MAX_PANELS:
        return figures, f"A figure shows only its first {MAX_PANELS} panels. The tables list every score."
    return figures, ""


def _check_tags(loaded: LoadedRuns, tags: Sequence[str]) -> None:
    loaded_tags = {tag for result in loaded.results.values() for tag in result.metrics}
    if not loaded.results or not (unknown_tags := [tag for tag in tags if tag not in loaded_tags]):
        return
    run_directories = [path for path in loaded.results if path.is_dir()]
    message = f"No finished run has values for the tag {unknown_tags[0]}."
    if available_tags := sorted(loaded_tags.union(*map(read_metrics, run_directories))):
        message += f" Available tags: {', '.join(available_tags)}."
    if len(run_directories) < len(loaded.results):
        message += " A record has only the tags that --metric named when --records wrote it."
    raise UsageError(message)


def _describe_missing_tags(groups: Sequence[SeedGroup], tags: Sequence[str]) -> Iterator[str]:
    for tag in tags:
        if labels := {
            group.method.label for group in groups if len(group.get_curves(tag)) < len(group.results)
        }:
            yield f"Some or all runs of {format_list(sorted(labels), 'methods')} have no {tag}."


def _build_code_table(loaded: LoadedRuns) -> Table:
    """Return an example run for each code digest in the labels, so that the reader can identify the code."""
    examples = {
        f"{key.rpartition('.')[2]}={result.settings[key]}": str(path)
        for path, result in loaded.results.items()
        for key in CODE_KEYS
        if key in result.settings
    }
    caption = "One example run for each code digest in the labels."
    return Table("code", "Code versions", caption, ["code", "run"], list(examples.items()))
