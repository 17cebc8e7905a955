"""The built-in config files, user files, and Hydra's flags and keys."""

import numpy as np
import pytest
import yaml
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from toy_envs import echo

from hpo_cli.config import files
from hpo_cli.config.hydra_context import VERSION_BASE
from hpo_cli.config.plan import plan_run, plan_sweep
from hpo_cli.config.schema import FIELDS, flatten_config
from hpo_cli.envs.tasks import load_task
from hpo_cli.factory.backend import select_backend
from hpo_cli.factory.context import RunContext
from hpo_cli.runs.directory import create_run, read_config
from hpo_cli.settings.run import RunSettings

QUICK_RUN = ("env=gridworld", "agent=tabular", "steps=1", "eval.episodes=0")


def test_builtin_options_build_agents(tmp_path):
    np.savez(tmp_path / "two.npz", transitions=np.full((2, 2, 2), 0.5), rewards=np.eye(2))
    sweeps = [
        ["env=glob(*,exclude=mdp)", "agent=hpo,ppo,a2c,rainbow", "agent.replay_size=100"],
        ["env=gridworld,mdp", f"env.path={tmp_path / 'two.npz'}", "agent=glob(*)"],
        [
            "env=gridworld",
            "agent=tabular",
            "classifier=glob(*,exclude=custom)",
            "margin=glob(*,exclude=custom)",
            "weight=glob(*,exclude=custom)",
        ],
        ["agent=hpo,ppo", "preset=tuned", "backend=compiled,plain"],
    ]
    jobs = [job for overrides in sweeps for job in plan_sweep(overrides).jobs]
    assert len(jobs) == 28 + 10 + 30 + 4
    for index, job in enumerate(jobs):
        run_directory = tmp_path / str(index)
        create_run(job.settings, run_directory)
        assert RunSettings.model_validate(read_config(run_directory)).agent == job.settings.agent
        assert RunContext(job.settings, run_directory).create_agent().envs.n_envs == job.settings.agent.n_envs


def test_overlays_set_only_known_keys():
    for name, file in files.list_options("overlay").items():
        assert set(flatten_config(yaml.safe_load(file.read_text()))) - {"defaults"} <= set(FIELDS), name


def test_auto_backend_is_compiled_where_supported(settings_for):
    cases = {
        "env=freeway": "compiled",
        "env=gridworld": "compiled",
        "env=gym": "compiled",
        "agent=rainbow agent.hidden=8": "plain",
        "agent.filters=8": "plain",
    }
    for overrides, expected in cases.items():
        settings = settings_for(*overrides.split())
        assert select_backend(settings, load_task(settings.env)).backend == expected, overrides
    assert "multiples of 16" in plan_sweep(["agent=rainbow", "agent.filters=8,16"]).notes[0]


def test_merged_settings_match_hydra_composition(resolve_jobs):
    overrides = [
        "env=seaquest",
        "classifier=root",
        "margin=constant",
        "margin.epsilon=0.3",
        "agent.hidden=[7]",
    ]
    with initialize_config_dir(str(files.CONF_DIRECTORY), **VERSION_BASE):
        reference = flatten_config(OmegaConf.to_container(compose("config", overrides)))
    del reference["trials"], reference["search_seed"]
    assert resolve_jobs(*overrides) == [reference | {"variant": "wce"}]


def test_user_file_has_precedence_between_overlays_and_command_line(resolve_jobs, write_file):
    write_file("mine.yaml", "env: gridworld\nsteps: 1e3\nagent:\n  learning_rate: 2.5e-4\n  gamma: 0.9\n")
    [actual] = resolve_jobs("--config-name", "mine.yaml", "agent.gamma=0.8", "agent=ppo")
    expected = {
        "agent.name": "ppo",
        "agent.learning_rate": 2.5e-4,
        "agent.gamma": 0.8,
        "agent.hidden": [32, 32],
    }
    assert actual | expected | {"steps": 1000, "episodes": None} == actual


def test_defaults_list_selects_user_option(resolve_jobs, write_file):
    write_file("c/agent/quick.yaml", "defaults: [ppo, _self_]\nbatch_size: ${agent.n_steps}\n")
    write_file("c/mine.yaml", "defaults: [config, override agent: quick, _self_]\nseed: 4\n")
    flags = ("--config-dir", "c", "--config-name", "mine")
    [actual] = resolve_jobs(*flags)
    assert (actual["agent.name"], actual["agent.batch_size"], actual["seed"]) == ("ppo", 128, 4)
    assert resolve_jobs(*flags, "agent=hpo")[0]["agent.batch_size"] == 256


def test_sweeper_params_in_file_define_sweep(resolve_jobs, write_file):
    node = {"mode": "MULTIRUN", "sweeper": {"params": {"seed": "0,1", "agent": "hpo,ppo"}}}
    write_file("c/experiment/pair.yaml", "# @package _global_\n" + yaml.dump({"hydra": node}))
    actual = resolve_jobs("--config-dir", "c", "+experiment=pair", "seed=7")
    assert [(job["agent.name"], job["seed"]) for job in actual] == [("hpo", 7), ("ppo", 7)]


def test_experiment_list_is_composed_in_order(resolve_jobs, write_file):
    write_file("c/experiment/short.yaml", "# @package _global_\nsteps: 7\nseed: 1\n")
    write_file("c/experiment/other.yaml", "# @package _global_\nseed: 2\n")
    [actual] = resolve_jobs("-cd", "c", "+experiment=[short,other]")
    assert (actual["steps"], actual["seed"]) == (7, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agent:\n  gama: 0.9\n", "Did you mean agent.gamma"),
        ("agent: ppo\nmargin:\n  alpha: 0.5\n", "agent=ppo has no margin"),
        ("defaults: [config, override margin: adaptive, _self_]\nvariant: ce\n", "contradicts"),
        ("seed: [1\n", "line 1"),
        ("seed: 1\nseed: 2\n", "duplicate key seed"),
    ],
)
def test_invalid_file_is_rejected(write_file, hpo, text, message):
    write_file("mine.yaml", text)
    result = hpo("train", "--config-name", "mine.yaml")
    assert (result.code, message in result.err) == (2, True), result.err


def test_cfg_output_round_trips(resolve_jobs, write_file, hpo):
    write_file("saved.yaml", hpo("train", "env=gym", "agent=a2c", "--cfg", "job").out)
    assert resolve_jobs("-cn", "saved.yaml") == resolve_jobs("env=gym", "agent=a2c")


def test_simultaneous_runs_get_distinct_directories(hpo, tmp_path, monkeypatch):
    monkeypatch.setattr("hpo_cli.config.run_directories.DEFAULT_DIRECTORY", "outputs/noon")
    for _ in range(2):
        assert hpo("train", *QUICK_RUN, "name=../a b").code == 0
    assert sorted(path.name for path in (tmp_path / "outputs").iterdir()) == ["noon_.._a_b", "noon_.._a_b_2"]


def test_explicit_run_directory_is_not_overwritten(hpo, tmp_path):
    directory_override = "hydra.run.dir=my runs/${env.name}"
    assert hpo("train", *QUICK_RUN, directory_override).code == 0
    saved = (tmp_path / "my runs/gridworld/summary.json").read_bytes()
    assert hpo("train", *QUICK_RUN, directory_override).code == 0
    assert hpo("train", *QUICK_RUN, directory_override, "classifier=log").code == 2
    assert "a single run" in hpo("train", "-m", *QUICK_RUN, "hydra.sweep.dir=my runs/gridworld").err
    assert (tmp_path / "my runs/gridworld/summary.json").read_bytes() == saved


def test_rerun_needs_only_the_run_directory(hpo, tmp_path):
    np.savez(tmp_path / "two.npz", transitions=np.full((2, 2, 2), 0.5), rewards=np.eye(2))
    first = ("env=mdp", "env.path=two.npz", "agent=tabular", "steps=3", "eval.episodes=0", "margin.alpha=0.2")
    assert hpo("train", *first, "hydra.run.dir=a").code == 0
    (tmp_path / "two.npz").unlink()
    assert hpo("rerun", "a", "hydra.run.dir=b").code == 0
    for name in ("config.yaml", "metrics.csv", "mdp.npz"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    changed = yaml.safe_load(hpo("rerun", "a", "variant=ce", "--cfg", "job").out)
    assert (changed["margin"]["name"], changed["margin"]["epsilon"], changed["steps"]) == ("constant", 0.1, 3)
    assert "alpha" not in changed["margin"]


@pytest.mark.parametrize(
    ("saved", "change", "equivalent"),
    [
        (["agent.gamma=0.9", "seed=3"], ["agent=ppo"], ["agent=ppo", "seed=3"]),
        (["seed=3"], ["preset=tuned"], ["preset=tuned", "seed=3"]),
        (["preset=tuned"], ["preset=paper"], []),
        (["objective=dual_clip"], ["preset=tuned"], ["preset=tuned", "objective=dual_clip"]),
        (["agent=a2c"], ["agent.n_envs=32"], ["agent=a2c", "agent.n_envs=32"]),
        (
            ["env.sticky=0", "agent.gamma=0.9"],
            ["env=asterix"],
            ["env=asterix", "env.sticky=0", "agent.gamma=0.9"],
        ),
    ],
)
def test_rerun_keeps_applicable_values(hpo, settings_for, tmp_path, saved, change, equivalent):
    create_run(settings_for(*saved), tmp_path / "run")
    assert hpo("rerun", "run", *change, "--cfg", "job").out == hpo("train", *equivalent, "--cfg", "job").out


def test_rerun_does_not_interpolate_saved_values(hpo, settings_for, tmp_path):
    name = "${oc.env:HOME} ${"
    create_run(settings_for(*QUICK_RUN).model_copy(update={"name": name}), tmp_path / "run")
    assert hpo("rerun", "run", "hydra.run.dir=again").code == 0
    assert read_config(tmp_path / "again")["name"] == name


def test_run_directory_is_not_reused_after_mdp_changes(hpo, tmp_path):
    command = ("train", "env=mdp", "env.path=two.npz", *QUICK_RUN[1:], "hydra.run.dir=a")
    for scale, code in ((1, 0), (1, 0), (2, 2)):
        np.savez(tmp_path / "two.npz", transitions=np.full((2, 2, 2), 0.5), rewards=scale * np.eye(2))
        assert (result := hpo(*command)).code == code
    assert "mdp.npz differs from two.npz" in result.err
    assert hpo("resume", "a").code == 0


def test_disabling_unsupported_hydra_features_is_accepted(hpo, tmp_path):
    disabled_outputs = ("hydra/job_logging=disabled", "hydra/hydra_logging=none", "hydra.verbose=false")
    overrides = (
        *QUICK_RUN,
        *disabled_outputs,
        "hydra.output_subdir=null",
        "hydra.job.chdir=true",
        "hydra.run.dir=~nobody2/a",
    )
    assert hpo("train", *overrides).code == 0
    assert (tmp_path / "~nobody2/a/summary.json").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("hydra.output_subdir=meta", "no .hydra directory"),
        ("hydra.verbose=true", "no Hydra log"),
        ("hydra/job_logging=stdout", "no Hydra log"),
        ("hydra.job_logging.root.level=DEBUG", "no Hydra log"),
        ("-m hydra.sweeper.max_batch_size=2", "workers=N"),
        ("hydra.job.num=3", "hydra.job.num would have no effect"),
        ("env=gym env.id=gymnasium:CartPole-v1 hydra.job.chdir=true", "working directory"),
        ("-m steps=5,000,000", "steps=5_000_000"),
        ("init_from=run/checkpoints/best.pt", "Name its run, run"),
    ],
)
def test_ineffective_or_misleading_override_is_rejected(hpo, tmp_path, overrides, message):
    result = hpo("train", "steps=1", *overrides.split())
    assert result.code == 2 and message in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "label"),
    [
        ("+experiment=compare margin.epsilon=0.1", "breakout_hpo_experiment=compare,margin.epsilon=0.1"),
        (
            "agent.ent_coef=0.1 loss=logistic loss.temperature=2",
            "loss=logistic,loss.temperature=2.0,agent.ent_coef=0.1",
        ),
    ],
)
def test_default_directory_name_lists_objective_overrides(tmp_path, monkeypatch, overrides, label):
    monkeypatch.chdir(tmp_path)
    assert plan_run(overrides.split())[1].name.endswith(label)


def test_literal_secret_is_rejected_before_directory_is_created(hpo, tmp_path):
    result = hpo(
        "train", *echo(), "env.wrappers=[{RecordEpisodeStatistics:{stats_key:'https://me:pass@localhost'}}]"
    )
    assert result.code == 2 and "oc.env" in result.err
    assert not list(tmp_path.iterdir())
