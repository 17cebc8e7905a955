"""Runs that earlier versions saved still open. `stored/create_runs.py` creates them.

`format1` is from before hpo 0.3.0, and `format1_0.3.0` from that version, which added keys.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import yaml

from hpo_cli import load_policy, load_runs
from hpo_cli.runs.directory import find_runs
from hpo_cli.runs.layout import FORMAT
from hpo_cli.runs.summary import read_summary

STORED = Path(__file__).parent / "stored"


def test_current_format_has_stored_runs():
    assert find_runs(STORED / f"format{FORMAT}")


@pytest.mark.parametrize("stored", find_runs(STORED), ids=lambda run: f"{run.parent.name}/{run.name}")
def test_stored_run_keeps_policy_resumes_and_reports(stored, tmp_path, hpo):
    run = shutil.copytree(stored, tmp_path / "run")
    shutil.copy(STORED / "stored_envs.py", tmp_path)
    expected = json.loads((run / "expected.json").read_text())
    policy = load_policy(run, allow_import=True)
    if policy.wrapped:
        assert policy.make_env().counts["steps"] > read_summary(run).steps / 2
    assert policy.probabilities(expected["observation"]) == pytest.approx(expected["probabilities"], abs=1e-5)
    assert json.loads(hpo("status", run, "--json").out)[0]["status"] == "interrupted"
    evaluate = partial(hpo, "eval", run, "--episodes", 2, "--json", "--allow-import")
    assert json.loads(evaluate().out)["steps"] == read_summary(run).steps > 0

    assert hpo("resume", run, "--allow-import").code == 0
    summary = read_summary(run)
    assert summary.format == FORMAT and not any("restarted" in note for note in summary.notes)
    assert (run / "episodes.csv").read_bytes().startswith((stored / "episodes.csv").read_bytes())
    assert json.loads(evaluate().out)["steps"] == summary.steps
    assert load_runs(run).status.tolist() == ["finished"]


@pytest.mark.parametrize(
    ("run", "overrides", "padding"),
    [
        ("rainbow_unpadded", [], False),
        ("rainbow_unpadded", ["env=asterix"], False),
        ("rainbow_unpadded", ["env=gridworld"], None),
        ("rainbow", [], None),
        ("rainbow", ["env=breakout"], True),
    ],
)
def test_rerun_keeps_padding_of_stored_run(run, overrides, padding, hpo):
    result = hpo("rerun", STORED / "format1" / run, *overrides, "--cfg", "job")
    assert yaml.safe_load(result.out)["agent"]["padding"] is padding
