"""The tables that compare methods: scores on each task, and rankings across games."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo_cli.reports.groups import MEASURE_LABELS, SeedGroup, group_by_task, sort_by_score
from hpo_cli.reports.keys import group_by
from hpo_cli.reports.statistics import MIN_SEEDS, compute_interquartile_mean, compute_win_fraction
from hpo_cli.reports.tables import Cell, Table
from hpo_cli.utils.confidence_intervals import Estimate, compute_mean_interval

MAX_PAIRWISE_METHODS = 10  # the win-rate table is quadratic in this
_MEASURE_DEFINITIONS = {
    "return": "A run's return is the mean over its training episodes in the last 10% of training.",
    "l1": "The L1 distance is from the final policy to the nearest optimal policy; lower is better.",
    "spent": "Budget used is the steps or episodes until stop_at was reached, or else the full budget.",
}


class RankedMethod(NamedTuple):
    games: list[SeedGroup]  # the method's runs on each game of a suite
    score: Estimate

    @property
    def label(self) -> str:
        return self.games[0].method.label

    def get_samples(self, measure: str) -> list[np.ndarray]:
        """Return one `[seed]` array of final scores per game."""
        return [group.get_final_scores(measure) for group in self.games]

    def count_seeds(self, measure: str = "return") -> int:
        """Return the seed count of the game with the fewest scores."""
        return min(map(len, self.get_samples(measure)))


def build_score_table(groups: Sequence[SeedGroup], measures: Sequence[str] = tuple(MEASURE_LABELS)) -> Table:
    """Return the mean and t-interval of each task, measure and method, best method first."""
    rows: list[list[Cell]] = []
    for task in group_by_task(groups):
        for measure in measures:
            for group in sort_by_score(task, measure):
                mean, low, high, n = compute_mean_interval(group.get_final_scores(measure))
                rows.append(
                    [group.task.label, MEASURE_LABELS[measure], group.method.label, n, mean, low, high]
                )
    used_labels = {row[1] for row in rows}
    definitions = [
        _MEASURE_DEFINITIONS[measure] for measure in measures if MEASURE_LABELS[measure] in used_labels
    ]
    caption = " ".join(["Mean over n seeds; low and high bound its 95% t-interval.", *definitions])
    columns = ["task", "measure", "method", "n", "mean", "low", "high"]
    return Table("scores", "Final scores", caption, columns, rows, heading_column_count=2)


def select_primary_measure(task: Sequence[SeedGroup]) -> str:
    """Return the measure to rank by. With `stop_at`, final returns are similar, so it is the budget used."""
    return next((measure for measure in ("spent", "return") if sort_by_score(task, measure)), "l1")


def group_by_suite(groups: Sequence[SeedGroup]) -> list[list[SeedGroup]]:
    """Partition the groups that are ranked by return into suites: tasks that differ only in the game."""
    tasks = [task for task in group_by_task(groups) if select_primary_measure(task) == "return"]
    scored = [group for task in tasks for group in task if len(group.get_final_scores("return"))]
    return group_by(scored, lambda group: group.task.suite)


def rank_methods(suite: Sequence[SeedGroup]) -> list[RankedMethod]:
    """Rank the methods that ran on every game of `suite` by the interquartile mean of normalized returns.

    On each game, the best method's mean maps to 1, and `min(0, lowest return)` maps to 0.
    """
    games = group_by_task(suite)
    by_method = group_by((group for game in games for group in game), lambda group: group.method.label)
    methods = [groups for groups in by_method if len(groups) == len(games)]
    normalized: list[list[np.ndarray]] = [[] for _ in methods]
    for game in zip(*methods, strict=True):
        samples = [group.get_final_scores("return") for group in game]
        offset = min(0, *(sample.min() for sample in samples))
        scale = max(sample.mean() for sample in samples) - offset
        for scores, sample in zip(normalized, samples, strict=True):
            scores.append((sample - offset) / (scale or 1))
    ranked = map(RankedMethod, methods, map(compute_interquartile_mean, normalized), strict=True)
    return sorted(ranked, key=lambda method: -method.score.value)


def build_ranking_table(
    ranked: Sequence[RankedMethod], suite: Sequence[SeedGroup], name_suffix: str
) -> Table:
    """Return each method's rank, interquartile mean and mean return per game."""
    rows: list[list[Cell]] = []
    for method in ranked:
        value, low, high, n = method.score
        rank = 1 + sum(other.score.value > value for other in ranked)
        rows.append(
            [
                rank,
                method.label,
                n,
                value,
                low,
                high,
                *(sample.mean() for sample in method.get_samples("return")),
            ]
        )
    caption = (
        "Each return is divided by the best mean on its game. The IQM (interquartile mean) is the mean of "
        "the middle 50% of a method's n normalized scores; low and high bound its 95% stratified bootstrap "
        "interval. The remaining columns are mean returns."
    )
    if any(sample.min() < 0 for method in ranked for sample in method.get_samples("return")):
        caption += " On a game with negative returns, the lowest return is subtracted before dividing."
    if any(method.count_seeds() < MIN_SEEDS for method in ranked):
        caption += f" An interval needs {MIN_SEEDS} seeds on every game."
    if any(
        len(sample) > method.count_seeds() for method in ranked for sample in method.get_samples("return")
    ):
        caption += " The IQM uses the method's minimum seed count on every game."
    if unranked_count := len({group.method.label for group in suite}) - len(ranked):
        caption += f" Methods that did not run on every game are not ranked: {unranked_count} here."
    columns = ["rank", "method", "n", "IQM", "low", "high", *(group.task.label for group in ranked[0].games)]
    return Table(f"ranking{name_suffix}", "Ranking across games", caption, columns, rows)


def build_win_rate_table(ranked: Sequence[RankedMethod], name_suffix: str) -> Table:
    """Return the pairwise win rates of the best methods. It has no rows if no pair has enough seeds."""
    methods = ranked[:MAX_PAIRWISE_METHODS]
    samples = [method.get_samples("return") for method in methods]
    win_rates = [
        [np.nan if first is second else compute_win_fraction(first, second) for second in samples]
        for first in samples
    ]
    rows: list[list[Cell]] = [
        [method.label, sum(map(len, method_samples)), *row]
        for method, method_samples, row in zip(methods, samples, win_rates, strict=True)
    ]
    games = ", ".join(group.task.label for group in ranked[0].games)
    caption = (
        "The fraction of pairs of runs in which the row's method has the higher return, averaged over "
        f"{games}. It describes these n runs and is not a prediction. An empty cell has too few seeds."
    )
    if len(ranked) > len(methods):
        caption += f" Only the best {len(methods)} of {len(ranked)} methods."
    columns = ["method", "n", *(method.label for method in methods)]
    rows = [] if np.isnan(win_rates).all() else rows
    return Table(f"chances{name_suffix}", "Pairwise win rates", caption, columns, rows, is_collapsed=True)
