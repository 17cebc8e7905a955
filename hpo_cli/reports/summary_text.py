"""The verdicts that open a report: which method leads on each task, and whether that is established."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from hpo_cli.reports.comparisons import RankedMethod, select_primary_measure
from hpo_cli.reports.groups import SeedGroup, group_by_task, sort_by_score
from hpo_cli.reports.keys import compute_job_key, drop_keys, get_budget_unit
from hpo_cli.reports.loading import ExcludedRun
from hpo_cli.reports.statistics import (
    ERROR_RATE,
    MIN_SEEDS,
    can_reach_level,
    compute_required_seeds,
    compute_significance_level,
    is_greater,
)
from hpo_cli.reports.tables import format_cell, format_list
from hpo_cli.utils.confidence_intervals import compute_mean_interval

MAX_SINGLE_METHOD_VERDICTS = 2


class Comparison(NamedTuple):
    """The methods on one task, or on all games of a suite."""

    quantity: str  # such as "mean return"
    measure: str
    ranked: Sequence[RankedMethod]  # the best first

    def describe_scope(self) -> str:
        """Return "On breakout" or "Across asterix and breakout"."""
        games = [group.task.label for group in self.ranked[0].games]
        return f"On {games[0]}" if len(games) == 1 else f"Across {format_list(games, 'games')}"

    def can_test_lead(self, other: RankedMethod, level: float) -> bool:
        """Return True if the leader and `other` have enough seeds to reach the one-sided `level`."""
        seed_count = min(method.count_seeds(self.measure) for method in (self.ranked[0], other))
        return seed_count >= MIN_SEEDS and can_reach_level(*self._get_samples(other), level)

    def is_lead_established(self, other: RankedMethod, level: float) -> bool:
        """Return True if the permutation test puts the leader ahead of `other` at the one-sided `level`."""
        return self.can_test_lead(other, level) and is_greater(*self._get_samples(other), level)

    def _get_samples(self, other: RankedMethod) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the two methods' samples, the one with the higher score first."""
        samples = self.ranked[0].get_samples(self.measure), other.get_samples(self.measure)
        return samples if self.measure == "return" else samples[::-1]


def describe_leads(
    groups: Sequence[SeedGroup], rankings: Sequence[Sequence[RankedMethod]], excluded: Sequence[ExcludedRun]
) -> tuple[list[str], str]:
    """Return a verdict for each ranking across games and for each task, and the rule behind them."""
    comparisons = [
        Comparison("interquartile mean of normalized returns", "return", ranked)
        for ranked in rankings
        if len(ranked) > 1 and len(ranked[0].games) > 1
    ]
    for task in group_by_task(groups):
        if scored := sort_by_score(task, measure := select_primary_measure(task)):
            ranked = [
                RankedMethod([group], compute_mean_interval(group.get_final_scores(measure)))
                for group in scored
            ]
            comparisons.append(Comparison(_describe_quantity(scored[0], measure), measure, ranked))
    if not comparisons:
        return ["No run has a score yet."], ""
    comparisons.sort(key=lambda comparison: len(comparison.ranked) == 1)
    # The leader is selected from the same scores, so every pair on the page counts as tested.
    pair_count = sum(comb(len(comparison.ranked), 2) for comparison in comparisons)
    level = compute_significance_level(pair_count)
    verdicts = [_describe_lead(comparison, level, excluded) for comparison in comparisons]
    single_count = sum(len(comparison.ranked) == 1 for comparison in comparisons)
    if single_count > MAX_SINGLE_METHOD_VERDICTS:
        verdicts[-single_count:] = [f"Each of {single_count} tasks has only one method, so none leads there."]
    return verdicts, _describe_rule(pair_count) if pair_count else ""


def _describe_rule(pair_count: int) -> str:
    correction = (
        f" / {pair_count}, for the {pair_count} comparisons here (Bonferroni)" if pair_count > 1 else ""
    )
    return (
        f"A lead is established if both methods have {MIN_SEEDS} or more seeds and a two-sided permutation "
        f"test gives p <= {ERROR_RATE:g}{correction}. The probability that any verdict on this page "
        f"separates two identical methods is at most {ERROR_RATE:.0%}, for any distribution of scores."
    )


def _describe_quantity(group: SeedGroup, measure: str) -> str:
    if measure == "spent":
        return f"mean {get_budget_unit(group.results[0].settings)} until stop_at or the budget's end"
    return "mean return" if measure == "return" else "mean L1 distance"


def _describe_lead(comparison: Comparison, level: float, excluded: Sequence[ExcludedRun]) -> str:
    leader, *others = comparison.ranked
    scope, best = comparison.describe_scope(), leader.score.value
    if not others:
        seeds = "one seed" if leader.score.n == 1 else f"{leader.score.n} seeds"
        score = f"{comparison.quantity} {format_cell(best)} over {seeds}"
        return f"{scope}, {leader.label} is the only method: {score}."
    if tied := [other.label for other in others if other.score.value == best]:
        names = format_list([leader.label, *tied], "methods")
        return f"{scope}, no method leads: {names} tie ({comparison.quantity} {format_cell(best)})."
    best_text, second_text = _format_distinct(best, others[0].score.value)
    scores = f"{comparison.quantity} {best_text}, against {second_text} for {others[0].label}"
    lead = f"{scope}, {leader.label} leads ({scores})"
    if unscored_count := _count_unscored_runs(leader, excluded):
        cause = f"{unscored_count} of its runs failed or gave no score"
        return f"{lead}, but that is not established, since {cause}."

    separated = [other.label for other in others if comparison.is_lead_established(other, level)]
    if len(separated) == len(others):
        return f"{lead}, and its lead{' over every other method' if len(others) > 1 else ''} is established."
    if separated:
        unseparated = format_list([other.label for other in others if other.label not in separated], "others")
        verdict = f"{lead}. Its lead is not established over {unseparated}, "
        verdict += f"only over {format_list(separated, 'others')}."
    else:
        verdict = (
            f"{lead}, but its lead{' over any other method' if len(others) > 1 else ''} is not established."
        )
    if all(comparison.can_test_lead(other, level) for other in others):
        return verdict
    return f"{verdict} {_describe_required_seeds(len(leader.games), level)}"


def _describe_required_seeds(task_count: int, level: float) -> str:
    if seed_count := compute_required_seeds(task_count, level):
        return f"Too few seeds: the test needs at least {seed_count} per method."
    return "This page has too many comparisons for any seed count: report the best methods alone."


def _format_distinct(first: float, second: float) -> tuple[str, str]:
    """Format two different numbers with enough digits that their texts differ."""
    longer = ((f"{first:.{digits}g}", f"{second:.{digits}g}") for digits in range(4, 18))
    return next(pair for pair in [(format_cell(first), format_cell(second)), *longer] if pair[0] != pair[1])


def _count_unscored_runs(method: RankedMethod, excluded: Sequence[ExcludedRun]) -> int:
    """Count the runs that failed or have no score. Without them, the mean of the others is biased."""
    jobs = {
        compute_job_key(drop_keys(group.results[0].settings, "seed", "backend")) for group in method.games
    }
    scored = {
        compute_job_key(drop_keys(result.settings, "backend"))
        for group in method.games
        for result in group.results
    }
    return sum(
        compute_job_key(drop_keys(run.settings, "seed", "backend")) in jobs
        and compute_job_key(drop_keys(run.settings, "backend")) not in scored  # unless a retry succeeded
        for run in excluded
        if run.state == "failed"
    ) + sum(
        len(group.results) - len(group.get_final_scores(select_primary_measure([group])))
        for group in method.games
    )
