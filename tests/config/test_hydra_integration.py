"""Hydra's resolvers, external sweepers and launchers, completion, and a program that has its own Hydra."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import hydra
import pytest
import yaml
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher

import hpo_cli
from hpo_cli.config.hydra_context import VERSION_BASE, compose_files
from hpo_cli.config.plan import plan_run, plan_sweep
from hpo_cli.runs.directory import find_runs, read_settings
from hpo_cli.runs.summary import read_summary

RECORDING_LAUNCHER = ("--config-dir=c", "hydra/launcher=recording")
SHORT_RUN = ("env=gridworld", "agent=tabular", "agent.advantages=sampled", "agent.n_steps=64", "steps=4096")


@pytest.fixture(autouse=True)
def _restore_root_logger(monkeypatch):
    """Hydra's inspection flags and launchers configure the root logger."""
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    yield
    logging.root.setLevel(level)


@pytest.fixture
def task_returns(write_file, monkeypatch):
    """Add `hydra/launcher=recording`, a basic launcher, and return the list of its tasks' return values."""
    values = []
    [basic_launcher] = [
        plugin for plugin in Plugins.instance().discover(Launcher) if plugin.__name__ == "BasicLauncher"
    ]

    def launch(self, *arguments):
        values.extend(job.return_value for job in basic_launcher.launch(self, *arguments))

    launcher_class = type(
        "RecordingLauncher", (basic_launcher,), {"launch": launch, "__module__": "hydra_plugins.recording"}
    )
    Plugins.instance().register(launcher_class)
    monkeypatch.setitem(
        sys.modules, "hydra_plugins.recording", SimpleNamespace(RecordingLauncher=launcher_class)
    )
    write_file("c/hydra/launcher/recording.yaml", "_target_: hydra_plugins.recording.RecordingLauncher\n")
    return values


def test_private_hydra_modules_are_not_imported():
    root_directory = Path(hpo_cli.__file__).parent.parent
    sources = [*root_directory.glob("hpo_cli/**/*.py"), *root_directory.glob("hydra_plugins/hpo_*.py")]
    assert [path for path in sources if "hydra._internal" in path.read_text()] == []


def test_hydra_resolver_returns_per_job_values(resolve_jobs):
    name = "name=${hydra:runtime.choices.agent}-${hydra:job.num}-${hydra:job.name}-${seed}-${variant}"
    actual = resolve_jobs("-m", "agent=hpo", "seed=4,5", name)
    assert [job["name"] for job in actual] == ["hpo-0-hpo-4-wae", "hpo-1-hpo-5-wae"]


def test_hydra_resolver_rejects_unknown_directories(resolve_jobs, hpo):
    [actual] = resolve_jobs(
        "seed=4", "name=${hydra:overrides.task.0} in ${hydra:run.dir}", "hydra.run.dir=here"
    )
    assert actual["name"] == "seed=4 in here"
    for key in ("run.dir", "sweep.dir", "runtime.output_dir"):
        assert f"cannot use hydra.{key}" in hpo("train", f"name=${{hydra:{key}}}", "--cfg", "job").err


def test_external_launcher_task_returns_final_return(hpo, tmp_path, task_returns):
    result = hpo("train", "-m", *SHORT_RUN, "seed=0,1", *RECORDING_LAUNCHER, "hydra.sweep.dir=a b")
    assert result.code == 0, result.err
    runs = find_runs(tmp_path / "a b")
    assert task_returns == [read_summary(run).final_return for run in runs] and len(set(task_returns)) == 2
    assert not list(tmp_path.rglob(".hydra")) + list(tmp_path.rglob("*.log"))


def test_optuna_sweeper_maximizes_final_return(hpo, tmp_path, task_returns):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2")
    step_size = "agent.step_size=tag(log,interval(1e-3,1))"
    result = hpo(
        "train",
        "-m",
        *SHORT_RUN,
        *search,
        step_size,
        *RECORDING_LAUNCHER,
        "hydra.sweep.dir=s",
        "name=t${hydra:job.num}",
    )
    assert result.code == 0, result.err
    scores = {
        read_settings(run).agent.step_size: read_summary(run).final_return for run in find_runs(tmp_path)
    }
    best = yaml.safe_load((tmp_path / "s/optimization_results.yaml").read_text())
    assert len(scores) == 4
    assert sorted(read_settings(run).name for run in find_runs(tmp_path)) == ["t0", "t1", "t2", "t3"]
    assert best["best_value"] == max(scores.values()) == scores[best["best_params"]["agent.step_size"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m agent.gama=interval(0.5,0.9)", "Did you mean agent.gamma"),
        ("-m agent.gamma=interval(0.5,3)", "less than or equal to 1"),
        ("-m trials=3 agent.gamma=interval(0.5,0.9)", "Remove trials"),
        ("seed=1", "Add -m"),
    ],
)
def test_invalid_external_sweep_creates_no_directory(hpo, tmp_path, arguments, message):
    result = hpo("train", "hydra/sweeper=optuna", *arguments.split())
    assert (result.code, message in result.err, list(tmp_path.iterdir())) == (2, True, []), result.err


def test_caller_hydra_state_is_preserved(tmp_path, monkeypatch, write_file, capsys):
    monkeypatch.chdir(tmp_path)
    write_file("caller/config.yaml", "colour: red\n")
    with hydra.initialize_config_dir(str(tmp_path / "caller"), "caller", **VERSION_BASE):
        with ThreadPoolExecutor(2) as pool:
            planned = list(pool.map(plan_run, [["classifier=log"], ["classifier=root", "workers=null"]]))
        config = hydra.compose("config", return_hydra_config=True)
    assert (config.colour, config.hydra.job.name) == ("red", "caller")
    assert "hpo" not in {source.schema for source in config.hydra.runtime.config_sources}
    assert [directory.name[20:] for _, directory in planned] == [
        "breakout_hpo_classifier=log",
        "breakout_hpo_classifier=root",
    ]
    assert all(directory.is_dir() for _, directory in planned) and capsys.readouterr() == ("", "")


def test_inspection_flags_print_hydra_output(hpo):
    assert hpo("train", "--cfg", "job", "-p", "agent.gamma").out == "0.99\n"
    assert "agent/ppo" in hpo("train", "agent=ppo", "--info", "defaults").out
    assert "--multirun" in hpo("train", "--hydra-help").out
    assert (
        "timeout_min: 7"
        in hpo("train", "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=7", "-c", "hydra").out
    )


def test_large_grid_needs_few_compositions(monkeypatch, conf_copy):
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return compose_files(*arguments)

    monkeypatch.setattr("hpo_cli.config.compose.compose_files", record_call)
    monkeypatch.setattr("hpo_cli.config.defaults.compose_files", record_call)
    jobs = plan_sweep(
        ["classifier=ratio,log,root,sub,square", "variant=wae,ae,wce,ce", "seed=range(100)"]
    ).jobs
    assert len({job.name for job in jobs}) == 2000 and 0 < len(calls) <= 8
    assert (jobs[-1].name, jobs[-1].settings) == (
        "classifier=square,variant=ce,seed=99",
        plan_sweep(["classifier=square", "variant=ce", "seed=99"]).jobs[0].settings,
    )


@pytest.mark.parametrize(
    ("line", "word", "expected"),
    [
        ("hpo tr", "tr", ["train"]),
        ("hpo train classifier=r", "r", ["ratio", "root"]),
        ("hpo train -m variant=ce,w", "ce,w", ["ce,wae", "ce,wce"]),
        ("hpo train agent=ppo agent.c", "agent.c", ["agent.clip_range=", "agent.clip_schedule="]),
        ("hpo train env.path=", "", []),
    ],
)
def test_completion_lists_matching_candidates(hpo, monkeypatch, line, word, expected):
    monkeypatch.setenv("HPO_LINE", line)
    monkeypatch.setenv("HPO_PIECE", word)
    assert hpo("train", "-sc", "query=bash").out.split() == expected


def test_bash_completion_passes_line_up_to_cursor(hpo):
    stub = 'hpo() { echo "$HPO_LINE|$HPO_PIECE|$*"; }; COMP_LINE="hpo train a=b c"; COMP_POINT=13'
    script = f'{hpo("train", "-sc", "install=bash").out}\n{stub}\n_hpo_complete hpo b; echo "$COMPREPLY"'
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert result.stdout == "hpo train a=b|b|train -sc query=bash\n"
