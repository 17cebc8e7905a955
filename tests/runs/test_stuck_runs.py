"""A run stops on a signal and closes its environments, even if they hang or exit."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest
import torch

from hpo_cli.runs.lock import acquire_run_lock
from hpo_cli.runs.status import inspect_run
from hpo_cli.training import deadline

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
OVERRIDES = (
    "env=gym",
    "agent=a2c",
    "agent.n_envs=2",
    "agent.n_steps=4",
    "steps=96",
    "eval.every=96",
    "eval.episodes=2",
)
fork = multiprocessing.get_context("fork")


@pytest.fixture
def train_with_hook(tmp_path, train):
    """`train_with_hook(hook)` trains on an environment that calls `hook` at step 30.

    Its `open_envs` attribute lists the instances that are not closed.
    """

    def train_run(hook):
        class HookedEnv(gymnasium.Env):
            observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

            def __init__(self):
                self.steps = 0
                train_run.open_envs.append(self)

            def reset(self, *, seed=None, options=None):
                super().reset(seed=seed)
                return np.float32([0]), {}

            def step(self, action):
                self.steps += 1
                if self.steps == 30 and self is train_run.open_envs[0]:
                    hook()
                return np.float32([0]), 1.0, False, False, {}

            def close(self):
                train_run.open_envs[:] = [env for env in train_run.open_envs if env is not self]

        name = f"Hooked_{tmp_path.name}-v0"
        gymnasium.register(name, HookedEnv, max_episode_steps=5)
        return train(tmp_path / "run", *OVERRIDES, f"env.id={name}", "checkpoint.seconds=1e-9")

    train_run.open_envs = []
    return train_run


def start_with_deadline(run_child, grace_seconds):
    """Run `run_child` in a child process, which the watchdog may kill, with a deadline of `grace_seconds`."""

    def run_with_deadline():
        deadline.GRACE_SECONDS = grace_seconds
        run_child()

    process = fork.Process(target=run_with_deadline)
    process.start()
    return process


def send_signals(*signal_numbers):
    for signal_number in signal_numbers:
        os.kill(os.getpid(), signal_number)


def hang_holding_gil():
    while True:
        ctypes.PyDLL(None).sigwait(ctypes.create_string_buffer(128), ctypes.byref(ctypes.c_int()))


def read_checkpoint_steps(tmp_path):
    return torch.load(tmp_path / "run/checkpoints/latest.pt", weights_only=True)["steps"]


@pytest.mark.parametrize(
    ("hook", "status", "error"),
    [
        (lambda: None, "finished", ""),
        (lambda: sys.exit(0), "failed", "exit"),
        (lambda: 1 / 0, "failed", "zero"),
    ],
)
def test_envs_are_closed_and_sys_exit_fails_run(hook, status, error, train_with_hook):
    summary = train_with_hook(hook)
    assert (summary.status, summary.exit_code) == (status, int(bool(error)))
    assert error in (summary.error or "") and not train_with_hook.open_envs


def test_hanging_step_is_abandoned_after_grace_period(train_with_hook, tmp_path):
    def run_child():
        summary = train_with_hook(lambda: (send_signals(signal.SIGTERM), time.sleep(100)))
        assert (summary.status, summary.signal, train_with_hook.open_envs) == (
            "interrupted",
            signal.SIGTERM,
            [],
        )

    process = start_with_deadline(run_child, grace_seconds=2)
    process.join()
    assert process.exitcode == 0
    assert read_checkpoint_steps(tmp_path) == 56


def test_sigusr2_takes_precedence_over_earlier_sigterm(train_with_hook):
    assert train_with_hook(lambda: send_signals(signal.SIGTERM, signal.SIGUSR2)).signal == signal.SIGUSR2


def test_terminating_forked_simulator_does_not_stop_run(train_with_hook, tmp_path):
    def restart_simulator():
        started = fork.Event()
        simulator = fork.Process(target=lambda: (started.set(), time.sleep(100)))
        simulator.start()
        started.wait()
        simulator.terminate()
        simulator.join()
        time.sleep(0.7)

    start_with_deadline(lambda: train_with_hook(restart_simulator), grace_seconds=0.2).join()
    assert inspect_run(tmp_path / "run").state == "finished"


@pytest.mark.parametrize("cause", ["sigterm", "orphaned"])
def test_hang_in_c_code_is_killed_after_checkpoint(cause, train_with_hook, tmp_path):
    is_hanging, (read_descriptor, write_descriptor) = fork.Event(), os.pipe()

    def run_child():
        train_with_hook(lambda: (is_hanging.set(), hang_holding_gil()))

    def run_parent():
        fork.Process(target=run_child).start()
        time.sleep(100)

    process = start_with_deadline(run_child if cause == "sigterm" else run_parent, grace_seconds=0.2)
    os.close(write_descriptor)
    assert is_hanging.wait(100) and inspect_run(tmp_path / "run").state == "running"
    process.terminate()
    assert os.read(read_descriptor, 1) == b""  # EOF: every process that inherited the pipe has exited.
    process.join()
    os.close(read_descriptor)
    assert read_checkpoint_steps(tmp_path) == 56


def test_lock_error_names_owner_process(interrupted_run, hpo):
    with acquire_run_lock(interrupted_run):
        assert f"pid {os.getpid()} on" in hpo("resume", interrupted_run).err


def test_sigint_during_import_prints_no_traceback():
    script = """
import os, sys
from hpo_cli.cli.app import main
assert "typer" not in sys.modules

class InterruptingFinder:
    def find_spec(self, name, path, target=None):
        if name == "typer":
            try:
                os.kill(os.getpid(), 2)
            except KeyboardInterrupt:
                raise ImportError("as NumPy does")

sys.meta_path.insert(0, InterruptingFinder())
main(["train"])
"""
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, preexec_fn=restore_sigint)
    assert (result.returncode, result.stderr) == (130, b"")
