"""Files, variables and constants that an environment reads are part of its task."""

import importlib
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest

from hpo_cli import load_policy, load_runs, train
from hpo_cli.errors import UsageError

MODULE = """
import os, pathlib, gymnasium
TAX = 0
step_count = 0

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, path="price.txt", command=None):
        self.price = float(pathlib.Path(path).read_text()) + float(os.getenv("SHOP_TIP", 0))
        pathlib.Path("scratch.txt").write_text(os.urandom(4).hex())
        pathlib.Path("scratch.txt").read_text()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        global step_count
        step_count += 1
        return 0, self.price + TAX, True, False, {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass

gymnasium.registry.pop("Shop-v0", None)
gymnasium.register("Shop-v0", Shop)
"""
SHOP = ("env.id=shop:Shop-v0", "agent=a2c", "agent.n_envs=1", "agent.n_steps=8", "steps=8", "backend=plain")
CHANGES = {
    "files": lambda monkeypatch: Path("price.txt").write_text("3"),
    "variables": lambda monkeypatch: monkeypatch.setenv("SHOP_TIP", "2"),
    "constants": lambda monkeypatch: monkeypatch.setattr(sys.modules["shop"], "TAX", 2),
}


def create_project(directory, source=MODULE):
    directory.mkdir(exist_ok=True)
    (directory / "shop.py").write_text(source)
    (directory / "price.txt").write_text("1")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    create_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("shop", None)
    gymnasium.registry.pop("Shop-v0", None)


@pytest.mark.parametrize("kind", CHANGES)
def test_changed_input_is_another_task(kind, monkeypatch):
    for seed in (0, 1):
        train(*SHOP, f"seed={seed}", folder=f"runs/{seed}")
    CHANGES[kind](monkeypatch)
    assert train(*SHOP, "seed=2", folder="runs/2").summary.final_return == 3
    tasks = load_runs("runs").sort_values("seed").task.tolist()
    assert tasks[0] == tasks[1] != tasks[2]
    policy = load_policy("runs/0", allow_import=True)
    for use_run in (policy.make_env, lambda: train(*SHOP, "seed=0", folder="runs/0")):
        with pytest.raises(UsageError, match=f"the {kind} that its environment reads have changed"):
            use_run()


def write_database(price):
    with closing(sqlite3.connect("prices.db")) as connection:
        connection.execute(f"PRAGMA user_version = {price}")


def write_episode_files(price):
    Path("days").mkdir(exist_ok=True)
    Path("days/0.txt").write_text("1")
    Path("days/1.txt").write_text(str(price))


@pytest.mark.parametrize(
    ("statement", "write_data"),
    [
        ('__import__("sqlite3").connect("prices.db").close()', write_database),
        ('pathlib.Path("days/0.txt").read_text()', write_episode_files),
    ],
)
def test_database_and_episode_files_are_tracked(statement, write_data, tmp_path):
    create_project(tmp_path, MODULE.replace("return 0, {}", f"{statement}; return 0, {{}}"))
    write_data(1)
    for _ in range(2):
        train(*SHOP, folder="run")
    write_data(2)
    with pytest.raises(UsageError, match="the files that its environment reads have changed"):
        train(*SHOP, folder="run")


def test_file_first_read_during_training_separates_only_conflicting_runs(tmp_path):
    statement = 'self.count = getattr(self, "count", 0) + 1; self.count > 20 and open("late.txt").close()'
    create_project(tmp_path, MODULE.replace("step_count += 1", statement))
    for seed, text in enumerate("aab"):
        Path("late.txt").write_text(text)
        train(*SHOP, "steps=32", f"seed={seed}", folder=f"runs/{seed}")
    tasks = load_runs("runs").sort_values("seed").task.tolist()
    assert tasks[0] == tasks[1] != tasks[2]


def test_constant_assigned_by_caller_survives_touched_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    importlib.import_module("shop").TAX = 4
    Path("shop.py").touch()
    assert train(*SHOP).summary.final_return == 5


def test_module_is_imported_from_current_project(tmp_path, monkeypatch):
    train(*SHOP, folder="run")
    create_project(tmp_path / "other", MODULE.replace("TAX = 0", "TAX = 6"))
    monkeypatch.chdir(tmp_path / "other")
    assert train(*SHOP).summary.final_return == 7
    monkeypatch.chdir(tmp_path)
    assert load_policy("run", allow_import=True).make_env().step(0)[1] == 1


@pytest.mark.parametrize("value", ["['--token','a1b2c3d4e5f6']", "'sim --password hunter2'"])
def test_secret_in_command_line_argument_is_rejected(value):
    with pytest.raises(UsageError, match="looks like a secret"):
        train(*SHOP, f"env.kwargs.command={value}")
