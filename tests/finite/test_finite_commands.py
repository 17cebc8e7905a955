"""Finite MDPs through `hpo train`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from hpo_cli.factory.context import RunContext
from hpo_cli.runs.csv_logs import read_metrics

EXACT = {"exact/value_gap", "exact/l1", "exact/worst_fall", "exact/right_labels"}


def test_tabular_run_converges_and_prints_policy(hpo, gridworld_optimum):
    result = hpo("train", "env=gridworld", "agent=tabular", "hydra.run.dir=run")
    summary, metrics = json.loads(Path("run/summary.json").read_text()), read_metrics(Path("run"))
    assert result.code == 0
    assert "Reached the optimum" in result.out
    assert "■ ← ← ←" in result.out
    assert summary["values"] == pytest.approx(gridworld_optimum(4), abs=1e-8)
    assert metrics["exact/l1"][:, 0].tolist() == list(range(summary["steps"] + 1))
    assert metrics["exact/l1"][0, 2] == 18
    assert metrics["exact/worst_fall"][:, 2].max() < 1e-13


def test_documented_mdp_example_is_solved(hpo, dense_mdp):
    page = (Path(__file__).parents[2] / "docs/reference/finite-mdps.md").read_text(encoding="utf-8")
    example = {}
    exec(re.search(r"```python\n(import numpy.*?)```", page, re.DOTALL)[1], example)
    assert hpo("train", "env=mdp", "env.path=machine.npz", "agent=tabular", "hydra.run.dir=run").code == 0
    optimum = dense_mdp(example["transitions"], example["rewards"]).run_value_iteration(0.99)
    assert json.loads(Path("run/summary.json").read_text())["values"] == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("name", ["hpo", "ppo", "a2c", "rainbow"])
def test_exact_evaluation_does_not_affect_training(settings_for, tmp_path, name):
    settings = settings_for("env=gridworld", f"agent={name}")
    wrapped = RunContext(settings, tmp_path).create_agent()
    unwrapped = RunContext(settings, tmp_path).create_agent()._agent
    for _ in range(3):
        np.testing.assert_equal(wrapped.run_iteration(0.5), unwrapped.run_iteration(0.5))
        tags = set(wrapped.collect_metrics())
    assert EXACT - tags == ({"exact/right_labels"} if name == "rainbow" else set())
    assert (wrapped.actor.probabilities(np.arange(16)) == unwrapped.actor.probabilities(np.arange(16))).all()
