"""Detection of changes to a run's code, libraries and logs, and redaction of secrets and paths."""

import json
import shutil
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from hpo_cli.config.plan import resolve_settings
from hpo_cli.errors import UsageError
from hpo_cli.runs.csv_logs import verify_log_integrity
from hpo_cli.runs.directory import create_run, read_config
from hpo_cli.runs.loading import load_agent
from hpo_cli.runs.privacy import format_recorded_command
from hpo_cli.runs.provenance import compute_current_code, read_code
from hpo_cli.runs.summary import read_summary

FILES = {
    "kiosk.py": """
import gymnasium
gymnasium.register("Kiosk-v0", "kiosk_parts.stall:Stall", max_episode_steps=4)
""",
    "kiosk_parts/__init__.py": "",
    "kiosk_parts/stall.py": """
import gymnasium
import numpy as np
from .prices import PRICE

class Stall(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, bonus=None, token=None):
        self.bonus, self.token = bonus or {0: 0}, token

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        if self.token and self.steps > 12:
            raise ConnectionError(f"{self.token} was rejected")
        return np.float32([0]), PRICE + self.bonus[0], False, False, {}
""",
    "kiosk_parts/prices.py": "PRICE = 1.0\n",
    "kiosk_score.py": "def score(log_new, log_old):\n    return 2 * (log_new - log_old)\n",
    "kiosk_unused.py": "",
}
KIOSK = ("env=gym", "env.id=kiosk:Kiosk-v0", "agent.n_envs=2", "agent.n_steps=4", "agent.batch_size=8")
KIOSK += ("agent.n_epochs=1", "classifier=custom", "classifier.fn=kiosk_score.score", "steps=48")
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kiosk_parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    yield
    for module in [module for module in sys.modules if module.startswith("kiosk")]:
        del sys.modules[module]


@pytest.fixture
def kiosk_run(project, train, interrupt_after):
    with interrupt_after(2):
        assert train(Path("run"), *KIOSK).steps == 16
    return Path("run")


def replace_in_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_provenance_lists_every_imported_user_file(project, settings_for):
    assert set(compute_current_code(settings_for(*KIOSK)).user) == set(FILES) - {"kiosk_unused.py"}


@pytest.mark.parametrize("name", ["kiosk_score.py", "kiosk_parts/prices.py"])
def test_resume_rejects_edited_file_and_leaves_run_unchanged(name, kiosk_run, hpo, hash_files):
    Path(name).write_text(FILES[name] + "MORE = 1\n")
    original = hash_files(kiosk_run)
    for command in (["resume", kiosk_run, "--allow-import"], ["train", *KIOSK, "hydra.run.dir=run"]):
        result = hpo(*command)
        assert result.code == 2 and name in result.err and "--accept-changes" in result.err
    assert hash_files(kiosk_run) == original


def test_accepted_edit_resumes_and_records_both_versions(kiosk_run, hpo, settings_for):
    old = read_code(kiosk_run)
    replace_in_file("kiosk_parts/prices.py", "1.0", "3.0")
    result = hpo("resume", kiosk_run, "--allow-import", "--accept-changes")
    assert result.code == 0 and "From step 16 the run uses edited code: kiosk_parts/prices.py" in result.out
    returns = [row.split(",")[1] for row in (kiosk_run / "episodes.csv").read_text().split()[1:]]
    assert (returns[0], returns[-1]) == ("4", "12")
    assert read_code(kiosk_run) not in (old, compute_current_code(settings_for(*KIOSK)))


def test_accepted_edit_before_first_step_records_only_new_code(project, hpo, settings_for):
    create_run(settings_for(*KIOSK), Path("run"))
    replace_in_file("kiosk_score.py", "2 *", "3 *")
    assert hpo("resume", "run", "--allow-import").code == 2
    assert hpo("resume", "run", "--allow-import", "--accept-changes").code == 0
    assert read_code(Path("run")) == compute_current_code(settings_for(*KIOSK))


def test_edit_of_hpo_source_is_recorded(interrupted_run, hpo, monkeypatch):
    original = read_code(interrupted_run).ours
    monkeypatch.setattr("hpo_cli.runs.provenance.compute_package_digest", lambda: "edited")
    assert "edited code: hpo's own source" in hpo("resume", interrupted_run).out
    assert read_code(interrupted_run).ours == f"{original}+edited"


def test_eval_warns_about_edited_environment(kiosk_run, hpo, caplog):
    replace_in_file("kiosk_score.py", "2 *", "3 *")
    assert hpo("eval", kiosk_run, "--allow-import", "--episodes", 2).code == 0
    assert "has been edited" not in caplog.text
    replace_in_file("kiosk_parts/prices.py", "1.0", "3.0")
    assert hpo("eval", kiosk_run, "--allow-import", "--episodes", 2).code == 0
    assert "kiosk_parts/prices.py has been edited" in caplog.text


def test_loading_rejects_edited_network(kiosk_run):
    replace_in_file(
        kiosk_run / "config.yaml",
        "network:\n  name: standard",
        "network:\n  name: custom\n  fn: kiosk_score.net",
    )
    replace_in_file("kiosk_score.py", "2 *", "3 *")
    with pytest.raises(UsageError, match=r"kiosk_score.py has been edited.*accept_changes"):
        load_agent(kiosk_run, "latest", allow_import=True)


def test_resume_records_changed_library_versions(interrupted_run, hpo):
    replace_in_file(interrupted_run / "summary.json", f'"torch": "{version("torch")}"', '"torch": "1.0"')
    assert f"torch 1.0 -> {version('torch')}" in hpo("resume", interrupted_run).out
    summary = read_summary(interrupted_run)
    assert [(segment.until_step, segment.versions["torch"]) for segment in summary.earlier_versions] == [
        (2304, "1.0")
    ]
    assert summary.versions["torch"] == version("torch")


def test_integer_keys_survive_resume(project, train, interrupt_after, hpo):
    Path("custom.yaml").write_text("env:\n  kwargs:\n    bonus: {0: 2.0}\n")
    with interrupt_after(2):
        assert hpo("train", "-cn", "custom.yaml", *KIOSK, "hydra.run.dir=run").code == 128 + signal.SIGTERM
    assert read_config(Path("run"))["env"]["kwargs"] == {"bonus": {0: 2.0}}
    assert hpo("resume", "run", "--allow-import").code == 0
    assert read_summary(Path("run")).final_return == 12


def test_stored_config_keeps_numeric_strings_when_used_as_config_file(project, hpo):
    kwargs = {"token": "1e3", "bonus": {"-.5": 1e-5}}
    settings = resolve_settings(KIOSK)
    env = settings.env.model_copy(update={"kwargs": kwargs})
    create_run(settings.model_copy(update={"env": env}), Path("run"))
    assert (
        yaml.safe_load(hpo("train", "-cn", "run/config.yaml", "--cfg", "job").out)["env"]["kwargs"] == kwargs
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["env.kwargs.token=hunter2hunter2hunter2", "hydra.run.dir=run"],
        ["env.kwargs.token={db:{password:hunter2}}", "hydra.run.dir=run"],
        ["-m", "seed=0,1", "env.kwargs.token='postgres://ann:hunter2@db/shop'", "hydra.sweep.dir=run"],
    ],
)
def test_literal_secret_is_rejected_before_creating_directory(overrides, project, hpo):
    result = hpo("train", *KIOSK, *overrides)
    assert result.code == 2 and "looks like a secret" in result.err and "hunter2" not in result.err
    assert not Path("run").exists()


@pytest.mark.parametrize("argument", ["token=BTC", "token='http://db:80/a@b'", "token='${oc.env:NO,x}'"])
def test_non_secret_argument_is_stored(argument, project):
    create_run(resolve_settings([*KIOSK, f"env.kwargs.{argument}"]), Path("run"))
    assert read_config(Path("run"))["env"]["kwargs"]["token"] == argument[6:].strip("'")


def test_secret_in_error_is_redacted(project, hpo, monkeypatch):
    monkeypatch.setenv("KIOSK_TOKEN", "hunter2!")
    result = hpo("train", *KIOSK, "+env.kwargs.token=${oc.env:KIOSK_TOKEN}", "hydra.run.dir=run")
    assert result.code == 1 and "was rejected" in result.err and "hunter2!" not in result.err
    assert not [path for path in Path("run").rglob("*.*") if b"hunter2!" in path.read_bytes()]
    replace_in_file("run/config.yaml", "kiosk:Kiosk-v0", "CartPole-v1")
    replace_in_file("run/config.yaml", "name: custom\n  fn: kiosk_score.score", "name: log")
    assert "KIOSK_TOKEN" in hpo("resume", "run").err


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("/home/ann/runs/first", "first"),
        ("env.kwargs={a:/home/ann/x.csv,b:[/home/ann/y]}", "'env.kwargs={a:x.csv,b:[y]}'"),
        ("env.kwargs.url=http://example.org/a", "env.kwargs.url=http://example.org/a"),
        ("hydra/launcher=basic", "hydra/launcher=basic"),
    ],
)
def test_recorded_command_has_no_absolute_path(argument, expected):
    assert format_recorded_command([argument]) == expected


def test_yaml_alias_bomb_in_run_config_is_rejected(finished_run, hpo):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    (finished_run / "config.yaml").write_text("\n".join(["l0: &l0 [x]", *levels]))
    result = hpo("resume", finished_run)
    assert result.code == 2 and "aliases" in result.err


EDITS = {
    "truncated": lambda rows: rows[: rows.index(b"\n", len(rows) // 2) + 1],
    "crlf": lambda rows: rows.replace(b"\n", b"\r\n"),
    "partial last row": lambda rows: rows[:-2],
    "one digit": lambda rows: rows.replace(b"\n2", b"\n3", 1),
}


@pytest.mark.parametrize("file_name", ["episodes.csv", "metrics.csv"])
def test_resume_rejects_edited_csv(file_name, finished_run, interrupted_run, hpo):
    for run_directory in (finished_run, interrupted_run):
        rows = (run_directory / file_name).read_bytes()
        for edit in EDITS.values():
            (run_directory / file_name).write_bytes(edit(rows))
            result = hpo("resume", run_directory)
            assert result.code == 2 and file_name in result.err


@pytest.mark.parametrize("file_name", ["episodes.csv", "metrics.csv"])
@pytest.mark.parametrize("edit", ["truncated", "crlf", "partial last row"])
def test_resume_rejects_edited_csv_without_checksums(file_name, edit, finished_run, tmp_path, hpo):
    summary = read_summary(finished_run).model_copy(update={"tables": {}})
    verify_log_integrity(finished_run, summary)
    old = shutil.copytree(Path(__file__).parent / "stored/format1/ppo", tmp_path / "old")
    for run_directory in (finished_run, old):
        (run_directory / file_name).write_bytes(EDITS[edit]((run_directory / file_name).read_bytes()))
    with pytest.raises(UsageError, match=file_name):
        verify_log_integrity(finished_run, summary)
    assert file_name in hpo("resume", old).err


@pytest.mark.parametrize("env", ["gridworld", "gym"])  # on gym, statistics move before the weights do
def test_init_from_rejects_untrained_weights(env, tmp_path, train, hpo, patch_iterations, interrupt_after):
    overrides = (
        f"env={env}",
        "agent=rainbow",
        "agent.warmup_steps=1000",
        "steps=2000",
        "eval.episodes=0",
    )
    with interrupt_after(1):
        assert 0 < train(tmp_path / "interrupted", *overrides).steps < 1000
    with patch_iterations({1: lambda trainer, sink: 1 / 0}):
        train(tmp_path / "failed", *overrides)
    for source in ("interrupted", "failed"):
        result = hpo("train", *overrides, f"init_from={source}", "hydra.run.dir=new")
        assert result.code == 2 and "untrained weights" in result.err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("learning_rate", ["1e38", "1e30"])
def test_divergence_in_last_update_fails_run(learning_rate, tmp_path, train):
    train(tmp_path, "agent=a2c", "agent.hidden=[16]", f"agent.learning_rate={learning_rate}", "steps=80")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["status"] == "failed" and "finite" in summary["error"]
