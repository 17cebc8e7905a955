import numpy as np
import pytest

from hpo_cli.experiments.paper.claims import (
    CLAIMS,
    CLASSIFIERS,
    RELATIONS,
    Verdict,
    combine_verdicts,
    judge_ratio,
    list_variant_labels,
)
from hpo_cli.reports.results import RunResult

NOISE = np.array([-1, -0.5, 0, 0.5, 1])
SETTINGS = {"env.name": "gridworld", "agent.name": "hpo", "seed": 0, "steps": None, "episodes": 1000}


def build_results(finals, converged_at=500):
    curves = [{"l1": ([0, converged_at + 10 * seed, 1000], [18, l1, l1])} for seed, l1 in enumerate(finals)]
    return [
        RunResult(settings=SETTINGS, seconds=1, finals={"l1": l1}, curves=curve)
        for l1, curve in zip(finals, curves, strict=True)
    ]


def judge_claim(claim, methods):
    evidence = {("gridworld", method): results for method, results in methods.items()}
    return claim.judge_parts(evidence)


def list_verdicts(claim, methods):
    return [verdict for verdict, _ in judge_claim(claim, methods)]


@pytest.mark.parametrize(
    ("relation", "mean", "noise", "verdict"),
    [
        ("matches", 105, 5, "supported"),
        ("matches", 100, 60, "inconclusive"),
        ("matches", 80, 5, "inconclusive"),
        ("matches", 60, 5, "contradicted"),
        ("is close to", 150, 5, "contradicted"),
        ("matches or beats", 300, 5, "supported"),
        ("matches or beats", 90, 2, "supported"),
        ("matches or beats", 60, 5, "contradicted"),
        ("beats", 110, 2, "supported"),
        ("beats", 101, 5, "inconclusive"),
        ("beats", 90, 2, "contradicted"),
        ("is below", 90, 2, "supported"),
        ("is below", 110, 0, "contradicted"),
        ("is below", 100, 0, "inconclusive"),
    ],
)
def test_ratio_verdict_against_score_of_100(relation, mean, noise, verdict):
    assert judge_ratio(mean + noise * NOISE, 100 + noise * NOISE, *RELATIONS[relation], 0.01)[0] == verdict


def test_single_seed_is_inconclusive():
    assert judge_ratio(np.array([100.0]), np.array([1.0]), *RELATIONS["beats"], 0.01)[0] == "inconclusive"


def test_equivalence_test_has_75_percent_power_with_five_seeds():
    pairs = np.random.default_rng(0).normal(1, 0.1, (500, 2, 5))
    passed = [judge_ratio(*pair, *RELATIONS["matches"], 0.01)[0] == "supported" for pair in pairs]
    assert np.mean(passed) == pytest.approx(0.75, abs=0.05)


def test_claim_takes_worst_verdict_of_its_parts():
    assert combine_verdicts([Verdict.SUPPORTED, Verdict.INCONCLUSIVE]) == "inconclusive"
    assert combine_verdicts([Verdict.INCONCLUSIVE, Verdict.CONTRADICTED]) == "contradicted"
    assert combine_verdicts([Verdict.CONTRADICTED, Verdict.NOT_RUN]) == "not yet run"


def test_classifier_must_be_optimal_in_all_variants():
    methods = {label: build_results([1e-8]) for label in list_variant_labels("tabular", *CLASSIFIERS)} | {
        "tabular sub wae": build_results([0.01])
    }
    del methods["tabular log ce"]
    expected = ["supported", "not yet run", "supported", "contradicted", "supported"]
    assert list_verdicts(CLAIMS["fig2"][0], methods) == expected


@pytest.mark.parametrize(
    ("converging_count", "undecided_count", "verdict"),
    [(11, 0, "supported"), (10, 1, "inconclusive"), (10, 0, "contradicted")],
)
def test_most_methods_means_more_than_half(converging_count, undecided_count, verdict):
    means = (
        [0.3] * converging_count + [1.0] * undecided_count + [3.0] * (20 - converging_count - undecided_count)
    )
    methods = {
        label: build_results(mean + 0.2 * np.tile(NOISE, 2))
        for label, mean in zip(list_variant_labels("hpo", *CLASSIFIERS), means, strict=True)
    }
    actual, explanation = judge_claim(CLAIMS["fig3"][0], methods)[0]
    assert actual == verdict
    assert (
        f"of 20 methods, {converging_count} converge, {20 - converging_count - undecided_count} do not "
        f"and {undecided_count} are undecided" in explanation
    )


def test_some_runs_means_at_least_one():
    methods = {"hpo sub wae": build_results([0.1, 0.1, 2.0]), "hpo sub wce": build_results([0.1, 0.1, 0.9])}
    assert list_verdicts(CLAIMS["fig3"][0], methods)[1:] == ["supported", "contradicted"]


@pytest.mark.parametrize(
    ("ppo", "verdict"),
    [
        (build_results([0.1] * 5, 600), "supported"),
        (build_results([0.1] * 5, 400), "contradicted"),
        (build_results([5] * 5), "supported"),
    ],
)
def test_faster_means_fewer_episodes_to_converge(ppo, verdict):
    assert (
        list_verdicts(CLAIMS["fig3"][1], {"hpo ratio wae": build_results([0.5] * 5), "ppo": ppo})
        == [verdict] * 2
    )


def test_censored_runs_are_reported_and_prevent_support():
    stalled = build_results([0.5] * 4 + [5], converged_at=100)
    [(verdict, explanation), _] = judge_claim(
        CLAIMS["fig3"][1], {"hpo ratio wae": stalled, "ppo": build_results([0.1] * 5, 900)}
    )
    assert verdict == "inconclusive"
    assert "1 of the 5 runs of hpo never do and count as 1000" in explanation


def test_run_that_rises_above_the_threshold_again_counts_from_its_last_crossing():
    curve = ([0, 100, 200, 900, 1000], [18, 0.5, 2, 0.5, 0.5])
    relapsing = [RunResult(settings=SETTINGS, seconds=1, finals={"l1": 0.5}, curves={"l1": curve})] * 5
    first, last = judge_claim(
        CLAIMS["fig3"][1], {"hpo ratio wae": relapsing, "ppo": build_results([0.1] * 5)}
    )
    assert (first[0], last[0]) == ("supported", "contradicted")
    assert "100 against 520" in first[1] and "5 of the 5 runs of hpo rise above 1 again" in first[1]
    assert "900 against 520" in last[1]


def test_tests_that_can_contradict_a_claim_divide_the_error_rate():
    # The claim's six tests need p <= 0.05 / 6, so at most 2 of the 252 permutations.
    def judge_first_part(scores):
        evidence = {
            ("asterix", method): [
                RunResult(settings=SETTINGS, seconds=1, finals={"return": score}, curves={})
                for score in returns
            ]
            for method, returns in {"hpo ratio wae": scores, "ppo": [100, 125, 150, 175, 200]}.items()
        }
        return CLAIMS["fig1"][0].judge_parts(evidence)[0][0]

    assert judge_first_part([10, 20, 30, 40, 81]) == "contradicted"
    assert judge_first_part([10, 20, 30, 81, 101]) == "inconclusive"
