"""Data files, variables and Python objects as part of a task's identity, and secrets as no part of it."""

import gc
import json
import shutil
import sys
import threading
import weakref
from pathlib import Path

import gymnasium
import pandas as pd
import pytest

from hpo_cli import load_policy, load_runs, train
from hpo_cli.config.run_names import format_job_names
from hpo_cli.errors import UsageError
from hpo_cli.runs.inputs import compute_input_digests, track_variables
from hpo_cli.runs.privacy import check_no_secret, format_recorded_command
from hpo_cli.settings.envs import GymSettings

SOURCE = """
import os, gymnasium, numpy as np

class Payout(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, table=None, bonus=0):
        self.reward = float(np.loadtxt(table)) if table else 0.0
        self.reward += float(bonus) + float(os.environ.get("PAYOUT_TIP", 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), self.reward, True, False, {}

gymnasium.register("Payout-v0", Payout)
"""
TINY = ("agent=a2c", "agent.n_envs=1", "agent.n_steps=8", "steps=16", "eval.episodes=0", "backend=plain")
PAYOUT = ("env=gym", "env.id=payout:Payout-v0", *TINY)
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture(autouse=True)
def create_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("payout.py").write_text(SOURCE)
    Path("table.txt").write_text("1")
    yield
    sys.modules.pop("payout", None)
    track_variables(())


@pytest.fixture
def create_settings(settings_for):
    """Return a function from `env.*` values to a run's settings. No environment is made."""
    settings = settings_for("env=gridworld")

    def make_settings(kwargs, **fields):
        env = GymSettings(name="gym", id="Toy-v0", kwargs=kwargs, max_episode_steps=None, **fields)
        return settings.model_copy(update={"env": env})

    return make_settings


def count_seeds_by_task():
    return sorted(load_runs("runs").groupby("task").size())


def test_edited_data_file_is_another_task_but_respelled_path_is_not(hpo, tmp_path):
    train(*PAYOUT, "env.kwargs.table=table.txt", folder="runs/a")
    shutil.copy("table.txt", "copy.txt")
    assert train(*PAYOUT, "env.kwargs.table=copy.txt", folder="runs/a").summary.final_return == 1
    train(*PAYOUT, f"env.kwargs.table={tmp_path}/copy.txt", "seed=1", folder="runs/b")
    assert count_seeds_by_task() == [2]

    Path("table.txt").write_text("5")
    for command in (["eval", "runs/a"], ["resume", "runs/a", "steps=32"]):
        result = hpo(*command, "--allow-import")
        assert result.code == 2 and "env.kwargs.table" in result.err
    with pytest.raises(UsageError, match=r"env\.kwargs\.table"):
        load_policy("runs/a", allow_import=True)
    with pytest.raises(UsageError, match=r"env\.kwargs\.table"):
        train(*PAYOUT, "env.kwargs.table=table.txt", folder="runs/a")
    accepted = hpo("eval", "runs/a", "--allow-import", "--accept-changes", "--json", "--episodes", 2)
    assert json.loads(accepted.out)["mean"] == 5
    train(*PAYOUT, "env.kwargs.table=table.txt", "seed=2", folder="runs/c")
    assert count_seeds_by_task() == [1, 2]


def test_untracked_can_be_set_after_training():
    train(*PAYOUT, "env.kwargs.table=table.txt", folder="run")
    Path("table.txt").write_text("5")
    config_path = Path("run/config.yaml")
    config_path.write_text(config_path.read_text().replace("untracked: []", "untracked: [table]"))
    assert load_policy("run", allow_import=True)([0.0]) in (0, 1)


def test_env_set_is_part_of_task_without_its_secrets(hpo, monkeypatch):
    for seed, tip in enumerate((3, 4)):
        overrides = (f"+hydra.job.env_set.PAYOUT_TIP={tip}", "+hydra.job.env_set.SHOP_TOKEN=swordfish")
        train(*PAYOUT, *overrides, f"seed={seed}", folder=f"runs/{seed}")
    assert count_seeds_by_task() == [1, 1]
    assert not [path for path in Path("runs").rglob("*.*") if b"swordfish" in path.read_bytes()]
    for command in ("eval", "rerun"):
        assert "PAYOUT_TIP" in hpo(command, "runs/0", "--allow-import").err
    monkeypatch.setenv("PAYOUT_TIP", "3")
    assert json.loads(hpo("eval", "runs/0", "--allow-import", "--json", "--episodes", 2).out)["mean"] == 3


@pytest.mark.parametrize(
    ("kwargs", "wrappers"),
    [
        ({"data": "days"}, []),
        ({"data": ["days/*.csv"]}, []),
        ({"weights": {"days/1.csv": 0.5}}, []),
        ({"data": "${oc.env:DAYS}/1.csv"}, []),
        ({}, [{"mine.Shaped": {"table": "days/1.csv"}}]),
    ],
)
def test_input_digest_covers_file_contents(kwargs, wrappers, create_settings, monkeypatch):
    monkeypatch.setenv("DAYS", "days")
    Path("days").mkdir()
    digests = []
    for text in "112":
        Path("days/1.csv").write_text(text)
        digests.append(compute_input_digests(create_settings(kwargs, wrappers=wrappers)))
    assert digests[0] == digests[1] != digests[2]
    untracked = ["data", "weights", "table"]
    assert not compute_input_digests(create_settings(kwargs, wrappers=wrappers, untracked=untracked))


@pytest.mark.parametrize(
    ("argument", "variable", "template", "is_tracked"),
    [
        ("level", "LEVEL", "{}", True),
        ("password", "LEVEL", "{}", False),
        ("account", "SHOP_TOKEN", "{}", False),
        ("url", "DATABASE", "db://ann:{}@example.invalid", False),
        ("url", "DATABASE", "db://ann:1234@{}.invalid", True),
    ],
)
def test_input_digest_covers_variables_but_no_secret(
    argument, variable, template, is_tracked, create_settings, monkeypatch
):
    digests = []
    for value in "12":
        monkeypatch.setenv(variable, template.format(value))
        digests.append(compute_input_digests(create_settings({argument: f"${{oc.env:{variable}}}"})))
    assert (digests[0] != digests[1]) == is_tracked


@pytest.mark.parametrize(
    "kwargs",
    [
        {"key": "sk-4f9a8b7c"},
        {"credentials": {"user": "ann"}},
        {"password": 4321},
        {"dbPassword": "x"},
        {"url": "https://example.invalid/a?symbol=X&api_key=abc"},
        {"url": "db://ann:abc@${oc.env:HOST}"},
    ],
)
def test_literal_secret_is_rejected(kwargs, create_settings):
    with pytest.raises(UsageError, match="looks like a secret"):
        check_no_secret(create_settings(kwargs))


def test_ordinary_arguments_are_not_rejected(create_settings):
    kwargs = {"key": "player_10", "has_key": True, "monkey": "level100x", "credentials": "table.txt"}
    kwargs |= {"password_length": 8, "url": "db://ann:${oc.env:PASSWORD}@host?api_key=${oc.env:KEY}"}
    assert check_no_secret(create_settings(kwargs)) is None


@pytest.mark.parametrize(
    "argument",
    [
        "+hydra.job.env_set.TOKEN='two words'",
        "+hydra.job.env_set={LEVEL:1,MY_SECRET:words}",
        "+hydra.job.env_set.DB=db://ann:words@host",
    ],
)
def test_recorded_command_has_no_secret(argument):
    assert "words" not in format_recorded_command([argument])


def test_directory_names_have_no_argument_text():
    wrappers = [{"mine.Log": {"user": "ann"}}]
    names = format_job_names([{"env.kwargs.user": "ann"}, {"env.wrappers": wrappers}, {"env.kwargs.size": 3}])
    assert "ann" not in "".join(names) and names[2] == "env.kwargs.size=3"


def make_factory(prices, lock=None):
    def make_env():
        env = gymnasium.make("CartPole-v1", max_episode_steps=1)
        return gymnasium.wrappers.TransformReward(env, lambda _: (float(prices.iloc[0, 0]), lock)[0])

    return make_env


def test_train_rejects_directory_of_other_data_frame():
    for _ in range(2):
        assert train(*TINY, env=make_factory(pd.DataFrame([2])), folder="run").summary.final_return == 2
    with pytest.raises(UsageError, match="env_id"):
        train(*TINY, env=make_factory(pd.DataFrame([3])), folder="run")


def test_unhashable_function_is_kept_apart_unless_named(caplog):
    factory = make_factory(pd.DataFrame([2]), threading.Lock())
    for seed, env_id in enumerate([None, None, "market", "market"]):
        train(*TINY, f"seed={seed}", env=factory, env_id=env_id, folder=f"runs/{seed}")
    assert count_seeds_by_task() == [1, 1, 2]
    assert caplog.text.count("cannot be hashed") == 2


def test_class_registered_in_notebook_is_part_of_task(monkeypatch):
    overrides = ("env=gym", "env.id=Payout-v0", *TINY)
    exec(SOURCE, {"__name__": "__main__"})
    for _ in range(2):
        train(*overrides, folder="run")
    exec(SOURCE.replace("else 0.0", "else 7.0"), {"__name__": "__main__"})
    with pytest.raises(UsageError, match="definition"):
        train(*overrides, folder="run")


def test_train_frees_env_function():
    factory = make_factory(pd.DataFrame([2]))
    reference = weakref.ref(factory)
    train(*TINY, env=factory)
    del factory
    gc.collect()
    assert reference() is None
