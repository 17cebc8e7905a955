"""Environment arguments, the inputs of a rerun, and size limits."""

import numpy as np
import pytest

from hpo_cli.config.plan import plan_sweep
from hpo_cli.runs.directory import create_run

TABULAR_RUN = ("agent=tabular", "steps=2", "eval.episodes=0")
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
RECORDING_ENV_SOURCE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

def make(**kwargs):
    open("kwargs.txt", "w").write(repr(kwargs))
    return CartPoleEnv()

gymnasium.register("{0}-v0", make, max_episode_steps=50)
"""


def test_integer_keys_are_passed_to_environment(resolve_jobs, write_file, tmp_path):
    write_file("int_keys.py", RECORDING_ENV_SOURCE.format("IntKeys"))
    write_file("int_keys.yaml", "env:\n  id: int_keys:IntKeys-v0\n  kwargs:\n    coins: {5: 1, '6': 2}\n")
    [actual] = resolve_jobs("-cn", "int_keys.yaml", "env.kwargs.notes={10:[1,2]}")
    assert (actual["env.kwargs.coins"], actual["env.kwargs.notes"]) == ({5: 1, "6": 2}, {10: [1, 2]})
    assert (tmp_path / "kwargs.txt").read_text() == "{'coins': {5: 1, '6': 2}, 'notes': {10: [1, 2]}}"


def test_oc_env_in_env_arguments_is_stored_unresolved(hpo, resolve_jobs, write_file, monkeypatch, tmp_path):
    write_file("secret_env.py", RECORDING_ENV_SOURCE.format("SecretEnv"))
    monkeypatch.setenv("PIN", "hunter2")
    arguments = (
        "env=gym",
        "env.id=secret_env:SecretEnv-v0",
        "env.kwargs.pin=${oc.env:PIN}",
        "name=${env.kwargs.pin}",
    )
    [actual] = resolve_jobs(*arguments, "env.kwargs.both={at:'${seed}/${oc.env:PIN}'}", "seed=3")
    assert actual["env.kwargs.pin"] == actual["name"] == "${oc.env:PIN}"
    assert actual["env.kwargs.both"] == {"at": "3/${oc.env:PIN}"}
    assert "'3/hunter2'" in (tmp_path / "kwargs.txt").read_text()
    [spaced] = resolve_jobs(*arguments[:2], "env.kwargs.pin='${ oc.env:PIN }'")
    assert spaced["env.kwargs.pin"] == "${ oc.env:PIN }"
    jobs = plan_sweep([*arguments[:2], "env.kwargs.pin=${oc.env:PIN},open"]).jobs
    assert len({job.name for job in jobs}) == 2 and "open" not in jobs[1].name
    create_run(jobs[0].settings, tmp_path / "run")
    [rerun] = resolve_jobs("name=${seed}", command=("rerun", "run", "--allow-import"))
    assert rerun["env.kwargs.pin"] == "${oc.env:PIN}"


def test_rerun_reloads_overridden_env_path(hpo, tmp_path):
    def save_mdp(reward):
        np.savez(tmp_path / "m.npz", transitions=np.full((2, 3, 2), 0.5), rewards=reward * np.eye(2, 3))
        return (tmp_path / "m.npz").read_bytes()

    old_bytes = save_mdp(1)
    assert hpo("train", "env=mdp", "env.path=m.npz", *TABULAR_RUN, "hydra.run.dir=a").code == 0
    new_bytes = save_mdp(2)
    assert hpo("rerun", "a", "hydra.run.dir=inherited").code == 0
    assert hpo("rerun", "a", "env.path=m.npz", "hydra.run.dir=overridden").code == 0
    assert [(tmp_path / run / "mdp.npz").read_bytes() for run in ("inherited", "overridden")] == [
        old_bytes,
        new_bytes,
    ]


def test_rerun_reloads_overridden_init_from(hpo, tmp_path):
    def read_checkpoint(run, name):
        return (tmp_path / run / "checkpoints" / name).read_bytes()

    assert hpo("train", "env=gridworld", *TABULAR_RUN, "hydra.run.dir=origin").code == 0
    assert hpo("rerun", "origin", "init_from=origin", "hydra.run.dir=a").code == 0
    (tmp_path / "origin").rename(tmp_path / "first")
    assert hpo("rerun", "first", "steps=5", "hydra.run.dir=origin").code == 0
    assert hpo("rerun", "a", "hydra.run.dir=inherited").code == 0
    assert hpo("rerun", "a", "init_from=origin", "hydra.run.dir=overridden").code == 0
    assert read_checkpoint("inherited", "initial.pt") == read_checkpoint("first", "latest.pt")
    assert (
        read_checkpoint("overridden", "initial.pt")
        == read_checkpoint("origin", "latest.pt")
        != read_checkpoint("first", "latest.pt")
    )


@pytest.mark.parametrize(
    ("saved", "change", "expected"),
    [
        ("agent=tabular eval.every=5", "agent.advantages=sampled", {"steps": 1_000_000, "eval.every": None}),
        ("agent=tabular agent.advantages=sampled", "agent.advantages=exact", {"steps": 1000}),
        ("agent=tabular steps=7", "agent=hpo", {"steps": None, "episodes": 40_000}),
        ("agent=tabular agent.advantages=sampled steps=7", "agent=hpo", {"steps": 7}),
        ("objective=clip_higher", "seed=1", {"objective": "clip_higher"}),
        ("objective=clip_higher", "margin.epsilon=0.1", {"objective": None, "margin.epsilon_positive": 0.28}),
        ("objective=clip_higher", "objective=null", {"variant": "wae"}),
        ("agent=rainbow", "env=freeway", {"agent.filters": 16, "agent.padding": True}),
        (
            "agent.noise_steps=8 agent.sharpening=8 agent.barrier_coef=0.1 margin=constant agent.labels=gae",
            "env=gym env.id=Pendulum-v1 agent.critic=auto",
            {"agent.noise_steps": 1, "agent.sharpening": 1, "agent.barrier_coef": 0},
        ),
        ("agent.noise_steps=8", "env=freeway", {"agent.noise_steps": 8}),
    ],
)
def test_rerun_drops_inapplicable_values(resolve_jobs, settings_for, tmp_path, saved, change, expected):
    create_run(settings_for("env=gridworld", *saved.split()), tmp_path / "run")
    [actual] = resolve_jobs(*change.split(), command=("rerun", "run"))
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("file", "arguments"),
    [
        ("big.yaml", "-cn big.yaml"),
        ("c/agent/big.yaml", "-cd c agent=big"),
        ("c/experiment/big.yaml", "hydra.searchpath=[file://c] +experiment=big"),
        ("c/experiment/big.yaml", "-cn lister.yaml +experiment=big"),
    ],
)
def test_exponential_aliases_are_rejected_in_any_file(hpo, write_file, file, arguments):
    write_file(file, EXPONENTIAL_ALIASES)
    write_file("lister.yaml", "hydra:\n  searchpath: [c]\n")
    result = hpo("train", *arguments.split())
    assert result.code == 2 and "big.yaml holds more than 10,000 values" in result.err


@pytest.mark.parametrize(
    "values",
    [
        "shuffle(range(1000000000))",
        "sort(range(9,1e9,1))",
        "str(range(int(1e9)))",
        "int(range(0,1,1e-9))",
        "range(0,5,0)",
    ],
)
def test_oversized_range_is_rejected_before_expansion(hpo, values):
    result = hpo("train", "-m", f"seed={values}")
    assert result.code == 2 and "which is the limit" in result.err


@pytest.mark.parametrize(
    ("arguments", "suggested"),
    [
        ("target_return=475", "stop_at=475"),
        ("logger=wandb", None),
        ("agent.clip_rang=0.2", None),
        ("agent=ppo agent.clip_rang=0.2", "agent.clip_range=0.2"),
        ("agent.target_kl=0.1", None),
        ("log.evry=5", "log.every=5"),
        ("agent=rainbow buffer_size=9", "agent.replay_size=9"),
    ],
)
def test_suggested_key_is_similar_and_applicable(hpo, arguments, suggested):
    error = hpo("train", *arguments.split()).err
    assert "Unknown setting" in error
    assert f"Did you mean {suggested}?" in error if suggested else "Did you mean" not in error
