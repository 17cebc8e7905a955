"""A run is never overwritten, a rejected command changes no file, and a run directory is untrusted data."""

import errno
import io
import json
import shutil
import subprocess
import sys
import time
from importlib.metadata import version

import pytest
import torch
import yaml

from hpo_cli import load_policy
from hpo_cli.cli.app import main
from hpo_cli.errors import UsageError
from hpo_cli.runs.directory import create_run
from hpo_cli.runs.layout import FORMAT, LATEST
from hpo_cli.runs.lock import acquire_run_lock
from hpo_cli.runs.status import inspect_run, record_failure
from hpo_cli.runs.sweep_record import record_sweep
from hpo_cli.sweeps.slurm import SlurmJob


def edit_summary(run_directory, **changes):
    path = run_directory / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_config(run_directory, old, new):
    text = (run_directory / "config.yaml").read_text()
    assert old in text
    (run_directory / "config.yaml").write_text(text.replace(old, new))


def edit_checkpoint(run_directory, **changes):
    torch.save(torch.load(run_directory / LATEST, weights_only=True) | changes, run_directory / LATEST)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def replace_with_symlink(path):
    path.symlink_to(path.rename(path.with_name("other.csv")))


CORRUPTIONS = {
    "newer format": (lambda run: edit_summary(run, format=FORMAT + 1), "Upgrade hpo"),
    "newer checkpoint": (lambda run: edit_checkpoint(run, format=FORMAT + 1), "Upgrade hpo"),
    "truncated checkpoint": (lambda run: truncate_file(run / LATEST), "is damaged"),
    "flipped bit": (lambda run: flip_bit(run / LATEST), "is damaged"),
    "no checkpoint": (lambda run: (run / LATEST).unlink(), "no checkpoint"),
    "pickled object": (
        lambda run: edit_checkpoint(run, notes=UsageError()),
        "more than weights",
    ),
    "missing agent state": (lambda run: edit_checkpoint(run, agent={}), "does not fit"),
    "best.pt copied to latest.pt": (
        lambda run: shutil.copy(run / "checkpoints/best.pt", run / LATEST),
        "only weights",
    ),
    "truncated summary": (lambda run: truncate_file(run / "summary.json"), "is damaged"),
    "truncated episodes": (lambda run: truncate_file(run / "episodes.csv"), "lost rows"),
    "symlinked log": (lambda run: replace_with_symlink(run / "episodes.csv"), "is a symlink"),
    "edited config": (lambda run: edit_config(run, "steps: 5120", "steps: 9000"), "steps: 5120 -> 9000"),
    "compiled backend on GPU": (
        lambda run: edit_config(run, "device: auto", "device: cuda"),
        "CPU only. Set device: cpu in",
    ),
    "tag in the config": (
        lambda run: edit_config(run, "seed: 0", "seed: !!python/name:os.sep"),
        "not plain YAML",
    ),
    "unknown key": (lambda run: edit_config(run, "seed: 0", "seed: 0\nsede: 1"), "sede"),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_resume_rejects_damaged_run_and_leaves_it_unchanged(name, interrupted_run, hpo, hash_files):
    corrupt_run, message = CORRUPTIONS[name]
    corrupt_run(interrupted_run)
    original = hash_files(interrupted_run)
    result = hpo("resume", str(interrupted_run))
    assert result.code == 2 and message in " ".join(result.err.split())
    assert hash_files(interrupted_run) == original


@pytest.fixture
def run_without_gpu(tmp_path, train, interrupt_after, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with interrupt_after(2):
        train(tmp_path / "run", "env=gym", "env.id=CartPole-v1", "agent=a2c", "backend=plain")
    edit_config(tmp_path / "run", "device: auto", "device: cuda")
    return tmp_path / "run"


def test_resume_rejects_missing_gpu_and_leaves_run_unchanged(run_without_gpu, hpo, hash_files):
    original = hash_files(run_without_gpu)
    result = hpo("resume", run_without_gpu)
    assert result.code == 2 and "no CUDA device here. Set device: cpu in" in " ".join(result.err.split())
    assert hash_files(run_without_gpu) == original


def test_slurm_job_without_gpu_names_launcher_option(run_without_gpu):
    with pytest.raises(UsageError):
        SlurmJob(["hpo"])(run_without_gpu)
    assert "hydra.launcher.gpus_per_node=1" in inspect_run(run_without_gpu).error_message


def test_run_resumes_without_summary_or_events(interrupted_run, reference_run, hpo, assert_same_run):
    for path in [interrupted_run / "summary.json", *interrupted_run.glob("events.*")]:
        path.unlink()
    assert hpo("resume", str(interrupted_run)).code == 0
    assert_same_run(interrupted_run, reference_run)


def test_run_with_other_settings_is_not_overwritten(finished_run, train, quick_overrides, hash_files):
    original = hash_files(finished_run)
    with pytest.raises(UsageError, match="seed: 0 -> 1"):
        train(finished_run, *quick_overrides, "seed=1")
    assert hash_files(finished_run) == original


def test_user_config_file_is_not_overwritten(tmp_path, train, quick_overrides):
    (tmp_path / "config.yaml").write_text("custom: true")
    with pytest.raises(UsageError, match="of its own"):
        train(tmp_path, *quick_overrides)
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_lock_rejects_second_writer(interrupted_run, hpo, hash_files):
    original = hash_files(interrupted_run)
    with acquire_run_lock(interrupted_run):
        result = hpo("resume", str(interrupted_run))
    assert result.code == 2 and "Another process" in result.err
    assert hash_files(interrupted_run) == original


def test_lock_distinguishes_live_from_dead_run(interrupted_run):
    edit_summary(interrupted_run, status="running")
    assert inspect_run(interrupted_run).state == "dead"
    with acquire_run_lock(interrupted_run):
        assert inspect_run(interrupted_run).state == "running"


@pytest.mark.parametrize("file_system", ["host-local locks", "no locks"])
def test_heartbeat_distinguishes_live_from_dead_run_without_lock(
    file_system, interrupted_run, hpo, monkeypatch
):
    def raise_unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if file_system == "no locks":
        monkeypatch.setattr("fcntl.flock", raise_unsupported)
    else:
        edit_summary(interrupted_run, host="node17")
    edit_summary(interrupted_run, status="running", updated=time.time() - 10)
    assert inspect_run(interrupted_run).state == "running"
    assert hpo("resume", str(interrupted_run)).code == 2
    edit_summary(interrupted_run, updated=time.time() - 100)
    assert inspect_run(interrupted_run).state == "dead"
    assert hpo("resume", str(interrupted_run)).code == 0


def test_interpolation_in_stored_config_is_not_resolved(interrupted_run, hpo):
    edit_config(interrupted_run, "name: null", "name: ${oc.env:NO_SUCH_VARIABLE}")
    assert hpo("resume", str(interrupted_run)).code == 0
    assert "${oc.env:NO_SUCH_VARIABLE}" in (interrupted_run / "config.yaml").read_text()


def test_user_module_is_imported_only_with_allow_import(tmp_path, train, hpo, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(tmp_path / "run", "env=gym", "env.id=CartPole-v1", "agent=a2c", "steps=80", "eval.episodes=0")
    edit_config(tmp_path / "run", "id: CartPole-v1", "id: import_marker:CartPole-v1")
    (tmp_path / "import_marker.py").write_text("open('imported', 'w').close()")

    assert hpo("status", "run").code == 0
    for command in (["eval"], ["play", "--out", "a.gif"], ["resume"], ["rerun"]):
        result = hpo(*command, "run")
        assert result.code == 2 and "--allow-import" in result.err and "import_marker" in result.err
    with pytest.raises(UsageError, match="allow_import=True"):
        load_policy("run")
    assert not (tmp_path / "imported").exists()

    assert hpo("eval", "run", "--episodes", "2", "--allow-import").code == 0
    assert (tmp_path / "imported").exists()


def test_status_lists_every_run_status(tmp_path, finished_run, interrupted_run, hpo, settings_for):
    create_run(settings_for(), tmp_path / "sweep/waiting")
    create_run(settings_for(), tmp_path / "sweep/[red]failed")
    record_failure(tmp_path / "sweep/[red]failed", "Killed by \x1b[2Jsignal 9.")
    edit_summary(shutil.copytree(interrupted_run, tmp_path / "dead"), status="running")
    edit_summary(shutil.copytree(interrupted_run, tmp_path / "unreadable"), steps="many")
    (tmp_path / "sweep/.hydra").mkdir()
    (tmp_path / "sweep/.hydra/config.yaml").write_text("not: a run")
    (tmp_path / "sweep/loop").symlink_to(tmp_path)

    records = json.loads(hpo("status", str(tmp_path), "--json").out)
    statuses = ["dead", "finished", "interrupted", "failed", "waiting", "unreadable"]
    assert [record["status"] for record in records] == statuses
    assert records[2]["share"] == 9 * 256 / 5120
    rows = hpo("status", str(tmp_path)).out.splitlines()[1:-1]
    assert [row.split()[1] for row in rows] == statuses
    assert rows[3].startswith("sweep/[red]failed") and rows[3].endswith(r"Killed by \x1b[2Jsignal 9.")


def test_status_imports_no_heavy_library(reference_run):
    script = (
        "import atexit, sys; from hpo_cli.cli.app import main;"
        "atexit.register(lambda: print({'torch', 'numba', 'hydra'} & set(sys.modules)));"
        "main(['status', sys.argv[1]])"
    )
    out = subprocess.run([sys.executable, "-c", script, reference_run], capture_output=True, text=True).stdout
    assert out.endswith("1 finished.\nset()\n")


def test_status_fits_narrow_terminal(tmp_path, finished_run, hpo, settings_for, monkeypatch):
    name = "classifier=square,variant=wae,agent.learning_rate=0.00025,seed=0"
    finished_run.rename(tmp_path / name)
    create_run(settings_for(), tmp_path / "other")
    record_failure(tmp_path / "other", "An error message that needs to be wrapped. " * 4)
    monkeypatch.setenv("COLUMNS", "80")
    lines = hpo("status", tmp_path).out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[lines.index(name) + 1].split()[:3] == ["finished", "100%", "5,120"]


def test_version_option_prints_version(hpo):
    assert hpo("--version") == (0, f"hpo {version('hpo-cli')}\n", "")


def test_status_counts_planned_jobs_as_waiting(tmp_path, hpo, settings_for):
    sweep_directory = tmp_path / "sweep"
    record_sweep(
        sweep_directory,
        [(settings_for(f"seed={seed}"), sweep_directory / str(seed)) for seed in range(3)],
        None,
    )
    assert hpo("status", sweep_directory).out.endswith("3 waiting.\n")


def test_unencodable_character_is_escaped_in_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main(["train", "name=café", "--cfg", "job"])
    terminal.flush()
    assert yaml.safe_load(terminal.buffer.getvalue())["name"] == "café"
