import csv
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hpo_cli.experiments.paper.plan import plan_reproductions
from hpo_cli.experiments.paper.report import build_figure_report
from hpo_cli.experiments.paper.schedules import describe_schedules
from hpo_cli.reports.keys import compute_job_key
from hpo_cli.reports.records import RECORD_SUFFIX, read_record, write_record
from hpo_cli.reports.results import RunResult


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    return plan_reproductions("all", [], tmp_path_factory.mktemp("unused"))


@pytest.fixture
def figure_1(figures):
    return figures[0]


@pytest.fixture
def record_job(tmp_path):
    def write_job_record(job, code=None, **changes):
        score = 10 + job["seed"] / 10
        curves = {"return": ([1, 5e6], [0, score])}
        result = RunResult(
            settings={**job, **changes}, code=code, seconds=360, finals={"return": score}, curves=curves
        )
        write_record(result, tmp_path / "out" / "fig1" / "records")

    return write_job_record


def read_column(path, name):
    return [row[name] for row in csv.DictReader(path.read_text().splitlines())]


def test_planned_jobs_match_paper(figures):
    first, second, third = figures
    assert [len(reproduction.jobs) for reproduction in (first, second, third)] == [3 * 8 * 5, 20, 21 * 10]
    assert {(job.steps, job.variant) for job in first.jobs.values()} == {
        (5_000_000, "wae"),
        (5_000_000, None),
    }
    assert {job.agent.name for job in list(first.jobs.values())[-15:]} == {"rainbow"}
    assert {job.agent.advantages for job in second.jobs.values()} == {"exact"}
    assert {(job.episodes, job.agent.hidden) for job in third.jobs.values()} == {(40_000, (32, 32))}


def test_subset_shares_figure_and_skips_recorded_jobs(figure_1, record_job, tmp_path):
    overrides = ["agent=ppo,a2c", "env=breakout", "seed=0,1", "workers=1", "steps=5e6"]
    [subset] = plan_reproductions("fig1", overrides, tmp_path / "out")
    assert (subset.directory.name, subset.figure_jobs, subset.warning) == ("fig1", figure_1.figure_jobs, "")
    for job in figure_1.figure_jobs:
        if job["agent.name"] == "ppo":
            record_job(job, **{"agent.gamma": 0.5} if job["seed"] == 1 else {"workers": 64})
    pending = [(job.agent.name, job.seed) for job, _ in subset.list_pending_jobs()]
    assert pending == [("ppo", 1), ("a2c", 0), ("a2c", 1)]


def test_smaller_version_has_own_directory_and_warning(tmp_path):
    first, second, third = plan_reproductions("all", ["steps=2e5", "episodes=500", "seed=0,1"], tmp_path)
    assert [reproduction.directory.name for reproduction in (first, second, third)] == [
        "fig1-steps=200000",
        "fig2",
        "fig3-episodes=500",
    ]
    assert first.warning == "A smaller version, not the paper's experiment: steps=200000 seed=0,1."
    assert len(first.figure_jobs) == 48
    assert first.warning in first.update_report().notes


def test_claim_is_judged_only_with_all_seeds(figure_1, record_job, hpo, tmp_path):
    for job in figure_1.figure_jobs[:-1]:
        record_job(job)
    record_job(figure_1.figure_jobs[-1], **{"agent.gamma": 0.5})
    result = hpo("reproduce", "fig1", "--out", "out", "--draw-only")
    directory = tmp_path / "out" / "fig1"
    # Every method scores the same here.
    assert read_column(directory / "claims.csv", "verdict") == [
        "supported",
        "inconclusive",
        "supported",
        "not yet run",
    ]
    assert read_column(directory / "missing.csv", "seeds") == ["4"]
    assert "119 of 120 runs, with seeds missing for rainbow" in result.out
    assert "differs from its job in agent.gamma" in result.out
    assert "2 are supported, 1 is inconclusive and 1 is not yet run" in result.out
    assert '"matches or beats" is above 0.8' in (directory / "report.md").read_text()
    page = (directory / "report.html").read_text()
    assert "arXiv:2110.13799" in page and "root is sqrt(p/q) - 1" in page
    assert "different schedules" in page and "7.81 for ppo, 39.1 for hpo" in page
    assert "11.9 core-hours" in result.out
    assert (result.code, (directory / "runs").exists()) == (0, False)


def test_figure_line_uses_single_code_version(figure_1, record_job, tmp_path):
    for job in figure_1.figure_jobs[:5]:
        record_job(
            job, code={"version": "1.0", "ours": "edited" if job["seed"] == 0 else "before", "inputs": {}}
        )
    directory = tmp_path / "out" / "fig1"
    replace(figure_1, directory=directory, figure_jobs=figure_1.figure_jobs[:5]).update_report()
    assert read_column(directory / "left_out.csv", "state") == ["other code"]
    assert (read_column(directory / "scores.csv", "method"), read_column(directory / "scores.csv", "n")) == (
        ["ppo"],
        ["4"],
    )


def test_finished_runs_are_recorded_and_not_retrained(hpo, tmp_path):
    arguments = ["reproduce", "fig2", "classifier=log", "workers=1", "--out", "out"]
    result = hpo(*arguments)
    directory = tmp_path / "out" / "fig2"
    assert result.code == 0
    assert read_column(directory / "claim_parts.csv", "verdict")[:2] == ["not yet run", "supported"]
    curves = [json.loads(path.read_text())["curves"]["l1"] for path in (directory / "records").iterdir()]
    assert [(x[:2], y[0]) for x, y in curves] == [([0, 1], 18)] * 4

    figure = (directory / "fig2.png").read_bytes()
    shutil.rmtree(directory / "runs")
    assert "0 of 4 runs to do" in hpo(*arguments).out
    assert not (directory / "runs").exists()
    assert (directory / "fig2.png").read_bytes() == figure


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        (["fig2", "classifier=lgo"], "log"),
        (["fig2", "margin.alpha=0.3,0.5"], "hpo report"),
        (["fig2", "hydra.sweep.dir=x"], "--out"),
        (["all", "env=breakout"], "name one figure"),
    ],
)
def test_invalid_arguments_are_rejected_before_creating_directories(hpo, tmp_path, arguments, expected_hint):
    result = hpo("reproduce", *arguments)
    assert (result.code, list(tmp_path.iterdir())) == (2, [])
    assert expected_hint in result.err


def test_committed_records_match_paper_jobs(figures):
    results = Path(__file__).parents[2] / "results"
    records = {path: read_record(path) for path in results.rglob(f"*{RECORD_SUFFIX}")}
    figure_records = [result for path, result in records.items() if path.parent.parent.name.startswith("fig")]
    jobs = {compute_job_key(job) for reproduction in figures for job in reproduction.figure_jobs}
    assert {compute_job_key(result.settings) for result in figure_records} == jobs


def test_record_without_padding_key_matches_padding_false(tmp_path):
    (path,) = (Path(__file__).parents[1] / "reports" / "stored").glob(f"asterix-rainbow-*{RECORD_SUFFIX}")
    record, overrides = read_record(path), ["agent=rainbow", "env=asterix", "seed=0"]
    assert record.finals["return"] == pytest.approx(23.2, abs=0.05)
    for changes, is_match in [(["agent.padding=false"], True), ([], False)]:
        (reproduction,) = plan_reproductions("fig1", overrides + changes, tmp_path)
        assert (
            compute_job_key(record.settings) in map(compute_job_key, reproduction.figure_jobs)
        ) == is_match


def test_schedules_are_reported_only_if_unequal(figure_1):
    jobs = [job for job in figure_1.figure_jobs if job["agent.name"] in ("hpo", "ppo")]
    shared = {"agent.n_steps": 64, "agent.batch_size": 256, "agent.n_epochs": 10}
    assert "different schedules" in describe_schedules(jobs)
    assert not describe_schedules([job | shared for job in jobs])


def test_figure_3_draws_the_convergence_threshold(tmp_path):
    job = plan_reproductions("fig3", ["agent=ppo", "seed=0", "episodes=100"], tmp_path)[0].figure_jobs[0]
    result = RunResult(settings=job, seconds=1, finals={"l1": 4}, curves={"l1": ([0, 100], [18, 4])})
    [figure] = build_figure_report("fig3", [job], {compute_job_key(job): result}, [], "").figures
    pixels = np.array(Image.open(io.BytesIO(figure.tiles[0].png)).convert("RGB"))
    is_threshold = (pixels[..., 0] > 150) & (pixels[..., 1] < 60)
    assert is_threshold.mean(axis=1).max() > 0.5
    assert "threshold of 1" in figure.caption
