"""Builds the study's report and its figure."""

from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpo_cli.experiments.study import design
from hpo_cli.experiments.study.analysis import Difference, ReturnsByMethod, compare_with_baselines
from hpo_cli.reports.canvas import RC_PARAMS, RenderedFigure, encode_figure, finalize_figure
from hpo_cli.reports.figures import Tile
from hpo_cli.reports.keys import FlatSettings
from hpo_cli.reports.loading import ExcludedRun
from hpo_cli.reports.render import Report
from hpo_cli.reports.report import build_exclusion_table
from hpo_cli.reports.tables import Cell, Table, format_list

_TITLE = "Which parts of the objective matter"
_VERDICT_COLORS = {"better": "#0072B2", "worse": "#D55E00", "negligible": "#000000", "unsettled": "#999999"}
_SCALE_CAPTION = (
    "On each task a random policy scores 0 and the average method 1. Differences are between means over a"
    " suite's tasks, with simultaneous 95% permutation intervals (Bonferroni)."
)
_COLOR_CAPTION = "Blue is better, orange worse, black negligible (within the band) and hollow gray unsettled."

Differences = Mapping[str, Mapping[str, Difference]]  # by suite and method
TunedSettings = Mapping[tuple[str, str], FlatSettings]  # by suite and method


def build_study_report(
    returns: Mapping[str, ReturnsByMethod],
    tuned_settings: TunedSettings,
    excluded: Sequence[ExcludedRun],
    warning: str,
    recovery_hint: str,
) -> Report:
    """Compare each method with its baseline and with PPO.

    Args:
        returns: By suite, the returns of the methods whose final runs all have a score.
        tuned_settings: The settings that the search selected.
        excluded: The runs to list as excluded.
        warning: How the jobs differ from the study's design, or "".
        recovery_hint: How to obtain the missing scores, or "".
    """
    baselines = {method.name: method.baseline for method in design.METHODS if method is not design.BASE}
    ppo_baselines = {method.name: design.PPO.name for method in design.METHODS if method is not design.PPO}
    effects = compare_with_baselines(returns, baselines)
    ppo_differences = compare_with_baselines(returns, ppo_baselines)
    missing_notes = [_describe_missing_methods(suite, returns[suite]) for suite in returns]
    warning = " ".join(filter(None, [warning, *missing_notes]))
    tables = [
        _build_difference_table("effects", "Each change, against the method without it", effects, baselines),
        _build_difference_table("against_ppo", "Each method against PPO", ppo_differences, ppo_baselines),
        *(_build_return_table(suite, returns[suite.name], tuned_settings) for suite in design.SUITES),
        build_exclusion_table(excluded),
    ]
    summary = [
        _summarize_suite(suite, effects[suite], ppo_differences[suite]) for suite in effects if effects[suite]
    ]
    figure = _draw_effects(effects, baselines, warning)
    return Report(_TITLE, summary, [warning, recovery_hint], [figure], tables).drop_empty_sections()


def _describe_missing_methods(suite: str, returns: ReturnsByMethod) -> str:
    missing = [method.name for method in design.METHODS if method.name not in returns]
    return (
        f"{suite} is incomplete: scores of {format_list(missing, 'methods')} are missing." if missing else ""
    )


def _summarize_suite(
    suite: str, effects: Mapping[str, Difference], ppo_differences: Mapping[str, Difference]
) -> str:
    def format_methods(differences: Mapping[str, Difference], verdict: str) -> str:
        methods = [method for method, difference in differences.items() if difference.verdict == verdict]
        return format_list(methods, "methods", max_count=6) or "none"

    verdicts = "; ".join(f"{verdict}: {format_methods(effects, verdict)}" for verdict in _VERDICT_COLORS)
    ppo_note = f" Shown to beat PPO: {format_methods(ppo_differences, 'better')}." if ppo_differences else ""
    return f"On {suite}, {verdicts}.{ppo_note}"


def _build_difference_table(
    name: str, title: str, differences: Differences, baselines: Mapping[str, str]
) -> Table:
    rows: list[list[Cell]] = [
        [suite, method, baselines[method], *difference, difference.verdict]
        for suite, by_method in differences.items()
        for method, difference in by_method.items()
    ]
    columns = ["suite", "method", "against", "difference", "low", "high", "verdict"]
    return Table(name, title, _SCALE_CAPTION, columns, rows, heading_column_count=1)


def _build_return_table(
    suite: design.Suite, returns: ReturnsByMethod, tuned_settings: TunedSettings
) -> Table:
    def build_row(method: design.StudyMethod) -> list[Cell]:
        settings = tuned_settings[suite.name, method.name]
        margin = " ".join(f"{key}={settings[key]:g}" for key, _ in method.margin_keys)
        return [method.name, settings["agent.learning_rate"], margin, *returns[method.name].mean(1).tolist()]

    rows = [build_row(method) for method in design.METHODS if method.name in returns]
    caption = f"The values that the search selected, and the mean final return of {len(design.SEEDS)} seeds."
    columns = ["method", "learning rate", "margin", *suite.random_returns]
    return Table(
        f"returns_{suite.name.lower()}", f"Returns on {suite.name}", caption, columns, rows, is_collapsed=True
    )


def _draw_effects(effects: Differences, baselines: Mapping[str, str], warning: str) -> RenderedFigure:
    height, tiles = 1.2 + 0.22 * len(baselines), []
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure((1.6 + 3.3 * len(effects), height + 1), layout="constrained")
        figure.suptitle(f"{_TITLE}\n{warning}".strip(), fontsize=10, fontweight="bold", wrap=True)
        all_axes = figure.subplots(1, len(effects), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (suite, differences) in zip(all_axes, effects.items(), strict=True):
            _draw_intervals(axes, differences, baselines)
            axes.set_title(suite)
            tile_figure = Figure((4, height), layout="constrained")
            _draw_intervals(tile_figure.add_subplot(), differences, baselines)
            tiles.append(Tile(suite, encode_figure(tile_figure, "png"), {}))
        return finalize_figure(figure, "study", _TITLE, f"{_SCALE_CAPTION} {_COLOR_CAPTION}", tiles)


def _draw_intervals(axes: Axes, differences: Mapping[str, Difference], baselines: Mapping[str, str]) -> None:
    methods = list(baselines)
    labels = [
        method if baseline == design.BASE.name else f"{method} (vs {baseline})"
        for method, baseline in baselines.items()
    ]
    axes.axvspan(-design.NEGLIGIBLE_DIFFERENCE, design.NEGLIGIBLE_DIFFERENCE, color="#eeeeee")
    axes.axvline(0, color="#555555", linewidth=0.6)
    for method, difference in differences.items():
        row, color = methods.index(method), _VERDICT_COLORS[difference.verdict]
        axes.plot([difference.low, difference.high], [row, row], color=color)
        is_hollow = difference.verdict == "unsettled"
        axes.plot(difference.value, row, "o", color=color, fillstyle="none" if is_hollow else "full")
    axes.set_yticks(range(len(methods)), labels)
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel="gain over the base")
