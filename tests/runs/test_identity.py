"""The identity of settings, of Python objects and of hpo's own code."""

import argparse
import dataclasses
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hpo_cli.runs.object_hash import UnhashableError, compute_object_hash
from hpo_cli.runs.package_digest import compute_package_digest
from hpo_cli.settings.base import Scope
from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.identity import compute_config_hash
from hpo_cli.utils.user_modules import import_user_module


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hash_env_kwargs(kwargs, schema=GymSettings):
    return compute_config_hash(schema(name="gym", id="Toy-v0", kwargs=kwargs, max_episode_steps=None))


def hash_notebook_cell(source, **variables):
    namespace = {"__name__": "__main__", **variables}
    exec(source, namespace)
    return compute_object_hash(namespace["make"])


def test_config_hash_compares_values_and_ignores_added_fields():
    class LaterSettings(GymSettings):
        added: int = 3

    expected = hash_env_kwargs({"g": 9, "x": float("nan")})
    assert hash_env_kwargs({"x": float("nan"), "g": 9.0}, LaterSettings) == expected
    distinct = [{"g": 1}, {"g": True}, {"g": "1"}, {"g": {0: 1}}, {"g": {"0": 1}}, {"g": {}}, {}]
    assert len({hash_env_kwargs(kwargs) for kwargs in distinct}) == len(distinct)


@pytest.mark.parametrize(
    ("update", "scope"),
    [({"steps": 7}, Scope.BUDGET), ({"seed": 7}, Scope.SEED), ({"cores": 7}, Scope.EXECUTION)],
)
def test_config_hash_changes_only_in_declared_scope(update, scope, settings_for):
    before = settings_for("env=gridworld")
    after = before.model_copy(update=update)
    changed = [
        candidate
        for candidate in Scope
        if compute_config_hash(before, candidate) != compute_config_hash(after, candidate)
    ]
    assert changed == [scope]


@dataclasses.dataclass(frozen=True, slots=True)
class Rules:
    fee: float


def write_data_file(value):
    Path("prices.csv").write_text(str(value))
    return Path("prices.csv")


@pytest.mark.parametrize(
    "make_value",
    [
        lambda value: pd.DataFrame({"day": ["mon"], "close": [value]}),
        lambda value: argparse.Namespace(fee=value),
        lambda value: {"train", "test", value},
        lambda value: np.arange(4)[::2] + value,
        np.random.default_rng,
        Rules,
        write_data_file,
        lambda value: str(write_data_file(value)),
    ],
)
def test_object_hash_covers_referenced_value(make_value):
    first, repeated, other = (hash_notebook_cell("make = lambda: [x]", x=make_value(n)) for n in (1, 1, 2))
    assert first == repeated != other


def test_object_hash_covers_named_environment_variable(monkeypatch):
    hashes = []
    for level in "112":
        monkeypatch.setenv("GAME_LEVEL", level)
        hashes.append(hash_notebook_cell("make = lambda: os.environ['GAME_LEVEL']", os=os))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("source", ["make = lambda: 'arena:Arena-v0'", "def make(): import arena"])
def test_object_hash_covers_module_that_is_not_imported_yet(source):
    hashes = []
    for size in "112":
        Path("arena.py").write_text(f"SIZE = {size}")
        hashes.append(hash_notebook_cell(source))
    assert hashes[0] == hashes[1] != hashes[2]


def test_object_hash_covers_only_attributes_that_are_read():
    first, reseeded, other = (
        hash_notebook_cell("make = lambda: args.size", args=argparse.Namespace(size=size, seed=seed))
        for size, seed in ((1, 0), (1, 1), (2, 0))
    )
    assert first == reseeded != other


@pytest.mark.parametrize(
    "body",
    [
        "table = [VALUE]",
        "@property\n  def reward(self): return VALUE",
        "@staticmethod\n  def reward(): return VALUE",
        "@functools.cache\n  def reward(self): return VALUE",
        "def step(self): return super().step(VALUE)",
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_object_hash_covers_edited_class_but_not_comments(body):
    cell = f"import functools, gymnasium\nclass Game(gymnasium.Env):\n  {body}\n"
    cell += "gymnasium.register('NotebookGame-v0', Game)\nmake = lambda: gymnasium.make('NotebookGame-v0')"
    expected = hash_notebook_cell(cell.replace("VALUE", "1"))
    assert hash_notebook_cell("# comment\n" + cell.replace("VALUE", "1")) == expected
    assert hash_notebook_cell(cell.replace("VALUE", "2")) != expected


@pytest.mark.parametrize("source", ["make = lambda: [lock]", "make = lambda: globals()['x']"])
def test_object_hash_rejects_what_it_cannot_cover(source):
    with pytest.raises(UnhashableError):
        hash_notebook_cell(source, lock=threading.Lock())


def test_object_hash_is_equal_in_another_process():
    source = "import enum\nclass Side(enum.Enum): BUY = 1\nmake = lambda x: x in {'a', 'b', 'c'} or Side\n"
    script = source + "from hpo_cli.runs.object_hash import *\nprint(compute_object_hash(make))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == hash_notebook_cell(source)


def test_package_digest_changes_only_with_training_code(tmp_path):
    (tmp_path / "reports").mkdir()

    def compute_digest(source, report_source=""):
        (tmp_path / "loss.py").write_text(source)
        (tmp_path / "reports/page.py").write_text(report_source)
        return compute_package_digest.__wrapped__(tmp_path)

    expected = compute_digest("def f():\n    return '#1'\n")
    commented = '"""Module."""\n\ndef f():  # why\n    """Return it."""\n    # more\n    return \'#1\'\n'
    assert compute_digest(commented, "WIDTH = 2\n") == compute_digest(commented) == expected
    assert compute_digest("def f():\n    return '#2'\n") != expected


@pytest.mark.parametrize("is_edited", [False, True])
def test_module_edited_after_import_is_imported_again(is_edited, tmp_path, monkeypatch):
    name = f"tariff_{is_edited}"
    source_path = tmp_path / f"{name}.py"
    source_path.write_text("FEE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    imported = __import__(name)
    if is_edited:
        source_path.write_text("FEE = 2\n")
    else:
        os.utime(imported.__cached__, (source_path.stat().st_ctime + 1,) * 2)  # timestamps are coarse
    module = import_user_module(name, "env.id")
    del sys.modules[name]
    assert (module.FEE, module is imported) == ((2, False) if is_edited else (1, True))
