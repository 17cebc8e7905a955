"""What is saved of an environment, and the state in which it is evaluated."""

import json
import os
import pickle
import random
import sys
import threading
import time
from collections import Counter, deque
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from numpy.random import SeedSequence

from hpo_cli import load_policy, train
from hpo_cli.envs.gym.adapters import StateMode, get_state_mode
from hpo_cli.envs.gym.seeding import GlobalGenerators, preserve_global_generators
from hpo_cli.errors import UsageError
from hpo_cli.runs import lock
from hpo_cli.runs.checkpoints import load_checkpoint
from hpo_cli.runs.summary import read_summary
from hpo_cli.utils.safe_pickle import deserialize, serialize

SHORT = "agent.n_envs=2", "agent.n_steps=16", "agent.batch_size=32", "agent.n_epochs=1", "log.every=32"


class Playlist(gymnasium.Env):
    """Plays 12 tracks in order, three steps each. Every step pays the track's number."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)
    track = position = -1

    def observe(self):
        return np.float32([self.position + self.np_random.random()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.track, self.position = (self.track + 1) % 12, 0
        return self.observe(), {}

    def step(self, action):
        self.position += 1
        return self.observe(), float(self.track), self.position == 3, False, {}


class SavedPlaylist(Playlist):
    def state_dict(self):
        return {"cursor": (self.track, self.position)}

    def load_state_dict(self, state):
        self.track, self.position = state["cursor"]


class Gravity(gymnasium.Wrapper):
    """Raises CartPole's gravity with each episode, by an amount from a global generator."""

    gravity = 9.8

    def reset(self, **kwargs):
        self.unwrapped.gravity = self.gravity = self.gravity + random.random()
        return self.env.reset(**kwargs)

    def state_dict(self):
        return {"gravity": self.gravity}

    def load_state_dict(self, state):
        self.gravity = state["gravity"]


class Lives(gymnasium.Wrapper):
    """Ends an episode at every step, and resets the environment only when that has terminated."""

    is_over = True

    def reset(self, **kwargs):
        if self.is_over:
            self.observation, _ = self.env.reset(**kwargs)
        return self.observation, {}

    def step(self, action):
        self.observation, reward, self.is_over, _, info = self.env.step(action)
        return self.observation, reward, True, False, info


class PaidAtEnd(gymnasium.Wrapper):
    owed = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed += reward
        paid, self.owed = (self.owed, 0) if terminated or truncated else (0, self.owed)
        return observation, paid, terminated, truncated, info


class OnDisk(Playlist):
    """Keeps its position in a scratch file, and pays that position."""

    def __init__(self):
        self.path = Path(f"position-{random.getrandbits(64)}")

    def reset(self, **kwargs):
        self.path.write_text("0")
        return super().reset(**kwargs)

    def step(self, action):
        self.path.write_text(str(position := int(self.path.read_text()) + 1))
        return self.observe(), float(position), position >= 5, False, {}


class SavedOnDisk(OnDisk):
    def state_dict(self):
        return {"position": self.path.read_text()}

    def load_state_dict(self, state):
        self.path.write_text(state["position"])


class Unrepeatable(OnDisk):
    def observe(self):
        return np.float32([os.urandom(1)[0]])


def create_stop_callback(step):
    return lambda point: point["step"] < step


def make_cartpole():
    return gymnasium.make("CartPole-v1")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patch_step(env):
    env.unwrapped.step = env.unwrapped.step
    return env


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: wrappers.NormalizeObservation(make_cartpole()), StateMode.KNOWN),
        (lambda: Gravity(make_cartpole()), StateMode.WRAPPER_PROTOCOL),
        (lambda: wrappers.TimeLimit(SavedPlaylist(), 2), StateMode.ENV_PROTOCOL),
        (lambda: Lives(SavedPlaylist()), StateMode.REPLAY),
        (lambda: wrappers.TransformReward(make_cartpole(), abs), StateMode.REPLAY),
        (lambda: type("Subclass", (wrappers.TimeLimit,), {})(make_cartpole(), 5), StateMode.REPLAY),
        (lambda: patch_step(make_cartpole()), StateMode.REPLAY),
        (type("Inheriting", (SavedPlaylist,), {}), StateMode.REPLAY),
        (type("Learned", (Playlist, torch.nn.Module), {}), StateMode.REPLAY),
    ],
)
def test_classes_determine_state_mode(make, expected):
    assert get_state_mode(make()) is expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: Gravity(make_cartpole()),
        lambda: wrappers.NormalizeReward(
            wrappers.DelayObservation(wrappers.TimeLimit(SavedPlaylist(), 2), 1)
        ),
        lambda: wrappers.StickyAction(
            wrappers.TimeAwareObservation(wrappers.TimeLimit(SavedPlaylist(), 9)), 0.5
        ),
    ],
)
def test_protocol_restores_state_without_action_log(make, source, play, round_trip_checkpoint):
    envs, resumed = (source(make, frame_stack=2).open_training_envs(3, SeedSequence(0)) for _ in range(2))
    play(envs, 101)
    resumed.load_state_dict(round_trip_checkpoint(envs.state_dict()))
    assert not resumed.restarted.any() and envs.log.row_count == 0
    np.testing.assert_equal(play(resumed, 40), play(envs, 40))


def test_unstorable_state_dict_is_rejected_before_training(source):
    env_class = type("Opaque", (SavedPlaylist,), {"state_dict": lambda self: {"path": Path("x")}})
    with pytest.raises(UsageError, match=r"Opaque.state_dict\(\) cannot be stored: pathlib"):
        _ = source(env_class).task


def test_serialization_keeps_types_and_runs_no_code():
    state = {(1, 2): deque([np.float32(1)], 3), "counts": Counter("aab"), "seen": {2**70}, "text": b"x"}
    assert repr(deserialize(serialize(state))) == repr(state)
    tensor, generator = deserialize(serialize([torch.arange(3), np.random.default_rng(4)]))
    assert tensor.tolist() == [0, 1, 2] and generator.random() == np.random.default_rng(4).random()
    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        deserialize(np.frombuffer(pickle.dumps(os.getcwd), np.uint8))


def test_global_generators_continue_their_own_streams():
    def sample():
        return random.gauss(), np.random.random(), torch.rand(1).item(), np.random.default_rng().random()

    def sample_in_turns(seeds):
        streams, samples = {seed: GlobalGenerators.from_seed(seed) for seed in set(seeds)}, []
        with preserve_global_generators():
            for seed in seeds:
                streams[seed].activate()
                samples.append(sample())
                streams[seed].capture()
        return samples

    before = random.getstate()
    assert sample_in_turns([1, 2, 1, 2, 1])[::2] == sample_in_turns([1, 1, 1]) != sample_in_turns([2, 2, 2])
    assert (
        random.getstate() == before and np.random.default_rng().random() != np.random.default_rng().random()
    )


@pytest.mark.parametrize("env_class", [Playlist, SavedPlaylist])
def test_evaluation_covers_data_set_without_repeats(env_class):
    run = train(*SHORT, "steps=64", "eval.episodes=12", env=env_class)
    assert run.summary.evaluation.mean == 3 * np.mean(range(12))
    env = run.policy.make_env()
    assert (env.unwrapped.track, env.unwrapped.position) == (10, 3)  # Step 32 was in the 11th episode.


def test_evaluation_does_not_rewind_environment_by_passing_seed():
    class Rewinding(Playlist):
        def reset(self, *, seed=None, options=None):
            self.track = self.track if seed is None else -1
            return super().reset(seed=seed)

    assert train(*SHORT, "steps=32", "eval.episodes=1", env=Rewinding).summary.evaluation.mean == 3 * 6


def test_evaluation_begins_after_running_episode_has_ended():
    env = lambda: PaidAtEnd(wrappers.TransformReward(Playlist(), lambda reward: 1))  # noqa: E731
    assert train(*SHORT, "steps=32", "eval.episodes=2", env=env).summary.evaluation.mean == 3


def test_wrapper_whose_reset_continues_inner_episode_trains_evaluates_and_resumes():
    arguments, env = (*SHORT, "steps=128", "eval.every=64", "eval.episodes=36"), lambda: Lives(Playlist())
    expected = train(*arguments, env=env)
    train(*arguments, env=env, folder="run", callback=create_stop_callback(64))
    assert train(*arguments, env=env, folder="run").metrics.equals(expected.metrics)
    assert expected.summary.evaluation.mean == np.mean(range(12))


def test_best_checkpoint_is_chosen_on_current_task():
    class Shrinking(Playlist):
        """Action 1 pays 1 and action 0 nothing, plus a bonus that falls as training proceeds."""

        step_count = 0

        def step(self, action):
            self.step_count += 1
            return self.observe(), action + 100.0 * (self.step_count < 100), True, False, {}

    run = train(
        *SHORT, "steps=640", "eval.every=128", "eval.episodes=8", "agent.learning_rate=0.03", env=Shrinking
    )
    assert run.metrics["eval/sampled"].max() > 100 and run.summary.best.mean == 1
    assert load_policy(run.folder, "best", greedy=True)([0.5]) == 1


@pytest.mark.parametrize(
    ("env_class", "evaluation_count"), [(OnDisk, 2), (SavedOnDisk, 2), (Unrepeatable, 1)]
)
def test_evaluation_leaves_external_state_alone(env_class, evaluation_count):
    run = train(*SHORT, "steps=128", "eval.every=64", "eval.episodes=2", env=env_class)
    assert set(run.episodes["return"]) == {15}
    assert run.metrics["eval/sampled"].dropna().tolist() == [15] * evaluation_count
    assert any("skipped" in note for note in run.summary.notes) == (evaluation_count == 1)


def test_environment_with_thread_is_not_forked(source):
    class Threaded(Playlist):
        def __init__(self):
            self.has_closed = threading.Event()
            threading.Thread(target=self.has_closed.wait).start()

        def close(self):
            self.has_closed.set()

    assert source(Playlist).gym.properties.forkable and not source(Threaded).gym.properties.forkable


def test_mismatch_stops_resume_unless_restart_is_allowed():
    train_run = partial(train, *SHORT, "steps=128", "eval.episodes=0", env=Unrepeatable, folder="run")
    train_run(callback=create_stop_callback(64))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match=r"cannot resume exactly.*checkpoint.on_mismatch=restart"):
        train_run()
    assert {path: path.read_bytes() for path in before} == before
    run = train_run("checkpoint.on_mismatch=restart")
    assert run.summary.status == "finished" and any(
        "restarted at step 64" in note for note in run.summary.notes
    )
    with pytest.raises(UsageError, match="accept_changes"):
        run.policy.make_env()
    assert load_policy("run", env=Unrepeatable, accept_changes=True).make_env().unwrapped.track == 0


def test_truncated_action_log_is_reported(caplog):
    train_run = partial(train, *SHORT, "steps=128", env=Playlist, folder="run")
    train_run(callback=create_stop_callback(64))
    os.truncate("run/actions.bin", 10)
    with pytest.raises(UsageError, match=r"actions\.bin is missing or truncated"):
        train_run()
    assert "Replaying 64 steps" in caplog.text and "load_state_dict(state) in Playlist" in caplog.text


def test_slow_state_dict_is_called_rarely():
    class Large(Gravity):
        call_count = 0

        def state_dict(self):
            Large.call_count += 1
            time.sleep(0.01)
            return super().state_dict()

    run = train(
        *SHORT, "steps=320", "eval.episodes=0", env=lambda: Large(wrappers.TimeLimit(make_cartpole(), 1))
    )
    assert Large.call_count < run.summary.episodes / 10


def test_saved_run_evaluates_stage_that_training_reached(hpo, tmp_path):
    (tmp_path / "levels.py").write_text(
        "import gymnasium\n"
        "step_count = 0\n"
        "class Levels(gymnasium.RewardWrapper):\n"
        "    def reward(self, reward):\n"
        "        global step_count\n"
        "        step_count += 1\n"
        "        return 1 + (step_count > 120)\n"
    )
    hpo(
        "train",
        *SHORT,
        "env=gym",
        "env.max_episode_steps=2",
        "env.wrappers=levels.Levels",
        "steps=128",
        "hydra.run.dir=run",
    )
    for checkpoint in ("latest", "best"):
        del sys.modules["levels"]
        result = hpo("eval", "run", "--allow-import", "--json", "--episodes", 3, "--checkpoint", checkpoint)
        assert json.loads(result.out)["returns"] == [4, 4, 4]
    del sys.modules["levels"]


def test_workers_see_globals_that_caller_has_changed(monkeypatch):
    monkeypatch.setattr(Playlist, "track", 4)
    runs = [train(*SHORT, "steps=32", f"cores={cores}", env=Playlist) for cores in (1, 2)]
    assert runs[0].episodes.equals(runs[1].episodes) and runs[1].episodes["return"][:2].tolist() == [15, 15]


def test_endless_evaluation_is_limited_by_budget():
    class Endless(Playlist):
        def step(self, action):
            return self.observe(), 1.0, False, False, {}

    run = train("steps=2048", env=Endless)
    assert run.summary.evaluation.mean == 1000
    assert load_checkpoint(run.folder / "checkpoints/latest.pt")["trainer"]["position"]["eval_steps"] < 2048


def test_heartbeat_continues_during_long_iteration(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    stamps = set()

    def block_until_stamped(point):
        deadline = time.monotonic() + 20
        while len(stamps) < 3 and time.monotonic() < deadline:
            stamps.add(read_summary(Path("run")).updated)

    train(*SHORT, "env=gym", "steps=32", folder="run", callback=block_until_stamped)
    assert len(stamps) == 3


class RunningMaximum(gymnasium.ObservationWrapper):
    maximum = 0.0

    def observation(self, observation):
        self.maximum = max(self.maximum, observation.item())
        return observation / np.float32(self.maximum)


class Differences(gymnasium.Wrapper):
    """Has state, but only within an episode."""

    def reset(self, **kwargs):
        self.previous, info = self.env.reset(**kwargs)
        return self.previous, info

    def step(self, action):
        observation, *rest = self.env.step(action)
        difference, self.previous = observation - self.previous, observation
        return difference, *rest


@pytest.mark.parametrize(("wrapper", "needs_env"), [(RunningMaximum, True), (Differences, False)])
def test_policy_requires_make_env_if_wrapper_depends_on_earlier_episodes(wrapper, needs_env):
    policy = train(*SHORT, "steps=32", "eval.episodes=0", env=lambda: wrapper(Playlist())).policy
    with pytest.raises(UsageError, match="make_env") if needs_env else nullcontext():
        policy([0.5])
    assert policy(policy.make_env().reset()[0]) in (0, 1)


@pytest.mark.parametrize("source_name", ["method", "info"])
def test_wrapper_that_breaks_action_mask_is_rejected(source_name, source, play):
    class OnlyFirst(Playlist):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": [1, 0]}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    if source_name == "method":
        OnlyFirst.action_masks = lambda self: [1, 0]

    def create_env(function):
        return wrappers.TransformAction(OnlyFirst(), function, None)

    assert len(play(source(partial(create_env, int)).open_training_envs(2, SeedSequence(0)), 9)) == 9
    with pytest.raises(UsageError, match=r"\(TransformAction\) turned a legal action into 1"):
        _ = source(partial(create_env, lambda action: 1 - action)).task


def test_note_names_reward_wrapper_outside_normalization(source):
    notes = source(lambda: PaidAtEnd(wrappers.NormalizeReward(Playlist()))).task.notes
    assert "inside NormalizeReward. A change of reward by PaidAtEnd" in notes[1]


def test_policy_rejects_observation_that_is_already_normalized():
    def make():
        return wrappers.NormalizeObservation(make_cartpole())

    policy = train(*SHORT, "steps=32", env=make).policy
    with pytest.raises(UsageError, match="comes from a NormalizeObservation"):
        policy((env := make()).reset(seed=0)[0])
    observation = policy.make_env().reset(seed=0)[0]
    assert np.array_equal(observation, env.unwrapped.reset(seed=0)[0]) and policy(observation) in (0, 1)


@pytest.mark.parametrize(
    ("package", "env_id"),
    [
        ("gymnasium", "Acrobot-v1"),
        ("gymnasium", "MountainCarContinuous-v0"),
        ("Box2D", "BipedalWalker-v3"),
        ("Box2D", "LunarLander-v3"),
        ("mujoco", "Reacher-v5"),
        ("minigrid", "MiniGrid-Dynamic-Obstacles-5x5-v0"),
        ("minigrid", "MiniGrid-MultiRoom-N2-S4-v0"),
    ],
)
def test_known_class_keeps_nothing_between_episodes(package, env_id, source, play, round_trip_checkpoint):
    pytest.importorskip(package)
    envs, resumed = (
        source(env_id, max_episode_steps=60).open_training_envs(2, SeedSequence(0)) for _ in range(2)
    )
    play(envs, 230)
    resumed.load_state_dict(round_trip_checkpoint(envs.state_dict()))
    assert envs.envs.mode is StateMode.KNOWN and not resumed.restarted.any()
    np.testing.assert_equal(play(resumed, 80), play(envs, 80))
