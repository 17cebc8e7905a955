"""Files that add options, the overlays of each kind of environment, and named objectives."""

import pytest

from hpo_cli.config import schema
from hpo_cli.config.defaults import BuiltinDefaults
from hpo_cli.config.plan import plan_sweep
from hpo_cli.envs.tasks import load_task


def contains_items(actual, expected):
    return {key: actual.get(key) for key in expected} == expected


def test_file_added_to_conf_becomes_option(hpo, resolve_jobs, write_file, conf_copy):
    write_file("conf/margin/wide.yaml", "# Wider\ndefaults: [constant, _self_]\nepsilon: 0.5\n")
    write_file("conf/margin/named.yaml", "name: constant\nepsilon_positive: 0.4\n")
    wide, named = resolve_jobs("-m", "env=gym", "margin=wide,named")
    assert contains_items(wide, {"margin.name": "constant", "margin.epsilon": 0.5, "variant": "wce"})
    assert contains_items(
        named, {"margin.epsilon": 0.2, "margin.epsilon_positive": 0.4}
    )  # 0.2 is the overlay's
    assert [job.name for job in plan_sweep(["margin=wide,constant"]).jobs] == [
        "margin=wide",
        "margin=constant",
    ]
    assert any(line.split() == ["margin=wide", "Wider"] for line in hpo("list").out.splitlines())
    write_file("conf/margin/nameless.yaml", "epsilon: 0.5\n")
    assert "must build on one of" in hpo("train", "margin=nameless").err


def test_edited_default_invalidates_cache(resolve_jobs, tmp_path, conf_copy):
    assert resolve_jobs("agent=ppo")[0]["agent.batch_size"] == 512
    file = tmp_path / "conf/agent/ppo.yaml"
    file.write_text(file.read_text().replace("batch_size: 512", "batch_size: ${.n_steps}"))
    assert resolve_jobs("agent=ppo")[0]["agent.batch_size"] == 128


def test_user_option_overrides_overlays(hpo, resolve_jobs, write_file):
    write_file("c/agent/slow.yaml", "defaults: [hpo, _self_]\nn_epochs: 7\n")
    write_file("c/experiment/root.yaml", "# @package _global_\ndefaults:\n  - override /classifier: root\n")
    write_file("c/plain.yaml", "env: gym\nagent: slow\n")
    expected = {"agent.n_epochs": 7, "agent.n_envs": 16, "classifier.name": "root"}
    assert contains_items(resolve_jobs("-cd", "c", "-cn", "plain", "+experiment=root")[0], expected)
    assert contains_items(
        resolve_jobs("hydra.searchpath=[c]", "env=gym", "agent=slow", "experiment=root")[0], expected
    )
    assert "agent=slow" in hpo("list", "--config-dir", "c").out


def test_setting_absent_from_files_can_be_overridden(resolve_jobs, tmp_path, conf_copy):
    file = tmp_path / "conf/agent/hpo.yaml"
    file.write_text("".join(line for line in file.open() if not line.startswith("scale_advantages")))
    actual = resolve_jobs("-m", "agent.scale_advantages=false,true")
    assert [job["agent.scale_advantages"] for job in actual] == [False, True]


def test_cached_groups_match_fresh_composition(conf_copy):
    cached = BuiltinDefaults()
    for overlays in ((), ("gym", "gym_hpo")):
        for choices in ({"margin": "adaptive", "classifier": "log"}, {"weight": "unit"}):
            cached.compose(choices, overlays)
        mixed = {"classifier": "log", "weight": "unit"}
        assert cached.compose(mixed, overlays) == BuiltinDefaults().compose(mixed, overlays)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", {"margin.name": "constant", "margin.epsilon": 0.2, "agent.labels": "gae", "variant": "wce"}),
        ("margin.alpha=0.3", {"margin.name": "adaptive", "margin.alpha": 0.3, "variant": "wae"}),
        ("variant=wae agent.ent_coef=0", {"margin.alpha": 0.5, "agent.ent_coef": 0, "agent.n_envs": 16}),
        ("margin=adaptive weight=unit", {"variant": "ae"}),
        ("agent=ppo", {"agent.clip_range": 0.2, "agent.clip_schedule": "constant", "margin.name": None}),
        ("agent=a2c", {"agent.normalize_rewards": True, "agent.n_steps": 5, "agent.filters": None}),
        ("env.id=FrozenLake-v1 agent=tabular", {"steps": 1000, "network.name": None}),
        ("env.id=FrozenLake-v1 agent=tabular agent.advantages=sampled", {"steps": 1_000_000}),
    ],
)
def test_gym_overlays_apply_to_any_agent_and_objective(settings_for, arguments, expected):
    assert contains_items(
        schema.flatten_config(settings_for("env=gym", *arguments.split()).model_dump()), expected
    )


def test_specific_overlay_overrides_general_one(resolve_jobs, monkeypatch):
    kinds = ("gym", "continuous", "pixels")
    monkeypatch.setattr(
        "hpo_cli.config.resolve.load_task", lambda *args: load_task(*args)._replace(kinds=kinds)
    )
    monkeypatch.setattr("hpo_cli.config.validate.check_job", lambda *args: None)
    expected = {
        "agent.gae_lambda": 0.95,
        "agent.ent_coef": 0.005,
        "agent.n_envs": 16,
        "network.name": "strided",
    }
    assert contains_items(resolve_jobs("env=gym")[0], expected)
    assert resolve_jobs("env=gym", "network=standard")[0]["network.name"] == "standard"


def test_objective_sweep_combines_with_null_and_other_agents():
    plan = plan_sweep(["agent=hpo,ppo", "objective=null,clip_higher,spo"])
    assert [job.name for job in plan.jobs] == [
        "agent=hpo,objective=null",
        "agent=hpo,objective=clip_higher",
        "agent=hpo,objective=spo",
        "agent=ppo",
    ]
    actual = [(job.settings.objective, job.settings.loss.name) for job in plan.jobs[:3]]
    assert actual == [(None, "hinge"), ("clip_higher", "hinge"), ("spo", "quadratic")]
    assert plan.notes[0].startswith("objective applies to only some jobs") and len(plan.notes) == 2


def test_objective_is_nulled_when_its_values_are_overridden(resolve_jobs):
    actual = resolve_jobs("-m", "objective=clip_higher", "margin.epsilon=0.2,0.3", "classifier=ratio,log")
    assert [job["objective"] for job in actual] == ["clip_higher", None, None, None]
    assert {job["margin.epsilon_positive"] for job in actual} == {0.28}


def test_custom_function_applies_only_to_custom_jobs(resolve_jobs, write_file):
    write_file("my_square.py", "def f(score, label, margin):\n    return (margin - label * score) ** 2\n")
    actual = resolve_jobs("-m", "loss=hinge,custom", "loss.fn=my_square.f")
    assert [(job["loss.name"], job.get("loss.fn")) for job in actual] == [
        ("hinge", None),
        ("custom", "my_square.f"),
    ]


def test_list_command_shows_objective_sources(hpo):
    lines = hpo("list").out.splitlines()
    assert any(line.startswith("objective=spo") and "arXiv" in line for line in lines)
    assert {"network=strided", "loss=logistic"} <= {line.partition(" ")[0] for line in lines}
