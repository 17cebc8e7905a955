"""`+experiment=compare`, and docs/guides/objective.md with its examples run as printed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

from hpo_cli.config.plan import plan_sweep
from hpo_cli.factory.context import RunContext

PAGE = (Path(__file__).parents[2] / "docs/guides/objective.md").read_text()


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def plan_comparison(*overrides):
    return [
        job.settings for job in plan_sweep(["-m", "+experiment=compare", "agent=ppo,hpo", *overrides]).jobs
    ]


@pytest.mark.parametrize(
    "task",
    [
        "env=breakout",
        "env=freeway preset=tuned",
        "env=gridworld",
        "env=gym env.id=CartPole-v1",
        "env=gym env.id=Pendulum-v1",
        "env=gym env.id=FrozenLake-v1",
    ],
)
def test_compare_experiment_equalizes_common_settings(task):
    ppo, hpo = plan_comparison(*task.split())
    ppo_values, hpo_values = dict(ppo.agent), dict(hpo.agent)
    assert {key for key in ppo_values.keys() & hpo_values.keys() if ppo_values[key] != hpo_values[key]} == {
        "name"
    }
    assert (ppo.network, ppo.steps, ppo.episodes) == (hpo.network, hpo.steps, hpo.episodes)
    assert (hpo.margin.epsilon, hpo.margin.schedule) == (ppo.agent.clip_range, ppo.agent.clip_schedule)


@pytest.mark.parametrize("task", ["env=breakout", "env=gym env.id=Pendulum-v1"])
def test_hinge_update_equals_ppo_update(task):
    def flatten_weights(agent):
        tensors = map(torch.as_tensor, agent.state_dict()["model"].values())
        return torch.cat([tensor.flatten() for tensor in tensors if tensor.dtype == torch.float32])

    updates = []
    for settings in plan_comparison(*task.split(), "agent.learning_rate=0.01"):
        with RunContext(settings) as context:
            agent = context.create_agent()
            before = flatten_weights(agent)
            for _ in range(2):  # on Gymnasium, the first rollout only measures the observations
                agent.run_iteration(0.5)
            updates.append(flatten_weights(agent) - before)
            assert agent.collect_metrics()["policy/past_margin"] > 0.01  # so the clip was active
    ppo, hinge = updates
    assert (hinge - ppo).norm() < 1e-4 * ppo.norm()


def test_objectives_page_examples_run(hpo, tmp_path, monkeypatch):
    loss_source, training_loop_source = find_code_blocks("python")
    (tmp_path / "objective").mkdir()
    (tmp_path / "objective/two_sided.yaml").write_text(*find_code_blocks("yaml"))
    (tmp_path / "mine.py").write_text(loss_source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for command in find_code_blocks("sh"):
            short_command = command.replace("\\\n", "").replace(
                "steps=300000 seed=0,1,2", "steps=2048 eval.episodes=0 workers=1"
            )
            result = hpo(*shlex.split(short_command)[1:])
            assert result.code == 0, result.err
        assert "Reached the optimum" in result.out + result.err
        namespace = {}
        exec(training_loop_source, namespace)
        assert namespace["logits"].grad.any()
    finally:
        sys.modules.pop("mine", None)
    [tabular] = (tmp_path / "outputs").glob("*_tabular_*")
    assert hpo("report", str(tabular)).code == 0
    assert (tmp_path / "outputs/report/objectives.png").exists()
    report = tmp_path / "outputs/two_sided/report"
    assert {"curves.png", "objectives.png", "report.html"} <= {path.name for path in report.iterdir()}
    scores = (report / "scores.csv").read_text()
    assert all(name in scores for name in ("two_sided", "spo", "clip_higher", "ppo"))
