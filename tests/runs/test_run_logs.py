"""The logs, summary and console output of a run."""

import csv
import json

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, get_experiment, list_session_groups
from tensorboard.plugins.hparams.backend_context import Context

from hpo_cli.errors import DivergedError
from hpo_cli.runs.csv_logs import read_episodes, read_metrics
from hpo_cli.runs.directory import create_run
from hpo_cli.runs.layout import FORMAT


def write_three_step_mdp(path):
    transitions = np.zeros((4, 2, 4))
    transitions[[0, 1, 2, 3], :, [1, 2, 3, 3]] = 1
    rewards = np.array([[1.0, 1.0]] * 3 + [[0.0, 0.0]])
    np.savez(path, transitions=transitions, rewards=rewards, start=[1.0, 0, 0, 0], terminal=np.arange(4) == 3)
    return path


def test_three_step_episodes_log_return_of_three(tmp_path, train, load_events):
    mdp = write_three_step_mdp(tmp_path / "three.npz")
    summary = train(tmp_path / "run", "env=mdp", f"env.path={mdp}", "agent=a2c", "steps=2000")
    events = load_events(tmp_path / "run")
    for tag in ("episode/return", "episode/length", "eval/sampled"):
        assert {event.value for event in events.Scalars(tag)} == {3}
    assert summary.final_return == 3
    assert summary.values[0] == pytest.approx(1 + 0.99 + 0.99**2)


def test_run_directory_is_self_contained_and_has_no_absolute_path(tmp_path, train, hpo):
    mdp = write_three_step_mdp(tmp_path / "three.npz")
    overrides = ("env=mdp", f"env.path={mdp}", "agent=a2c", "steps=200")
    train(tmp_path / "first", *overrides)
    train(tmp_path / "run", *overrides, f"init_from={tmp_path / 'first'}")
    mdp.unlink()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    for path in moved.rglob("*.*"):
        assert str(tmp_path).encode() not in path.read_bytes(), path
    assert json.loads(hpo("eval", str(moved), "--json").out)["mean"] == 3


def test_episodes_at_step_limit_are_logged_as_truncated(tmp_path, train):
    train(tmp_path, "env=freeway", "agent=a2c", "agent.hidden=[16]", "env.max_episode_steps=20", "steps=1600")
    episodes = read_episodes(tmp_path)
    assert len(episodes) == 1600 // 20
    assert episodes["truncated"].all() and (episodes["length"] == 20).all()


def test_summary_matches_episodes_csv(reference_run):
    summary = json.loads((reference_run / "summary.json").read_text())
    with (reference_run / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["step", "return", "length", "truncated"]
    final_returns = [float(row["return"]) for row in rows if int(row["step"]) > 0.9 * summary["steps"]]
    assert summary["final_return"] == pytest.approx(np.mean(final_returns))
    assert (summary["format"], summary["steps"], summary["episodes"]) == (FORMAT, 5120, len(rows))
    assert summary["backend"] == "compiled" and summary["steps_per_s"] > 0
    assert sum(summary["phases"].values()) == pytest.approx(1, abs=0.01)


def test_read_episodes_skips_partial_last_row(finished_run):
    expected = read_episodes(finished_run)
    with (finished_run / "episodes.csv").open("a") as file:
        file.write("5130,1")
    np.testing.assert_array_equal(read_episodes(finished_run), expected)


def test_return_curve_averages_episodes_since_previous_point(reference_run, load_events):
    episodes, curve = read_episodes(reference_run), read_metrics(reference_run)["episode/return"]
    for previous_step, (step, count, value) in zip([0, *curve[:-1, 0]], curve, strict=True):
        assert value == pytest.approx(
            episodes["return"][(episodes["step"] > previous_step) & (episodes["step"] <= step)].mean()
        )
        assert count == (episodes["step"] <= step).sum()
    events = load_events(reference_run)
    assert [event.value for event in events.Scalars("episode/return")] == pytest.approx(curve[:, 2])
    assert {"speed/steps_per_s", "time/rollout", "time/logging"} <= set(events.Tags()["scalars"])


def test_log_and_eval_intervals_do_not_affect_training(
    tmp_path, train, quick_overrides, reference_run, assert_same_run
):
    overrides = [override for override in quick_overrides if not override.startswith("eval.")]
    train(tmp_path, *overrides, "eval.every=256", "eval.greedy=true", "eval.episodes=2", "log.every=2000")
    assert len(read_metrics(tmp_path)["eval/greedy"]) == 20
    assert_same_run(tmp_path, reference_run, ["episodes.csv", "latest.pt"])


def test_hparams_table_has_row_per_run_and_swept_columns_first(tmp_path, train, settings_for):
    base_overrides = ("env=gridworld", "eval.episodes=0")
    jobs = {
        "agent=a2c,seed=0": (*base_overrides, "agent=a2c", "steps=80"),
        "agent=a2c,seed=0 again": (*base_overrides, "agent=a2c", "steps=80"),
        "agent=tabular,seed=1": (*base_overrides, "agent=tabular", "steps=2", "seed=1"),
    }
    for name, overrides in jobs.items():
        create_run(settings_for(*overrides), tmp_path / name, swept=["agent.name", "agent.n_envs", "seed"])
        train(tmp_path / name, *overrides)
    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    context = Context(TBContext(data_provider=MultiplexerDataProvider(events, str(tmp_path))))

    columns = get_experiment.Handler(RequestContext(), context, "", api_pb2.GetExperimentRequest()).run()
    assert [column.name for column in columns.hparam_infos[:2]] == ["(swept) agent", "(swept) seed"]
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=[api_pb2.STATUS_UNKNOWN])
    request.col_params.add(hparam="agent.vf_coef", order=api_pb2.ORDER_DESC)  # the tabular agent has none
    rows = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    assert [row.name for row in rows] == list(jobs)
    assert "agent.vf_coef" not in rows[2].hparams
    assert not any(value.number_value == -1 for row in rows for value in row.hparams.values())


@pytest.mark.parametrize(
    ("error", "message", "has_traceback"),
    [(DivergedError("The loss is nan."), "The loss is nan.", False), (KeyError("x"), "KeyError: 'x'", True)],
)
def test_failure_is_recorded_in_summary(
    error, message, has_traceback, tmp_path, train, quick_overrides, patch_iterations
):
    def raise_error(trainer, sink):
        raise error

    with patch_iterations({3: raise_error}):
        assert train(tmp_path, *quick_overrides).exit_code == 1
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["steps"], summary["final_return"]) == ("failed", 768, None)
    assert summary["error"].startswith(message)
    assert (tmp_path / "error.txt").exists() == has_traceback


def test_diverged_run_fails_and_keeps_finite_checkpoint(tmp_path, hpo, quick_overrides):
    result = hpo("train", *quick_overrides, "agent.learning_rate=1e30", f"hydra.run.dir={tmp_path}")
    assert result.code == 1 and "Failed at step" in result.err and "Traceback" not in result.err
    model = torch.load(tmp_path / "checkpoints/latest.pt", weights_only=True)["model"]
    assert all(weights.isfinite().all() for weights in model.values())


def test_output_ends_with_score_directory_and_tensorboard_command(tmp_path, hpo, quick_overrides):
    lines = hpo("train", *quick_overrides, f"hydra.run.dir={tmp_path}").out.splitlines()
    assert "steps/s" in lines[1] and "left" in lines[1] and "\x1b" not in "".join(lines)
    assert lines[-4].startswith("Final return:") and "(sampled, 6 episodes)" in lines[-3]
    assert lines[-2].endswith(str(tmp_path)) and lines[-1].endswith(f"tensorboard --logdir {tmp_path}")
