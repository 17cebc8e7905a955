"""Overrides give the expected settings, or one error message before any directory is created."""

import shlex
import subprocess
import sys

import pytest

from hpo_cli.config.schema import flatten_config


def dump_flat_settings(settings):
    return flatten_config(settings.model_dump(mode="json"))


@pytest.mark.parametrize(
    ("agent", "table_1"),
    [
        ("hpo", (8, 64, 256, 10, 2.5e-4, "linear", 0.8)),
        ("ppo", (8, 128, 512, 4, 2.5e-4, "linear", 0.5)),
        ("a2c", (16, 5, 80, None, 7e-4, "constant", 0.5)),
    ],
)
def test_defaults_match_table_1(settings_for, agent, table_1):
    settings = settings_for(f"agent={agent}")
    keys = ("n_envs", "n_steps", "batch_size", "n_epochs", "learning_rate", "lr_schedule", "vf_coef")
    assert tuple(getattr(settings.agent, key, None) for key in keys) == table_1
    assert (settings.steps, settings.env.sticky, settings.env.actions) == (5_000_000, 0.1, "full")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("steps=2e6 seed=1_000 +agent.gamma=.9", {"steps": 2_000_000, "seed": 1000, "agent.gamma": 0.9}),
        ("agent.hidden=256 name=007 seed=1 seed=2", {"agent.hidden": [256], "name": "007", "seed": 2}),
        ("'agent.hidden=[64, 64]' \"name==a/b <c> & 5%,it's\"", {"name": "=a/b <c> & 5%,it's"}),
        ("variant=ce margin.epsilon=0.2", {"margin.name": "constant", "weight.name": "unit"}),
        ("variant=wce margin=constant", {"variant": "wce"}),
        ("weight=unit 'name=${env.name}'", {"variant": "ae", "name": "breakout"}),
        ("agent=a2c agent.n_envs=4", {"agent.batch_size": 20, "classifier.name": None, "variant": None}),
        ("episodes=10", {"steps": None, "episodes": 10}),
        ("env=gridworld", {"episodes": 40_000, "agent.hidden": [32, 32], "agent.filters": None}),
        ("env=gridworld steps=9 agent.hidden=8", {"steps": 9, "episodes": None, "agent.hidden": [8]}),
        ("env=gridworld agent=tabular", {"steps": 1000, "episodes": None}),
        (
            "env=gym env.id=FrozenLake-v1 env.kwargs.map_name=8x8",
            {"env.kwargs.map_name": "8x8", "agent.hidden": [64, 64]},
        ),
        ("env.id=Acrobot-v1", {"env.name": "gym", "agent.hidden": [64, 64]}),
        ("preset=tuned agent.gamma=0.5", {"agent.gamma": 0.5, "env.sticky": 0.1}),
    ],
)
def test_overrides_resolve_to_expected_settings(settings_for, arguments, expected):
    actual = dump_flat_settings(settings_for(*shlex.split(arguments)))
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env=Breakout", "Did you mean env=breakout?"),
        ("env=CartPole-v1", "env=gym env.id=CartPole-v1"),
        ("-m classifier=log,lgo", "Did you mean classifier=log?"),
        ("variant=CE", "Did you mean variant=ce?"),
        ("backend=compield", "Did you mean backend=compiled?"),
        ("agent.gama=0.9", "Did you mean agent.gamma=0.9?"),
        ("+lr=1", "Did you mean agent.learning_rate=1?"),
        ("classifier=log,root", "Add -m"),
        ("agent.gamma=nan", "finite"),
        ("agent.gamma=1.5", "less than or equal to 1"),
        ("steps=5M", "must be an integer"),
        ("seed=true", "must be a number"),
        ("~agent.gamma", "must be a number"),
        ("~agent", "cannot be unset"),
        ("steps=10 episodes=10", "either steps or episodes"),
        ("variant=ce margin=adaptive", "contradicts"),
        ("agent.n_envs=1", "more than the rollout of 64"),
        ("agent=ppo classifier=ratio", "agent=ppo has no classifier"),
        ("-m agent=ppo,a2c variant=wae,ce", "has no variant"),
        ("variant=ce margin.alpha=0.2", "margin=constant has no alpha"),
        ("env=breakout env.id=CartPole-v1", "belongs to env=gym"),
        ("env.frame_stack=4", "belongs to env=gym"),
        ("env=gridworld agent.filters=8", "not images"),
        ("agent=rainbow agent.noisy=false agent.noise_scale=0.3", "needs agent.noisy=true"),
        ("env=gridworld agent=tabular episodes=5", "needs agent.advantages=sampled"),
        ("workers=2", "only to a sweep"),
        ("agent=a2c preset=tuned", "Use preset=paper"),
        ("agent=tabular", "needs a finite MDP"),
        ("env=gym agent=rainbow backend=compiled", "compiled backend cannot"),
        ("env=gym env.id=Pendulum-v1 agent=rainbow", "Discrete"),
        ("env=mdp", "needs env.path"),
        ("agent.n_envs=1e9", "GB of memory"),
        ("-m 'seed=range(0)'", "empty"),
        ("-m 'seed=range(1e9)'", "limit"),
        ("-m 'agent.gamma=interval(0.9,1)'", "Add trials=N"),
        ("-m seed=0,1 hydra.run.dir=here", "hydra.sweep.dir"),
        ("--seed 1", "key=value"),
        ("margin@x=constant", "only one margin"),
        ("hydra.searchpath=3", "list of directories"),
    ],
)
def test_invalid_override_is_rejected_before_directory_is_created(
    hpo, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr(
        "hpo_cli.cli.launch.train_single_run", lambda *args: 0
    )  # If accepted, fail without training.
    result = hpo("train", *shlex.split(arguments))
    assert result.code == 2
    assert message in result.err
    assert list(tmp_path.iterdir()) == []


def test_help_and_usage_errors_do_not_import_torch(tmp_path):
    script = """
import contextlib, sys
from hpo_cli.cli.app import main
for arguments in (["--help"], ["train", "--help"], ["list"], ["train", "agent.n_envs=1e9"]):
    with contextlib.suppress(SystemExit):
        main(arguments)
    assert not {"torch", "numba"} & set(sys.modules), arguments
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line in ("env=space_invaders", "agent=rainbow", "classifier=custom", "variant=wce", "preset=tuned"):
        assert line in result.stdout
