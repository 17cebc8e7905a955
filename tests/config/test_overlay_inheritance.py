"""Derived agents inherit overlays, and a preset combines with an experiment."""

import pytest

from hpo_cli.config.defaults import BuiltinDefaults
from hpo_cli.config.group_selection import select_overlays


@pytest.fixture
def compose_agent(write_file, conf_copy):
    """Return the defaults of an agent on these kinds of environment, in a conf/ with two derived agents."""
    write_file(
        "conf/agent/child.yaml", "defaults: [ppo, _self_]\nname: child\nclip_range: 0.3\nn_epochs: 6\n"
    )
    write_file("conf/agent/grandchild.yaml", "defaults: [child, _self_]\nname: grandchild\n")
    write_file("conf/overlay/gym_child.yaml", "# @package _global_\nagent: {n_epochs: 9}\n")
    defaults = BuiltinDefaults()

    def compose(agent, kinds, preset):
        draft = {"env.name": "any", "agent.name": agent, "preset": preset}
        lineage = defaults.get_agent_lineage(agent)
        overlays = select_overlays(draft, kinds, "environment steps", lineage, defaults.overlays)
        return defaults.compose({"agent": agent}, overlays)

    return compose


@pytest.mark.parametrize(
    ("kinds", "preset", "n_epochs"), [(("gym", "continuous"), "paper", 9), (("minatar",), "tuned", 6)]
)
def test_derived_agent_differs_from_base_only_in_its_own_values(compose_agent, kinds, preset, n_epochs):
    own_values = {"agent.name": "grandchild", "agent.clip_range": 0.3, "agent.n_epochs": n_epochs}
    assert compose_agent("grandchild", kinds, preset) == compose_agent("ppo", kinds, preset) | own_values


def test_compare_experiment_keeps_tuned_schedule(resolve_jobs):
    keys = ("agent.n_envs", "agent.n_steps", "agent.batch_size", "agent.n_epochs", "agent.vf_coef")
    [tuned] = resolve_jobs("preset=tuned")
    ppo, hpo = resolve_jobs("-m", "+experiment=compare", "preset=tuned", "agent=ppo,hpo")
    assert [ppo[key] for key in keys] == [hpo[key] for key in keys] == [tuned[key] for key in keys]
    assert (hpo["objective"], hpo["agent.critic"]) == ("ppo_clip", "auto")


def test_unconditional_value_overrides_preset_condition(resolve_jobs, write_file, hpo):
    write_file("mine.yaml", "if_preset: {paper: {seed: 3, steps: 50}, tuned: {name: other}}")
    [settings] = resolve_jobs("-cn", "mine.yaml", "seed=4")
    assert (settings["seed"], settings["steps"], settings["name"]) == (4, 50, None)
    write_file("mine.yaml", "if_preset: {tunde: {seed: 3}}")
    assert "Unknown preset 'tunde'" in hpo("train", "-cn", "mine.yaml").err
