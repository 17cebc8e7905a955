"""Learning, resuming and exporting on every kind of observation and action space."""

import json
import subprocess
import sys
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn
from toy_envs import echo

from hpo_cli import load_policy
from hpo_cli.networks.normalization import Standardizer
from hpo_cli.runs.checkpoints import load_checkpoint, save_checkpoint

SMALL = ("agent.n_envs=4", "agent.n_steps=16", "agent.batch_size=32")
RAINBOW = ("agent=rainbow", "agent.warmup_steps=100", "agent.replay_size=400", "agent.hidden=[16]")
RUNS = {
    "masked": [*echo(mask="info"), *SMALL],
    "gaussian": [*echo(does="box"), *SMALL],
    "multi, masked": [*echo("tuple", "multi", "dict"), "agent=ppo", *SMALL],
    "binary": [*echo("states", "binary"), "agent=a2c", *SMALL],
    "mixed": [*echo("mixed"), *SMALL],
    "strided": [*echo("screen"), "agent.hidden=[8]", *SMALL],
    "custom": [
        *echo("image", "box"),
        "network=custom",
        f"network.fn={__name__}.create_dropout_network",
        *SMALL,
    ],
    "rainbow": [*echo(mask="dict"), *RAINBOW],
    "rainbow, strided": [*echo("screen"), *RAINBOW],
}


def create_dropout_network(space):
    assert space.shape == (3, 5, 6)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Flatten())


@pytest.mark.parametrize(
    ("action_kind", "mask"), [("discrete", "info"), ("multi", None), ("binary", None), ("box", None)]
)
def test_hpo_learns_with_large_rewards_and_observations(agent_for, action_kind, mask):
    agent = agent_for(*echo("vector", action_kind, mask), "agent.gamma=0.5")
    for _ in range(50 if action_kind == "box" else 20):  # a Gaussian has a lower learning rate
        episodes = agent.run_iteration(0.0).episodes
    assert episodes.returns.sum() / episodes.lengths.sum() > (
        380 if action_kind == "box" else 450
    )  # in raw units


@pytest.mark.parametrize("agent", ["hpo", "ppo", "a2c", "rainbow"])
def test_agent_defaults_accept_every_observation_kind(agent_for, agent):
    for observation_kind in ("vector", "states", "tuple", "image", "screen", "mixed"):
        learner = agent_for(*echo(observation_kind), f"agent={agent}")
        probabilities = learner.actor.probabilities(learner.envs.observe(), None)
        np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("run", RUNS)
def test_resume_is_bit_exact(agent_for, run, tmp_path):
    uninterrupted, restored = agent_for(*RUNS[run]), agent_for(*RUNS[run])
    for _ in range(3):
        uninterrupted.run_iteration(0.0)
    save_checkpoint(tmp_path / "saved.pt", uninterrupted.state_dict())
    restored.load_state_dict(load_checkpoint(tmp_path / "saved.pt"))
    np.testing.assert_equal(uninterrupted.run_iteration(0.5), restored.run_iteration(0.5))
    assert uninterrupted.collect_metrics() == restored.collect_metrics()
    torch.testing.assert_close(uninterrupted.actor.state_dict(), restored.actor.state_dict(), rtol=0, atol=0)


STANDALONE_SCRIPT = """
import json, sys, numpy, torch
sys.modules["hpo_cli"] = None
for file in sys.argv[1:]:
    arrays = list(numpy.load(file + ".npz").values())
    for size in (1, len(arrays[0])):
        if file.endswith(".pt2"):
            actions = torch.export.load(file).module()(*(torch.tensor(array[:size]) for array in arrays))
        else:
            import onnxruntime
            session = onnxruntime.InferenceSession(file)
            names = [slot.name for slot in session.get_inputs()]
            (actions,) = session.run(None, {name: array[:size] for name, array in zip(names, arrays)})
        print(json.dumps(actions.tolist()))
"""
EXPORTS = {
    "masked.onnx": lambda observation, mask: [observation, mask != 0],
    "gaussian.onnx": lambda observation, mask: [observation],
    "multi, masked.pt2": lambda observation, mask: [*observation["seen"], observation["action_mask"]],
    "binary.pt2": lambda observation, mask: [observation],
    "mixed.onnx": lambda observation, mask: [observation["picture"], observation["numbers"]],
    "custom.pt2": lambda observation, mask: [observation],
    "rainbow.pt2": lambda observation, mask: [observation["seen"], observation["action_mask"]],
}


def test_exported_policy_matches_load_policy_without_package(hpo, tmp_path):
    # onnxruntime is an extra, with no build for some Python versions.
    exports = {
        file: value for file, value in EXPORTS.items() if file.endswith(".pt2") or find_spec("onnxruntime")
    }
    expected = []
    for file, to_inputs in exports.items():
        run = file.rpartition(".")[0]
        assert hpo("train", *RUNS[run], "steps=192", "eval.episodes=0", f"hydra.run.dir={run}").code == 0
        result = hpo("export", run, "--out", file, "--allow-import")
        assert (result.code, result.err) == (0, "")
        assert b"hpo_cli/" not in (tmp_path / file).read_bytes()  # no local path
        policy = load_policy(run, greedy=True, allow_import=True)
        env = gymnasium.make(
            "Echo-v0", **load_checkpoint(tmp_path / run / "checkpoints/latest.pt")["config"]["env"]["kwargs"]
        )
        starts = [env.reset(seed=seed) for seed in range(33)]
        rows = [to_inputs(observation, info.get("action_mask")) for observation, info in starts]
        np.savez(f"{file}.npz", *map(np.array, zip(*rows, strict=True)))
        actions = np.array(
            [policy(observation, mask=info.get("action_mask")) for observation, info in starts]
        )
        expected += [actions[:1], actions]
    process = subprocess.run(
        [sys.executable, "-c", STANDALONE_SCRIPT, *exports], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    for line, actions in zip(process.stdout.splitlines(), expected, strict=True):
        np.testing.assert_allclose(json.loads(line), actions, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([*echo(does="box"), "margin=adaptive"], "label of every action"),
        ([*echo(does="box"), "classifier=sub"], "densities"),
        ([*echo(does="multi"), "agent.labels=q"], "needs a Q head"),
        ([*echo(does="box"), "agent=rainbow"], "Discrete"),
        ([*echo(), "network=strided"], "36 pixels"),
        ([*echo(does="box"), "agent.barrier_coef=0.01"], "not Discrete"),
        ([*echo(does="box"), "agent.noise_steps=4"], "not Discrete"),
        ([*echo(does="multi"), "agent.sharpening=4"], "not Discrete"),
        ([*echo(), "network=custom", f"network.fn={__name__}.create_dropout_network"], "AssertionError"),
        ([*echo("image"), "network=custom", "network.fn=torch.nn.Identity"], "[3, 3, 5, 6]"),
        ([*RUNS["custom"], "agent.hidden=[5]"], "network=custom does not read it"),
    ],
)
def test_unsupported_settings_are_rejected_with_reason(hpo, tmp_path, overrides, reason):
    result = hpo("train", *overrides)
    assert result.code == 2 and reason in result.err, result.err
    assert not list(tmp_path.iterdir())


def test_metrics_are_means_since_last_call(agent_for):
    frequent, infrequent = agent_for(*RUNS["masked"]), agent_for(*RUNS["masked"])
    metrics_history = []
    for _ in range(4):
        frequent.run_iteration(0.0), infrequent.run_iteration(0.0)
        metrics_history.append(frequent.collect_metrics())
    means = {tag: np.mean([metrics[tag] for metrics in metrics_history]) for tag in metrics_history[0]}
    assert infrequent.collect_metrics() == pytest.approx(means)
    assert {"policy/kl", "policy/entropy", "policy/past_margin"} <= set(means)


@pytest.mark.parametrize(("learning_rate", "has_collapsed"), [(3.0, True), (0.01, False)])
def test_entropy_collapse_without_progress_is_reported(agent_for, learning_rate, has_collapsed):
    agent = agent_for(
        *echo(), *SMALL, f"agent.learning_rate={learning_rate}", "agent.ent_coef=0", "agent.gamma=0.5"
    )
    for _ in range(60):
        agent.run_iteration(0.0)
        entropy = agent.collect_metrics().get("policy/entropy")
    assert entropy < 0.07
    assert any("entropy collapsed" in note for note in agent.create_final_report().notes) == has_collapsed


def test_minatar_policy_accepts_bool_frames_under_any_default_dtype(hpo, tmp_path):
    assert hpo("train", "steps=512", "eval.episodes=0", "hydra.run.dir=run").code == 0
    assert "observations: bool [batch, 10, 10, 4]" in hpo("export", "run", "--out", "run.pt2").out
    frames = np.random.default_rng(0).random((50, 10, 10, 4)) < 0.1
    exported = torch.export.load(tmp_path / "run.pt2").module()(torch.tensor(frames))
    torch.set_default_dtype(torch.float64)
    try:
        assert load_policy("run", greedy=True)(frames).tolist() == exported.tolist()
    finally:
        torch.set_default_dtype(torch.float32)


def test_standardization_is_scale_invariant():
    values = torch.randn(64, 1, generator=torch.Generator().manual_seed(0))
    inputs = torch.cat([values * torch.tensor([1, 1e-25, 1e25]), torch.full((64, 1), 0.1)], 1)
    standardize = Standardizer(4)
    for half in inputs.split(32):
        standardize.update(half)
    expected = (values - values.mean()) / values.std(correction=0)
    torch.testing.assert_close(standardize(inputs), expected * torch.tensor([1, 1, 1, 0]))


def test_max_kl_limits_divergence_of_update(agent_for):
    def measure_kl(limit):
        agent = agent_for(*echo(does="box"), "agent.learning_rate=0.01", "margin.epsilon=100", limit)
        agent.run_iteration(0.0)
        return agent.collect_metrics()["policy/kl"]

    assert 0.05 < measure_kl("agent.max_kl=0.1") < 0.5 < measure_kl("agent.max_kl=null")
