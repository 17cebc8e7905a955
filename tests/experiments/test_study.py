import csv
import shutil
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest

from hpo_cli.experiments.jobs import to_record_settings
from hpo_cli.experiments.study import design
from hpo_cli.experiments.study.analysis import Difference, estimate_difference
from hpo_cli.experiments.study.design import TuningFactors
from hpo_cli.experiments.study.plan import Study
from hpo_cli.reports.records import write_record
from hpo_cli.reports.results import RunResult
from hpo_cli.utils.dicts import flatten_dict

UNIT_WEIGHTS = next(method for method in design.METHODS if method.name == "unit weights")


@pytest.fixture
def small_design(monkeypatch):
    monkeypatch.setattr(design, "SUITES", design.SUITES[:1])
    monkeypatch.setattr(design, "METHODS", (design.BASE, UNIT_WEIGHTS, design.PPO))


def test_interval_equals_a_full_enumeration_at_the_corrected_level():
    first, second = np.random.default_rng(0).exponential([[0.2], [1], [3]], (2, 3, 3))
    _, low, high = estimate_difference(first, second, comparison_count=4)

    def compute_exact_p_value(greater, lesser):
        sums = [list(map(sum, combinations(scores, 3))) for scores in np.hstack([greater, lesser])]
        return np.mean([sum(parts) >= greater.sum() - 1e-12 for parts in product(*sums)])

    level = 0.05 / 4 / 2
    assert (
        compute_exact_p_value(first - low, second)
        <= level
        < compute_exact_p_value(first - low - 1e-6, second)
    )
    assert (
        compute_exact_p_value(second, first - high)
        <= level
        < compute_exact_p_value(second, first - high + 1e-6)
    )


def test_equal_constant_scores_are_not_separated():
    assert estimate_difference(np.ones((3, 5)), np.ones((3, 5)), comparison_count=4) == (0, 0, 0)


def test_verdict_follows_from_interval():
    intervals = [(0.01, 0.09), (0.01, 0.2), (-0.3, -0.2), (-0.01, 0.2)]
    verdicts = [Difference(0, *interval).verdict for interval in intervals]
    assert verdicts == ["negligible", "better", "worse", "unsettled"]


def test_methods_change_only_objective_and_search_jobs_are_distinct(monkeypatch, tmp_path):
    monkeypatch.setattr(
        design, "SUITES", [design.SUITES[1]._replace(random_returns={"MountainCar-v0": -200})]
    )
    jobs = Study([], tmp_path).search_jobs
    assert len({repr(job) for job in jobs.values()}) == 20 * 5
    base, *others = (
        flatten_dict(job.model_dump()) for run_key, job in jobs.items() if run_key.factors == (1, 1)
    )
    changed = {key for other in others for key in base.keys() & other.keys() if other[key] != base[key]}
    assert {key for key in changed if not key.startswith(("classifier", "margin", "weight", "loss"))} == {
        *("variant", "agent.name", "agent.critic", "agent.labels")
    }


def test_search_selects_best_factors_and_report_is_built_from_records(small_design, tmp_path, hpo):
    def record_stage(stage, get_score):
        for run_key, job in zip(stage.run_keys, stage.jobs.values(), strict=True):
            result = RunResult(
                settings=to_record_settings(job), seconds=1, finals={"return": get_score(run_key)}, curves={}
            )
            write_record(result, stage.directory / "records")

    study = Study([], tmp_path)
    best = {"base": TuningFactors(3, 1), "unit weights": TuningFactors(1, 2), "PPO": TuningFactors(1, 1 / 2)}
    record_stage(study.plan_search_stage(), lambda run_key: 10 + (run_key.factors == best[run_key.method]))
    final = study.plan_final_stage()
    assert not study.plan_search_stage().list_pending_jobs() and len(final.list_pending_jobs()) == 3 * 3 * 5
    tuned = {run_key.method: job for run_key, job in zip(final.run_keys, final.jobs.values(), strict=True)}
    assert tuned["base"].agent.learning_rate == 0.009
    assert (tuned["unit weights"].margin.epsilon, tuned["PPO"].agent.clip_range) == (0.4, 0.1)

    record_stage(final, lambda run_key: (12 if run_key.method == "unit weights" else 20) + run_key.seed / 10)
    result = hpo("reproduce", "study", "--out", tmp_path, "--draw-only")
    assert "better: none; worse: unit weights; negligible: PPO" in result.out
    assert "Shown to beat PPO: none" in result.out
    rows = list(csv.DictReader((tmp_path / "study" / "effects.csv").read_text().splitlines()))
    gains = np.mean([12.2, 20.2, 20.2]) - np.array([0.5, 0.38, 4.2])
    assert float(rows[0]["difference"]) == pytest.approx(np.mean(-8 / gains))
    assert "| PPO | 0.00300 | agent.clip\\_range=0.1 |" in (tmp_path / "study" / "report.md").read_text()

    (damaged,) = (tmp_path / "study" / "records").glob("asterix-ppo-3-*")
    damaged.write_text("{")
    hpo("reproduce", "study", "--out", tmp_path, "--draw-only")
    page = (tmp_path / "study" / "report.md").read_text()
    assert (
        "scores of PPO are missing" in page and damaged.name in page and len(final.list_pending_jobs()) == 1
    )


def test_recovery_hint_distinguishes_missing_from_unscored_runs(small_design, tmp_path, hpo):
    command = "reproduce", "study", "steps=2e4", "--out", tmp_path, "--draw-only"
    search = Study(["steps=2e4"], tmp_path).plan_search_stage()
    *others, last = (
        RunResult(settings=to_record_settings(job), seconds=1, finals={}, curves={})
        for job in search.jobs.values()
    )
    for result in others:
        write_record(result, search.directory / "records")
    assert "missing runs: hpo reproduce study steps=20000," in " ".join(hpo(*command).out.split())

    write_record(last, search.directory / "records")
    hint = " ".join(hpo(*command).out.split())
    assert "In 45 of the finished runs no episode ended" in hint and "missing runs" not in hint


def test_both_stages_are_trained_once(monkeypatch, hpo, tmp_path):
    monkeypatch.setattr(design, "SUITES", [design.SUITES[1]._replace(random_returns={"CartPole-v1": 22})])
    monkeypatch.setattr(design, "METHODS", (design.BASE, design.PPO))
    monkeypatch.setattr(design, "SEARCH_GRID", design.SEARCH_GRID[:2])
    monkeypatch.setattr(design, "SEEDS", range(2))
    monkeypatch.setattr(design, "SHARED_OVERRIDES", f"{design.SHARED_OVERRIDES} backend=plain")  # no JIT
    command = "reproduce", "study", "steps=2048", "workers=1", "--out", tmp_path
    assert hpo(*command).code == 0
    shutil.rmtree(tmp_path / "study-steps=2048" / "runs")
    second_output = hpo(*command).out
    assert "the search: 0 of 4 runs" in second_output and "the study: 0 of 4 runs" in second_output
    assert "incomplete" not in second_output
    assert "only steps and workers" in hpo("reproduce", "study", "seed=3").err


def test_committed_tables_match_committed_records(monkeypatch, hpo, tmp_path):
    monkeypatch.setattr(design, "SUITES", design.SUITES[:1])  # the other needs Box2D
    committed = Path(__file__).parents[2] / "results" / "study"
    shutil.copytree(committed / "records", tmp_path / "study" / "records")
    assert hpo("reproduce", "study", "--out", tmp_path, "--draw-only").code == 0
    table = "returns_minatar.tex"
    assert (tmp_path / "study" / table).read_text() == (committed / table).read_text()
