"""A run that is interrupted or killed, and then resumed, equals an uninterrupted run."""

import os
import resource
import shutil
import signal
from unittest import mock

import pytest
import torch

from hpo_cli.runs.status import inspect_run
from hpo_cli.runs.summary import read_summary

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
ON_POLICY = ("agent.hidden=[16]", "agent.n_steps=16", "steps=2560")
RAINBOW = ("agent=rainbow", "agent.warmup_steps=100", "agent.replay_size=300", "agent.target_every=100")
CARTPOLE = ("env=gym", "env.id=CartPole-v1")
RUNS = {
    "hpo": ("agent=hpo", *ON_POLICY, "agent.batch_size=64", "agent.n_epochs=2"),
    "ppo": ("agent=ppo", "env=seaquest", *ON_POLICY, "agent.batch_size=64", "env.max_episode_steps=50"),
    "a2c": ("agent=a2c", "env=asterix", *ON_POLICY),
    "rainbow": (*RAINBOW, "steps=1600"),
    "tabular": ("agent=tabular", "env=gridworld", "agent.flip=0.3", "steps=16"),
    "tabular sampled": (
        "agent=tabular",
        "env=gridworld",
        "agent.advantages=sampled",
        "agent.n_envs=4",
        "agent.n_steps=64",
        "steps=4096",
    ),
    "hpo by episodes": (
        "env=gridworld",
        "agent.n_steps=16",
        "agent.batch_size=128",
        "agent.n_epochs=1",
        "episodes=60",
    ),
    "ppo on minatar": ("agent=ppo", "backend=plain", *ON_POLICY, "agent.batch_size=128"),
    "rainbow on cartpole": (*RAINBOW, *CARTPOLE, "agent.hidden=[16]", "agent.update_every=8", "steps=1000"),
}


def create_signal_hook(signal_number):
    return lambda trainer, sink: os.kill(os.getpid(), signal_number)


def save_checkpoint(trainer, sink):
    trainer._save_checkpoint(sink)


def flush_logs_and_kill(trainer, sink):
    trainer._report_progress(sink)
    sink.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def kill_during_save(trainer, sink):
    def write_half(state, file):
        file.write(b"PK\3\4" + bytes(1000))
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    with mock.patch("torch.save", write_half):
        save_checkpoint(trainer, sink)


def run_in_fork(train_run):
    """Call `train_run` in a fork, which keeps loaded kernels. Return its exit code, negative for a signal."""
    if not (child_pid := os.fork()):
        code = 70
        try:
            code = train_run().exit_code
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


@pytest.mark.parametrize("name", RUNS)
def test_repeatedly_killed_run_equals_uninterrupted_run(
    name, tmp_path, train, patch_iterations, assert_same_run, load_events
):
    overrides = (*RUNS[name], "eval.episodes=2")
    reference = train(tmp_path / "reference", *overrides)
    assert reference.status == "finished", reference.error
    run_directory = tmp_path / "resumed"
    for hooks, code, status in [
        ({2: flush_logs_and_kill}, -signal.SIGKILL, "dead"),
        ({2: create_signal_hook(signal.SIGTERM)}, 128 + signal.SIGTERM, "interrupted"),
        ({1: save_checkpoint, 3: flush_logs_and_kill}, -signal.SIGKILL, "dead"),
        ({2: save_checkpoint, 3: kill_during_save}, -signal.SIGKILL, "dead"),
    ]:
        with patch_iterations(hooks):
            assert run_in_fork(lambda: train(run_directory, *overrides)) == code
        assert inspect_run(run_directory).state == status

    resumed = train(run_directory, *overrides)
    assert_same_run(run_directory, tmp_path / "reference")
    result_keys = {"status", "steps", "episodes", "final_return", "evaluation", "best", "notes", "values"}
    assert resumed.model_dump(include=result_keys) == reference.model_dump(include=result_keys)
    assert not list(run_directory.rglob("*.partial"))
    actual_events, expected_events = load_events(run_directory), load_events(tmp_path / "reference")
    for tag in expected_events.Tags()["scalars"]:
        if not tag.startswith(("time/", "speed/")):
            assert [(event.step, event.value) for event in actual_events.Scalars(tag)] == [
                (event.step, event.value) for event in expected_events.Scalars(tag)
            ]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGUSR2])
def test_signal_saves_checkpoint_and_restores_handler(
    signal_number, tmp_path, train, quick_overrides, patch_iterations
):
    handler = signal.signal(signal_number, signal.default_int_handler)
    with patch_iterations({3: create_signal_hook(signal_number)}):
        summary = train(tmp_path, *quick_overrides)
    assert signal.signal(signal_number, handler) is signal.default_int_handler
    assert (summary.status, summary.exit_code, summary.final_return) == (
        "interrupted",
        128 + signal_number,
        None,
    )
    assert torch.load(tmp_path / "checkpoints/latest.pt", weights_only=True)["steps"] == summary.steps == 768


def test_second_sigint_skips_checkpoint(tmp_path, train, quick_overrides, patch_iterations, monkeypatch):
    monkeypatch.setattr("hpo_cli.training.signals._DUPLICATE_SIGINT_SECONDS", -1)
    with patch_iterations(
        {3: lambda *arguments: [create_signal_hook(signal.SIGINT)(*arguments) for _ in range(2)]}
    ):
        assert train(tmp_path, *quick_overrides).exit_code == 130
    assert torch.load(tmp_path / "checkpoints/latest.pt", weights_only=True)["steps"] == 0


def test_running_tensorboard_has_no_duplicate_steps_after_resume(
    interrupted_run, train, quick_overrides, patch_iterations, load_events
):
    with patch_iterations({4: flush_logs_and_kill}):
        run_in_fork(lambda: train(interrupted_run, *quick_overrides))
    events = load_events(interrupted_run)
    train(interrupted_run, *quick_overrides)
    assert [event.step for event in events.Reload().Scalars("eval/sampled")] == [1024, 2048, 3072, 4096, 5120]


def test_moved_run_resumes(interrupted_run, reference_run, tmp_path, hpo, assert_same_run):
    moved = shutil.move(interrupted_run, tmp_path / "[bold] ${elsewhere} é")
    result = hpo("resume", str(moved))
    assert result.code == 0
    assert "[bold] ${elsewhere} é" in result.out
    assert_same_run(moved, reference_run)
    assert read_summary(moved).command == read_summary(reference_run).command


def test_resume_leaves_finished_run_unchanged(finished_run, hpo, hash_files):
    original = hash_files(finished_run)
    result = hpo("resume", str(finished_run))
    assert result.code == 0 and "already finished" in result.out
    assert hash_files(finished_run) == original


def test_full_disk_keeps_last_checkpoint(
    interrupted_run, reference_run, train, quick_overrides, hash_files, assert_same_run
):
    def train_with_file_size_limit():
        limit = (interrupted_run / "checkpoints/latest.pt").stat().st_size // 2
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        return train(interrupted_run, *quick_overrides)

    original = hash_files(interrupted_run)["checkpoints/latest.pt"]
    assert run_in_fork(train_with_file_size_limit) == 1
    assert hash_files(interrupted_run)["checkpoints/latest.pt"] == original
    assert "The last checkpoint is kept" in inspect_run(interrupted_run).error_message
    assert train(interrupted_run, *quick_overrides).status == "finished"
    assert_same_run(interrupted_run, reference_run)


NONDETERMINISTIC_ENV_SOURCE = """
import itertools
import gymnasium
import numpy as np

ticks = itertools.count()

class Clock(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([next(ticks) / 1e4]), {}

    def step(self, action):
        return np.float32([next(ticks) / 1e4]), 1.0, False, False, {}

gymnasium.register("Clock-v0", Clock, max_episode_steps=10)
"""


def test_nondeterministic_env_resumes_only_with_accept_changes(
    tmp_path, train, interrupt_after, hpo, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "unrepeatable.py").write_text(NONDETERMINISTIC_ENV_SOURCE)
    overrides = (
        "env=gym",
        "env.id=unrepeatable:Clock-v0",
        "agent=a2c",
        "agent.n_envs=2",
        "agent.n_steps=4",
        "steps=80",
    )
    with interrupt_after(3):
        train(tmp_path / "run", *overrides)
    result = hpo("resume", "run", "--allow-import")
    assert result.code == 2 and "cannot resume exactly" in result.err
    result = hpo("resume", "run", "--allow-import", "--accept-changes")
    assert result.code == 0 and "Episodes restarted at step 24" in result.out
    rows = (tmp_path / "run/episodes.csv").read_text().split()[1:]
    assert rows == [f"{step},10,10,1" for step in (20, 20, 44, 44, 64, 64)]
