import hashlib
import itertools
import os
import shutil
import signal
from unittest import mock

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hpo_cli.config.plan import resolve_settings
from hpo_cli.runs.runner import run_job
from hpo_cli.training.trainer import Trainer

BREAKOUT = ("env=breakout", "agent=ppo", "agent.hidden=[16]", "agent.n_steps=32", "agent.batch_size=256")


@pytest.fixture(scope="session")
def train():
    """`train(run_directory, *overrides)` trains in this process and returns the summary."""

    def train_run(run_directory, *overrides):
        command = ["hpo", "train", *overrides]
        return run_job(resolve_settings(list(overrides)), run_directory, command, lambda progress: None)

    return train_run


@pytest.fixture(scope="session")
def patch_iterations():
    """`with patch_iterations({n: hook})` calls `hook(trainer, sink)` after the n-th iteration."""

    def create_patch(hooks):
        iterate, counter = Trainer._run_iteration, itertools.count(1)

        def iterate_with_hook(trainer, sink):
            iterate(trainer, sink)
            if hook := hooks.get(next(counter)):
                hook(trainer, sink)

        return mock.patch.object(Trainer, "_run_iteration", iterate_with_hook)

    return create_patch


@pytest.fixture(scope="session")
def interrupt_after(patch_iterations):
    """`with interrupt_after(n)` sends this process a signal, by default SIGTERM, after the n-th iteration."""

    def create_patch(iteration_count, signal_number=signal.SIGTERM):
        return patch_iterations({iteration_count: lambda trainer, sink: os.kill(os.getpid(), signal_number)})

    return create_patch


@pytest.fixture(scope="session")
def quick_overrides():
    """The overrides of a run of 20 iterations."""
    return (*BREAKOUT, "steps=5120", "eval.every=1024", "eval.episodes=6")


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, train, quick_overrides):
    """The directory of that run, trained without interruption. Tests must not modify it."""
    run_directory = tmp_path_factory.mktemp("reference")
    assert train(run_directory, *quick_overrides).status == "finished"
    return run_directory


@pytest.fixture
def finished_run(tmp_path, reference_run):
    """A modifiable copy of `reference_run`."""
    return shutil.copytree(reference_run, tmp_path / "finished")


@pytest.fixture(scope="session")
def interrupted_template(tmp_path_factory, train, quick_overrides, interrupt_after):
    run_directory = tmp_path_factory.mktemp("interrupted")
    with interrupt_after(9):
        assert train(run_directory, *quick_overrides).status == "interrupted"
    return run_directory


@pytest.fixture
def interrupted_run(tmp_path, interrupted_template):
    """A modifiable run with the settings of `reference_run`, interrupted after 9 iterations."""
    return shutil.copytree(interrupted_template, tmp_path / "interrupted")


@pytest.fixture(scope="session")
def hash_files():
    """`hash_files(directory)` returns the hash of each file under it, by relative path."""

    def compute_hashes(directory):
        files = (path for path in directory.rglob("*") if path.is_file())
        return {
            str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).digest() for path in files
        }

    return compute_hashes


@pytest.fixture(scope="session")
def assert_same_run():
    def compare_runs(actual, expected, files=("episodes.csv", "metrics.csv", "latest.pt", "best.pt")):
        for name in files:
            if name.endswith(".pt"):
                paths = (run / "checkpoints" / name for run in (actual, expected))
                models = (torch.load(path, weights_only=True)["model"] for path in paths)
                torch.testing.assert_close(*models, rtol=0, atol=0)
            else:
                assert (actual / name).read_bytes() == (expected / name).read_bytes()

    return compare_runs


@pytest.fixture(scope="session")
def load_events():
    """`load_events(run_directory)` returns the run's events as TensorBoard reads them."""
    return lambda directory: EventAccumulator(str(directory), {"scalars": 0, "tensors": 0}).Reload()
