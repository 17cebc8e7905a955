"""`hpo eval`, `hpo play`, `init_from` and `load_policy`."""

import ctypes
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from PIL import Image

from hpo_cli import load_policy
from hpo_cli.envs.gym.factory_registry import register_factory
from hpo_cli.errors import UsageError
from hpo_cli.runs.csv_logs import read_metrics
from hpo_cli.runs.loading import load_agent
from hpo_cli.runs.summary import read_summary


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory, train):
    """The directory of a Breakout run whose policy scores well above a random one."""
    run_directory = tmp_path_factory.mktemp("skilled")
    train(run_directory, "agent=ppo", "agent.learning_rate=0.003", "steps=100000", "eval.episodes=0")
    return run_directory


@pytest.fixture
def run_eval(hpo):
    return lambda run_directory, *flags: json.loads(
        hpo("eval", str(run_directory), "--json", *map(str, flags)).out
    )


def test_eval_of_best_checkpoint_reproduces_best_score(reference_run, run_eval):
    best, logged = read_summary(reference_run).best, read_metrics(reference_run)["eval/sampled"][:, 2]
    assert best.mean == pytest.approx(logged.max()) and logged.min() < logged.max()
    repeated = run_eval(
        reference_run, "--checkpoint", "best", "--episodes", best.episodes, "--seed", best.seed
    )
    assert (repeated["mean"], repeated["steps"]) == (best.mean, best.steps)


def test_eval_seed_determines_episodes(reference_run, run_eval):
    first, repeated, other = (run_eval(reference_run, "--seed", seed)["returns"] for seed in (5, 5, 6))
    assert first == repeated != other


def test_eval_reports_greedy_or_sampled(reference_run, run_eval, hpo):
    greedy, sampled = run_eval(reference_run, "--greedy"), run_eval(reference_run)
    assert (greedy["greedy"], sampled["greedy"]) == (True, False)
    assert greedy["returns"] != sampled["returns"]
    assert "(greedy, 100 episodes), 95% interval" in hpo("eval", str(reference_run), "--greedy").out
    assert "(sampled, 1 episode)\n" in hpo("eval", str(reference_run), "--episodes", "1").out


def test_compiled_policy_scores_same_on_minatar_package(trained_run, run_eval):
    compiled = run_eval(trained_run, "--episodes", 2000)
    plain = run_eval(trained_run, "--episodes", 200, "--backend", "plain")
    assert (compiled["backend"], plain["backend"]) == ("compiled", "plain")
    assert compiled["mean"] > 2  # random play scores 0.5
    standard_error = math.hypot(
        *(np.std(value["returns"]) / math.sqrt(value["episodes"]) for value in (compiled, plain))
    )
    assert abs(compiled["mean"] - plain["mean"]) < 3.3 * standard_error  # false positive rate: 0.001


def test_loaded_policy_plays_minatar_package(trained_run):
    from minatar import Environment

    policy, game, total = load_policy(trained_run), Environment("breakout"), 0
    game.seed(0)
    for _ in range(30):
        game.reset()
        is_terminal = False
        while not is_terminal:
            reward, is_terminal = game.act(policy(game.state()))
            total += reward
    assert total / 30 > 1.5


def test_policy_accepts_batches_and_rejects_invalid_observations(trained_run):
    frames = np.random.default_rng(0).random((5, 10, 10, 4)) < 0.05
    policy = load_policy(str(trained_run), greedy=True)
    probabilities = policy.probabilities(frames)
    assert probabilities.sum(1) == pytest.approx(np.ones(5))
    assert policy(frames).tolist() == [policy(frame) for frame in frames] == probabilities.argmax(1).tolist()
    assert policy(torch.tensor(frames).float()).tolist() == policy(frames).tolist()
    for invalid in (frames.transpose(0, 3, 1, 2), frames * 0.5, 3):
        with pytest.raises(UsageError):
            policy(invalid)


def test_policy_accepts_tuple_observations(tmp_path, train):
    train(tmp_path, "env=gym", "env.id=Blackjack-v1", "agent=a2c", "steps=80")
    policy, (observation, _) = load_policy(tmp_path, "best"), gymnasium.make("Blackjack-v1").reset(seed=0)
    assert policy(observation) in (0, 1)
    assert set(policy([observation] * 50)) == {0, 1}


def test_tabular_policy_moves_toward_corner(tmp_path, train):
    train(tmp_path, "env=gridworld", "agent=tabular")
    policy = load_policy(tmp_path, greedy=True)
    assert policy(1) == policy(2) == policy(3) != policy(4) == policy(8) == policy(12)
    with pytest.raises(UsageError, match="outside"):
        policy(16)


def test_play_records_large_color_gif(reference_run, hpo, tmp_path):
    assert hpo("play", str(reference_run), "--out", str(tmp_path / "new/play.gif"), "--steps", "30").code == 0
    with Image.open(tmp_path / "new/play.gif") as gif:
        assert gif.n_frames > 20 and min(gif.size) >= 200
        assert any(len(set(color)) > 1 for _, color in gif.convert("RGB").getcolors())


def test_play_rejects_non_gif_output(finished_run, hpo, hash_files):
    original = hash_files(finished_run)
    assert hpo("play", str(finished_run), "--out", str(finished_run / "summary.json")).code == 2
    assert hash_files(finished_run) == original


def test_eval_explains_missing_run_or_checkpoint(trained_run, hpo, tmp_path):
    for arguments, message in [
        ([trained_run, "--checkpoint", "best"], "has not been evaluated"),
        ([tmp_path / "absent"], "is not a directory"),
        ([tmp_path], "is not a run"),
    ]:
        result = hpo("eval", *map(str, arguments))
        assert result.code == 2 and message in " ".join(result.err.split())


def test_init_from_loads_weights_across_backends(trained_run, tmp_path, train):
    train(
        tmp_path,
        "agent=ppo",
        "backend=plain",
        "steps=1",
        "agent.learning_rate=1e-9",
        "eval.episodes=0",
        f"init_from={trained_run}",
    )
    new, old = (
        torch.load(run / "checkpoints/latest.pt", weights_only=True) for run in (tmp_path, trained_run)
    )
    torch.testing.assert_close(new["model"], old["model"], rtol=0, atol=1e-6)
    assert new["steps"] == 1024


def test_init_from_rejects_incompatible_weights_before_creating_directory(trained_run, tmp_path, hpo):
    result = hpo(
        "train", "agent=ppo", "env=freeway", f"init_from={trained_run}", f"hydra.run.dir={tmp_path / 'run'}"
    )
    assert result.code == 2 and "do not fit" in " ".join(result.err.split())
    assert not (tmp_path / "run").exists()


def test_play_overwrites_different_file_only_with_flag(reference_run, hpo, tmp_path):
    out, command = tmp_path / "play.gif", ("play", reference_run, "--out", "play.gif", "--steps", 3)
    out.write_bytes(b"existing")
    result = hpo(*command)
    assert (result.code, out.read_bytes()) == (2, b"existing") and "--overwrite" in result.err
    assert hpo(*command, "--overwrite").code == hpo(*command).code == 0
    assert out.read_bytes().startswith(b"GIF")


class RandomEnv(gymnasium.Env):
    """Returns random observations for three steps, and asserts that each action is in the action space."""

    def __init__(self, observations, actions, mask=None):
        self.observation_space, self.action_space = observations, actions
        self.info = {} if mask is None else {"action_mask": np.array(mask)}

    def reset(self, seed=None, options=None):
        self.remaining_steps, self.first_observation = 3, self.observation_space.sample()
        return self.first_observation, self.info

    def step(self, action):
        assert action in self.action_space
        self.remaining_steps -= 1
        return self.observation_space.sample(), 1, not self.remaining_steps, False, self.info


@pytest.fixture
def train_policy(tmp_path, train):
    """Train briefly on `make_env`, and load the policy in a thread where that function is not registered."""

    def train_and_load(make_env, *overrides):
        base_overrides = (
            "agent.n_envs=2",
            "agent.n_steps=16",
            "agent.batch_size=32",
            "steps=64",
            "eval.episodes=1",
        )
        with register_factory("Python/make-v0", make_env):
            train(
                tmp_path / "run",
                "env=gym",
                "env.id=Python/make-v0",
                "backend=plain",
                *base_overrides,
                *overrides,
            )
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(load_policy, tmp_path / "run", greedy=True).result()

    return train_and_load


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (Box(-1, 1, (2,)), Box(3, 5, (2, 2))),
        (Tuple([Discrete(3), Box(0, 1, (2,))]), MultiDiscrete([2, 3], start=[7, -3])),
        (Dict(camera=Box(0, 255, (3, 8, 8), np.uint8), gear=Discrete(2, start=1)), MultiBinary(2)),
        (Discrete(4, start=5), Discrete(3, start=-9)),
    ],
    ids=["box", "tuple", "mixed", "discrete"],
)
def test_policy_acts_in_action_space_without_environment(train_policy, observations, actions):
    policy = train_policy(lambda: RandomEnv(observations, actions))
    samples = [observations.sample() for _ in range(3)]
    expected = [policy(value) for value in samples]
    assert all(action in actions for action in expected)
    stacked = concatenate(observations, samples, create_empty_array(observations, 3))
    for batch in (samples, stacked):
        np.testing.assert_allclose(policy(batch), expected, rtol=1e-6)
    with pytest.raises(UsageError, match=r"train\(env="), ThreadPoolExecutor(1) as executor:
        executor.submit(policy.make_env).result()


def test_masked_policy_requires_mask_and_selects_legal_actions(train_policy):
    policy = train_policy(lambda: RandomEnv(Discrete(2), Discrete(3), [1, 1, 0]))
    assert policy([0, 0, 1], mask=np.eye(3)).tolist() == [0, 1, 2]
    assert policy.probabilities(0, mask=[True, False, True])[1] == 0
    for mask, message in [(None, "mask="), ([0, 0, 0], "no legal action"), ([1, 1], "3 flags")]:
        with pytest.raises(UsageError, match=message):
            policy(0, mask)


def test_policy_normalizes_raw_observations_as_evaluation_does(train_policy, tmp_path):
    def make_env():
        return RandomEnv(Box(90, 110, (2,)), Discrete(2))

    policy = train_policy(make_env, "env.wrappers=[NormalizeObservation]", "env.frame_stack=2")
    with register_factory("Python/make-v0", make_env):
        agent = load_agent(tmp_path / "run", "latest", False)
    with closing(agent.make_envs(1, np.random.SeedSequence(0))) as envs:
        env_observations, raw = envs.observe(), [envs.sub_envs[0].env.unwrapped.first_observation] * 2
    assert np.abs(env_observations).max() < 3
    assert policy.probabilities(raw) == pytest.approx(
        agent.actor.probabilities(env_observations)[0], abs=1e-7
    )
    assert policy.layout.observations.convert([raw]) == pytest.approx(env_observations, abs=1e-5)
    assert load_policy(tmp_path / "run", env=make_env).make_env().reset()[0].min() >= 90


def test_policy_behind_other_statistics_requires_make_env(train_policy, tmp_path):
    def make_env():
        normalized = gymnasium.wrappers.NormalizeObservation(RandomEnv(Box(90, 110, (1,)), Discrete(2)))
        return gymnasium.wrappers.TransformObservation(normalized, np.tanh, None)

    train_policy(make_env)
    policy = load_policy(tmp_path / "run", env=make_env)
    with pytest.raises(UsageError, match="make_env"):
        policy([100])
    env = policy.make_env()
    assert env.get_wrapper_attr("obs_rms").mean == pytest.approx(100, abs=3)
    assert policy(env.reset()[0]) in (0, 1)


NOISY_WRAPPER_SOURCE = """
import ctypes, os, gymnasium
print("banner")

class Noisy(gymnasium.Wrapper):
    def close(self):
        os.write(1, b"descriptor")
        ctypes.CDLL(None).printf(b"buffered")
"""


def test_eval_json_keeps_environment_output_off_stdout(tmp_path, monkeypatch, train, capfd):
    from hpo_cli.cli.app import main

    monkeypatch.chdir(tmp_path)
    (tmp_path / "noisy_wrapper.py").write_text(NOISY_WRAPPER_SOURCE)
    train(
        tmp_path / "run",
        "env=gym",
        "agent=a2c",
        "steps=1",
        "eval.episodes=0",
        "env.wrappers=noisy_wrapper.Noisy",
    )
    del sys.modules["noisy_wrapper"]
    ctypes.CDLL(None).fflush(None)
    capfd.readouterr()
    with pytest.raises(SystemExit):
        main(["eval", "run", "--json", "--allow-import", "--episodes", "2"])
    out, err = capfd.readouterr()
    assert json.loads(out)["episodes"] == 2 and all(
        word in err for word in ("banner", "descriptor", "buffered")
    )
