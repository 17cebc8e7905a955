"""The paper's claims, and the rule that judges each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import partial
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from hpo_cli.reports.groups import CLASSIFIERS
from hpo_cli.reports.keys import get_budget_unit
from hpo_cli.reports.labels import format_objective
from hpo_cli.reports.results import RunResult
from hpo_cli.reports.statistics import (
    ERROR_RATE,
    can_reach_level,
    compute_required_seeds,
    is_greater,
    is_majority,
)
from hpo_cli.reports.tables import format_cell, format_list
from hpo_cli.settings.objective import VARIANTS

# "Matches" and "is close to" mean within this fraction of the other method's mean score.
EQUIVALENCE_MARGIN = 0.2
# L1 distances to the nearest optimal policy. The uniform policy is at 18.
OPTIMAL_L1 = 1e-3
CONVERGED_L1 = 1.0

GAMES = ("asterix", "breakout", "freeway")

# The runs of each (environment, method) whose seeds have all finished. A method is "ppo" or "hpo log wae".
Evidence = Mapping[tuple[str, str], Sequence[RunResult]]


class Verdict(StrEnum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not yet run"


class ClaimPart(NamedTuple):
    """One condition of a claim.

    `rule(contradiction_level, *runs)` takes the runs of `methods`, and returns a verdict and its evidence.
    """

    text: str
    env: str
    methods: tuple[str, ...]
    rule: Callable[..., tuple[Verdict, str]]
    test_count: int = 0  # the one-sided tests that can contradict it

    def judge_evidence(self, evidence: Evidence, contradiction_level: float) -> tuple[Verdict, str]:
        """Return the verdict and its evidence, or `NOT_RUN` if a method's runs are missing."""
        if missing := [method for method in self.methods if (self.env, method) not in evidence]:
            return Verdict.NOT_RUN, f"missing runs of {format_list(missing, 'methods')}"
        return self.rule(contradiction_level, *(evidence[self.env, method] for method in self.methods))


class Claim(NamedTuple):
    text: str
    parts: list[ClaimPart]

    def judge_parts(self, evidence: Evidence) -> list[tuple[Verdict, str]]:
        """Return each part's verdict and evidence.

        Support needs every test to pass, so each may use `ERROR_RATE`. Any one test can contradict the
        claim, so those tests divide it (Bonferroni).
        """
        contradiction_level = ERROR_RATE / max(sum(part.test_count for part in self.parts), 1)
        return [part.judge_evidence(evidence, contradiction_level) for part in self.parts]


def list_variant_labels(agent: str, *classifiers: str) -> tuple[str, ...]:
    """Return the method label of every variant of `agent` with each of `classifiers`."""
    return tuple(f"{agent} {classifier} {variant}" for classifier in classifiers for variant in VARIANTS)


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of `verdicts`. A claim is not judged until every part has been run."""
    worst_first = [Verdict.NOT_RUN, Verdict.CONTRADICTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED]
    return min(verdicts, key=worst_first.index)


def select_verdict(*, holds: bool, fails: bool) -> Verdict:
    """Return `SUPPORTED` if `holds`, else `CONTRADICTED` if `fails`, else `INCONCLUSIVE`."""
    return Verdict.SUPPORTED if holds else Verdict.CONTRADICTED if fails else Verdict.INCONCLUSIVE


def judge_ratio(
    first: np.ndarray, second: np.ndarray, low: float, high: float, contradiction_level: float
) -> tuple[Verdict, str]:
    """Judge whether the mean of the `[seed]` scores `first` is between `low` and `high` times `second`'s."""
    # In each pair, the claim says that the first sample is the greater.
    pairs = [([first], [low * second])] if isfinite(low) else []
    pairs += [([high * second], [first])] if isfinite(high) else []
    verdict = select_verdict(
        holds=all(is_greater(greater, lesser, ERROR_RATE) for greater, lesser in pairs),
        fails=any(is_greater(lesser, greater, contradiction_level) for greater, lesser in pairs),
    )
    means = f"{format_cell(first.mean())} against {format_cell(second.mean())}"
    evidence = f"{means} (n = {len(first)} and {len(second)})"
    if verdict == Verdict.INCONCLUSIVE and not can_reach_level([first], [second], contradiction_level):
        evidence += f"; a contradiction needs at least {compute_required_seeds(1, contradiction_level)} seeds"
    return verdict, evidence


RELATIONS = {
    "matches": (1 - EQUIVALENCE_MARGIN, 1 + EQUIVALENCE_MARGIN),
    "is close to": (1 - EQUIVALENCE_MARGIN, 1 + EQUIVALENCE_MARGIN),
    "matches or beats": (1 - EQUIVALENCE_MARGIN, inf),
    "beats": (1.0, inf),
    "is below": (-inf, 1.0),
}


def build_return_comparisons(method: str, relation: str, other: str, *games: str) -> list[ClaimPart]:
    """Return a part per game that asserts `relation` between the mean returns of `method` and `other`."""
    low, high = RELATIONS[relation]

    def judge_returns(
        level: float, first: Sequence[RunResult], second: Sequence[RunResult]
    ) -> tuple[Verdict, str]:
        verdict, evidence = judge_ratio(
            _get_final_scores(first, "return"), _get_final_scores(second, "return"), low, high, level
        )
        return verdict, f"mean return {evidence}"

    test_count = isfinite(low) + isfinite(high)
    return [
        ClaimPart(f"{method} {relation} {other} on {game}", game, (method, other), judge_returns, test_count)
        for game in games
    ]


def judge_all_optimal(_level: float, *methods: Sequence[RunResult]) -> tuple[Verdict, str]:
    """Judge whether every run ends below `OPTIMAL_L1`. These runs are deterministic, so there is no test."""
    worst = max(_get_final_scores(runs, "l1").max() for runs in methods)
    return select_verdict(
        holds=worst < OPTIMAL_L1, fails=worst >= OPTIMAL_L1
    ), f"largest final L1 distance {worst:.2g}"


def judge_most_converge(level: float, *methods: Sequence[RunResult]) -> tuple[Verdict, str]:
    """Judge whether more than half of `methods` converge, by a sign test of each (Bonferroni over them)."""
    converging_count, failing_count, undecided = 0, 0, []
    for runs in methods:
        has_converged = _get_final_scores(runs, "l1") < CONVERGED_L1
        if is_majority(has_converged, ERROR_RATE / len(methods)):
            converging_count += 1
        elif is_majority(~has_converged, level / len(methods)):
            failing_count += 1
        else:
            undecided.append(f"{format_objective(runs[0].settings)} {has_converged.sum()}/{len(runs)}")
    evidence = (
        f"of {len(methods)} methods, {converging_count} converge, {failing_count} do not "
        f"and {len(undecided)} are undecided"
    )
    if undecided:
        evidence += f" (runs that converge: {', '.join(undecided)})"
    half = len(methods) / 2
    return select_verdict(holds=converging_count > half, fails=failing_count >= half), evidence


def judge_some_do_not_converge(_level: float, runs: Sequence[RunResult]) -> tuple[Verdict, str]:
    """Judge whether any of `runs` ends at `CONVERGED_L1` or above."""
    count = int((_get_final_scores(runs, "l1") >= CONVERGED_L1).sum())
    evidence = f"{count} of {len(runs)} runs end at an L1 distance of {CONVERGED_L1:g} or more"
    return select_verdict(holds=count > 0, fails=count == 0), evidence


def judge_converges_sooner(
    find_time: Callable[[RunResult], float | None], level: float, *methods: Sequence[RunResult]
) -> tuple[Verdict, str]:
    """Judge whether the first of two `methods` has the lower mean of `find_time(run)`, None if censored."""
    times, remarks, is_censored = [], "", []
    for runs in methods:
        name, found = format_objective(runs[0].settings), [find_time(run) for run in runs]
        end = max(run.curves["l1"][0][-1] for run in runs)
        times.append(np.array([end if time is None else time for time in found]))
        is_censored.append(None in found)
        if censored_count := found.count(None):
            remarks += (
                f"; {censored_count} of the {len(runs)} runs of {name} never do and count as "
                f"{format_cell(end)}, so its true mean is higher"
            )
        if relapse_count := sum(
            time != find_last_crossing(run) for time, run in zip(found, runs, strict=True)
        ):
            remarks += (
                f"; {relapse_count} of the {len(runs)} runs of {name} rise above {CONVERGED_L1:g} again"
            )
    verdict, evidence = judge_ratio(times[0], times[1], *RELATIONS["is below"], level)
    # A censored mean is only a lower bound, so it cannot show that its method is the faster.
    if is_censored[0 if verdict == Verdict.SUPPORTED else 1]:
        verdict = Verdict.INCONCLUSIVE
    return verdict, f"mean {get_budget_unit(methods[0][0].settings)} {evidence}{remarks}"


def find_first_crossing(run: RunResult) -> float | None:
    """Return the first x at which the L1 distance is below `CONVERGED_L1`, or None if there is none."""
    return next((x for x, distance in zip(*run.curves["l1"], strict=True) if distance < CONVERGED_L1), None)


def find_last_crossing(run: RunResult) -> float | None:
    """Return the x from which the L1 distance stays below `CONVERGED_L1`, or None if it ends above."""
    x, distances = run.curves["l1"]
    start = max(
        (index + 1 for index, distance in enumerate(distances) if distance >= CONVERGED_L1), default=0
    )
    return x[start] if start < len(x) else None


def _get_final_scores(runs: Sequence[RunResult], measure: str) -> np.ndarray:
    return np.array([run.finals[measure] for run in runs])


CLAIMS = {
    "fig1": [
        Claim(
            "hpo ratio wae and hpo root wae match or beat ppo on asterix, breakout and freeway.",
            build_return_comparisons("hpo ratio wae", "matches or beats", "ppo", *GAMES)
            + build_return_comparisons("hpo root wae", "matches or beats", "ppo", *GAMES),
        ),
        Claim(
            "hpo log wae matches ppo on breakout and freeway, and is below it on asterix.",
            build_return_comparisons("hpo log wae", "matches", "ppo", "breakout", "freeway")
            + build_return_comparisons("hpo log wae", "is below", "ppo", "asterix"),
        ),
        Claim(
            "hpo square wae is close to a2c on asterix and breakout, and matches ppo on freeway.",
            build_return_comparisons("hpo square wae", "is close to", "a2c", "asterix", "breakout")
            + build_return_comparisons("hpo square wae", "matches", "ppo", "freeway"),
        ),
        Claim(
            "rainbow beats ppo on asterix, and is below it on breakout and freeway.",
            build_return_comparisons("rainbow", "beats", "ppo", "asterix")
            + build_return_comparisons("rainbow", "is below", "ppo", "breakout", "freeway"),
        ),
    ],
    "fig2": [
        Claim(
            "All five classifiers reach the optimal policy.",
            [
                ClaimPart(
                    f"tabular {name} reaches it in every variant",
                    "gridworld",
                    list_variant_labels("tabular", name),
                    judge_all_optimal,
                )
                for name in CLASSIFIERS
            ],
        )
    ],
    "fig3": [
        Claim(
            "Most hpo methods converge; some runs of hpo sub wae and of hpo sub wce do not.",
            [
                ClaimPart(
                    "most hpo methods converge",
                    "gridworld",
                    list_variant_labels("hpo", *CLASSIFIERS),
                    judge_most_converge,
                    1,
                ),
                *(
                    ClaimPart(
                        f"some runs of {method} do not", "gridworld", (method,), judge_some_do_not_converge
                    )
                    for method in ("hpo sub wae", "hpo sub wce")
                ),
            ],
        ),
        Claim(
            "hpo ratio wae (the paper's HPO-AM) converges slightly faster than ppo.",
            [
                ClaimPart(
                    f"hpo ratio wae {event} below {CONVERGED_L1:g} before ppo",
                    "gridworld",
                    ("hpo ratio wae", "ppo"),
                    partial(judge_converges_sooner, find_time),
                    test_count=1,
                )
                for event, find_time in (("first falls", find_first_crossing), ("stays", find_last_crossing))
            ],
        ),
    ],
}

_TEST_DESCRIPTION = (
    f"Two methods are compared by a one-sided permutation test over seeds. A test supports at the "
    f"{ERROR_RATE:.0%} level, and the tests that could contradict one claim divide that level (Bonferroni)."
)
# The rules above, as captions for the report.
RULE_DESCRIPTIONS = {
    "fig1": (
        "Each relation is a range for the first method's mean return, as a multiple of the second's: "
        f'"matches" and "is close to" are {1 - EQUIVALENCE_MARGIN:g} to {1 + EQUIVALENCE_MARGIN:g}, '
        f'"matches or beats" is above {1 - EQUIVALENCE_MARGIN:g}, "beats" is above 1 and "is below" is '
        "under 1. A part is supported if "
        "tests put the mean inside its range, contradicted if a test puts it outside, and otherwise "
        f"inconclusive. {_TEST_DESCRIPTION}"
    ),
    "fig2": (
        f"A part is supported if all four variants end at an L1 distance under {OPTIMAL_L1:g} from the "
        "nearest optimal policy, and otherwise contradicted. These runs are deterministic, so one seed is "
        "enough."
    ),
    "fig3": (
        f"A run has converged when its L1 distance from the nearest optimal policy is under "
        f"{CONVERGED_L1:g}. "
        "A method converges if a sign test, corrected for the number of methods, shows that most of its runs "
        'end converged, does not if it shows that most do not, and is otherwise undecided. "Most" is '
        "supported if more than half of the methods converge, and contradicted if half or more do not. "
        '"Some" needs one run. "Faster" is tested twice: on the episodes until a run first falls below the '
        f'threshold, and until it stays below. "Slightly" is not tested. {_TEST_DESCRIPTION}'
    ),
}
