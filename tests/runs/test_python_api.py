"""`hpo_cli.train`."""

import os
import random
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import hpo_cli
from hpo_cli.errors import RunFailedError, UsageError
from hpo_cli.runs.object_hash import compute_object_hash
from hpo_cli.runs.summary import read_summary

SHORT_RUN = ("agent=a2c", "agent.n_envs=2", "agent.n_steps=8", "steps=160", "eval.episodes=2")
CARTPOLE_RUN = ("env=gym", "env.id=CartPole-v1", *SHORT_RUN)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capture_process_state():
    return (
        torch.get_num_threads(),
        [library["num_threads"] for library in threadpool_info()],
        sys.float_info.min / 2,
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        dict(os.environ),
        [signal.getsignal(signal_number) for signal_number in signal.valid_signals()],
    )


def test_train_matches_cli_and_preserves_process_state(hpo, assert_same_run):
    assert hpo("train", *CARTPOLE_RUN, "hydra.run.dir=command").code == 0
    torch.set_num_threads(2)
    torch.set_flush_denormal(False)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad(), threadpool_limits(2, "blas"):
            expected_state = capture_process_state()
            run = hpo_cli.train(*CARTPOLE_RUN, folder="it's ${a}, [b]")
            assert capture_process_state() == expected_state
    finally:
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
    assert run.folder.name == "it's ${a}, [b]"
    assert_same_run(run.folder, Path("command"))
    with ThreadPoolExecutor(2) as threads:
        for threaded_run in threads.map(lambda _: hpo_cli.train(*CARTPOLE_RUN), range(2)):
            assert_same_run(threaded_run.folder, run.folder)
    assert len(list(Path("outputs").iterdir())) == 2


def test_run_exposes_logs_and_policy_and_callback_receives_every_point():
    points, samples = [], []

    def callback(point):
        points.append(point)
        samples.append(np.random.random())

    np.random.seed(5)
    run = hpo_cli.train(*SHORT_RUN, env=lambda: gymnasium.make("CartPole-v1"), callback=callback)
    assert samples == np.random.RandomState(5).random(len(samples)).tolist()
    assert sum(len(point) - 2 for point in points) == run.metrics.iloc[:, 2:].count().sum()
    table = run.metrics.set_index("step")
    for point in points:
        assert {tag: table.loc[point["step"], tag] for tag in set(point) - {"step"}} == pytest.approx(
            {tag: value for tag, value in point.items() if tag != "step"}
        )
    assert len(run.episodes) == run.summary.episodes
    assert (run.episodes["return"] == run.episodes["length"]).all()
    assert run.policy(gymnasium.make("CartPole-v1").reset(seed=0)[0]) in (0, 1)


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    ("stop_run", "expected_error"),
    [
        (lambda: False, None),
        (lambda: raise_error(LookupError()), LookupError),
        (lambda: raise_error(KeyboardInterrupt()), KeyboardInterrupt),
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_stopped_run_is_saved_and_resumable(stop_run, expected_error, assert_same_run):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start_run = partial(
        hpo_cli.train, *CARTPOLE_RUN, folder="run", callback=lambda point: point["step"] < 64 or stop_run()
    )
    if expected_error:
        with pytest.raises(expected_error):
            start_run()
    else:
        assert start_run().summary.status == "interrupted"
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert torch.load("run/checkpoints/latest.pt")["steps"] == read_summary(Path("run")).steps == 64
    assert_same_run(hpo_cli.train(*CARTPOLE_RUN, folder="run").folder, hpo_cli.train(*CARTPOLE_RUN).folder)


def test_failed_run_raises_run_failed_error():
    with pytest.raises(RunFailedError, match="finite") as failure:
        hpo_cli.train(*CARTPOLE_RUN, "agent.learning_rate=1e38")
    assert read_summary(failure.value.folder).status == "failed"


def test_env_class_may_use_type_only_imports():
    if TYPE_CHECKING:
        from numpy.typing import NDArray

    class Annotated(gymnasium.Wrapper):
        latest: NDArray

    run = hpo_cli.train(*SHORT_RUN, env=lambda: Annotated(gymnasium.make("CartPole-v1")))
    assert run.summary.status == "finished"


def test_env_functions_with_same_name_have_distinct_ids():
    def create_factory(limit):
        return lambda: gymnasium.make("CartPole-v1", max_episode_steps=limit)

    assert hpo_cli.train(*SHORT_RUN, env=create_factory(3), folder="run").summary.final_return == 3
    assert hpo_cli.train(*SHORT_RUN, env=create_factory(3), folder="run").summary.final_return == 3
    with pytest.raises(UsageError, match=r"env\.id"):
        hpo_cli.train(*SHORT_RUN, env=create_factory(4), folder="run")

    def hash_notebook_function(reward):
        cell = {"__name__": "__main__"}
        exec(f"class Game:\n  def step(self): return {reward}\ndef make(): return Game()", cell)
        return compute_object_hash(cell["make"])

    assert hash_notebook_function(1) == hash_notebook_function(1) != hash_notebook_function(2)


@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        ([["seed=1"]], {}),
        (["seed=1,2"], {}),
        (["env=breakout"], {"env": list}),
        ([], {"env": "CartPole-v1"}),
        ([], {"callback": 3}),
    ],
)
def test_invalid_arguments_are_rejected_before_creating_directory(overrides, options, tmp_path):
    with pytest.raises(UsageError):
        hpo_cli.train(*overrides, **options)
    assert not list(tmp_path.iterdir())


def test_optuna_example_prunes_trial():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/optuna_pruning.py"))
    optuna = example["optuna"]
    assert example["tune"](trials=1, steps=1500).best_value > 8
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=501))
    study.optimize(lambda trial: example["objective"](trial, 10**6), n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    statuses = [read_summary(run_directory).status for run_directory in Path("outputs").iterdir()]
    assert sorted(statuses) == ["finished", "interrupted"]


def test_redefined_notebook_function_is_rejected_in_existing_run(tmp_path, monkeypatch):
    overrides = "env=gridworld", "agent=tabular", "steps=2", "eval.episodes=0", "loss.fn=__main__.f"
    monkeypatch.setattr("__main__.f", None, raising=False)
    notebook = vars(sys.modules["__main__"])
    exec("def f(score, label, margin): return (margin - label * score).relu()", notebook)
    for _ in range(2):
        assert hpo_cli.train(*overrides, folder=tmp_path / "run").summary.status == "finished"
    exec("def f(score, label, margin): return (margin - label * score).abs()", notebook)
    with pytest.raises(UsageError, match=r"__main__\.f"):
        hpo_cli.train(*overrides, folder=tmp_path / "run")
