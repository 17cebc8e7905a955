"""Fixtures shared by all test directories."""

import os
from contextlib import ExitStack
from typing import NamedTuple

import pytest
import torch

torch.set_num_threads(1)  # As in a run. The tensors are too small to benefit from more threads.


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="leave the GPU visible, for tests/runs/test_cuda.py")


def pytest_configure(config):
    os.environ.pop("COLUMNS", None)  # pytest's workers inherit it, and `hpo status` wraps its rows to it
    if not config.getoption("cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Some tests fork, which breaks autograd if a GPU is visible.


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def settings_for():
    """Return a function that maps overrides of `hpo train` to validated settings."""
    from hpo_cli.config.plan import resolve_settings

    return lambda *overrides: resolve_settings(overrides)


@pytest.fixture
def hpo(capsys, monkeypatch, tmp_path):
    """Return a function that runs an `hpo` command in this process, in the directory `tmp_path`."""
    from hpo_cli.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture
def agent_for(settings_for, tmp_path):
    """Return a function that maps overrides of `hpo train` to an untrained agent."""
    from hpo_cli.factory.context import RunContext

    with ExitStack() as stack:

        def create_agent(*overrides):
            settings = settings_for(*overrides)
            # A test's agents share one action log, so that one can load another's state.
            run_directory = tmp_path if settings.env.name == "gym" else None
            return stack.enter_context(RunContext(settings, run_directory)).create_agent()

        yield create_agent
