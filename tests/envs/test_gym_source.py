"""A run's Gymnasium environments: the user's own, seeded, resumable and closed."""

import os
import pickle
import random
import sys
from collections import deque
from contextlib import closing
from functools import partial
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers.utils import RunningMeanStd
from numpy.random import SeedSequence

from hpo_cli.agents.actors import DiscreteActor
from hpo_cli.envs import source as sources
from hpo_cli.errors import UsageError
from hpo_cli.runs.migrations.env_state import migrate_env_state
from hpo_cli.training.evaluation import evaluate_policy


class Weather(gymnasium.Env):
    """Observes a temperature near 20 plus `sample_noise(env)`, and has a reward of 3 a step."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, sample_noise=lambda env: env.np_random.random(), length=5):
        self.sample_noise, self.length = sample_noise, length

    def get_observation(self):
        return np.float32([20 + 12**0.5 * (self.sample_noise(self) - 0.5)])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.get_observation(), {}

    def step(self, action):
        self.day += 1
        return self.get_observation(), 3.0, self.day == self.length, False, {}


class OwnGenerator(Weather):
    def __init__(self, kind, name):
        super().__init__(lambda env: getattr(env, name).random())
        self.kind, self.name = kind, name

    def reset(self, seed=None, options=None):
        if seed is not None:
            setattr(self, self.name, self.kind(seed))
        return super().reset()


class Centred(gymnasium.ObservationWrapper):
    """Subtracts the mean of all that it has seen."""

    def __init__(self, env):
        super().__init__(env)
        self.total, self.recent, self.token = np.zeros(1), deque(maxlen=3), "hunter2"
        self.counts = {"steps": 0}

    def observation(self, observation):
        self.total += observation
        self.counts["steps"] += 1
        self.recent.append(observation)
        return np.float32(np.mean(self.recent, 0) - self.total / self.counts["steps"])


class SelfCentred(Weather):
    """Subtracts a running mean of its own."""

    def __init__(self):
        super().__init__()
        self.moments = RunningMeanStd(shape=(1,))

    def get_observation(self):
        self.moments.update((raw := super().get_observation())[None])
        return np.float32(raw - self.moments.mean)


class Curriculum(Weather):
    level = 0

    def reset(self, seed=None, options=None):
        self.level += 1
        return super().reset(seed=seed)[0] + self.level, {}


class Uniform(DiscreteActor):
    def probabilities(self, observations, masks=None):
        return np.full((len(observations), 2), 0.5)


def create_env_with_generator(dice):
    env = Weather(lambda env: env.dice.random())
    env.dice = dice
    return env


KINDS = {
    "numpy": partial(Weather, lambda env: np.random.normal()),
    "random": partial(Weather, lambda env: random.gauss(0, 1)),
    "torch": partial(Weather, lambda env: torch.rand(1).item()),
    "RandomState": partial(OwnGenerator, np.random.RandomState, "np_random"),
    "attribute": partial(OwnGenerator, random.Random, "dice"),
    "unseeded attribute": lambda: create_env_with_generator(np.random.default_rng()),
    "normalised": lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Weather())),
    "stacked": lambda: wrappers.FrameStackObservation(wrappers.NormalizeObservation(Weather()), 3),
    "own wrapper": lambda: Centred(Weather()),
    "own statistics": SelfCentred,
    "own statistics, wrapped": lambda: Centred(wrappers.NormalizeObservation(SelfCentred())),
    "curriculum": Curriculum,
    "continuous": "Pendulum-v1",
}


def sample_global_generators():
    return np.random.random(), random.random(), torch.rand(1).item()


def seed_all(seed):
    np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_and_resume_do_not_change_trajectory(kind, source, play, round_trip_checkpoint):
    seed_all(1)
    expected_samples = sample_global_generators()
    seed_all(1)
    first = source(KINDS[kind], max_episode_steps=7)
    envs = first.open_training_envs(3, SeedSequence(0))
    early, late = play(envs, 13), play(envs, 12)
    first.close()
    assert sample_global_generators() == expected_samples
    assert len(np.unique(late[-1][1], axis=0)) == 3

    second = source(KINDS[kind], max_episode_steps=7)
    envs = second.open_training_envs(3, SeedSequence(0))
    np.testing.assert_equal(play(envs, 13), early)
    state, learned = round_trip_checkpoint([envs.state_dict(), second.state_dict()])
    play(evaluation := second.open_evaluation_envs(2, SeedSequence(1)), 9)
    evaluation.close()
    np.testing.assert_equal(play(envs, 12), late)
    second.close()

    third = source(KINDS[kind], max_episode_steps=7)
    third.load_state_dict(learned)
    envs = third.open_training_envs(3, SeedSequence(0))
    envs.load_state_dict(state)
    assert not envs.restarted.any()
    np.testing.assert_equal(play(envs, 12), late)


def test_constructors_share_np_random_but_not_global_generators(source):
    class Drawn(Weather):
        def __init__(self, sample):
            height = sample(self)
            super().__init__(lambda env: height)

    samplers = {
        (lambda env: env.np_random.random()): 1,
        (lambda env: np.random.random()): 3,
        (lambda env: random.random()): 3,
        (lambda env: np.random.default_rng().random()): 3,
    }
    for sample, expected_count in samplers.items():
        first, second = (
            source(partial(Drawn, sample)).open_training_envs(3, SeedSequence(0)).observe() for _ in range(2)
        )
        assert np.array_equal(first, second) and len(np.unique(first)) == expected_count


def test_unrepeatable_environment_gets_a_note(source):
    assert "will not repeat" in source(partial(Weather, lambda env: os.urandom(1)[0])).task.notes[-1]


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [("FrozenLake-v1", {"map_name": None}), (lambda: FrozenLakeEnv(desc=generate_random_map()), {})],
)
def test_random_map_is_determined_by_seed(source, env, kwargs):
    lakes = []
    for seed in (3, 3, 4):
        run = source(env, seed, kwargs=kwargs)
        lakes.append(run.gym.create_policy_env().unwrapped.desc.tobytes())
        assert np.array_equal(run.task.mdp.compute_nonterminal_mask(), np.isin(list(lakes[-1]), list(b"SF")))
    assert lakes[0] == lakes[1] != lakes[2]


def test_evaluation_uses_frozen_pooled_statistics(source, play, round_trip_checkpoint):
    run = source(Weather, wrappers=["NormalizeObservation"])
    play(run.open_training_envs(4, SeedSequence(0)), 200)
    reopened = source(Weather, wrappers=["NormalizeObservation"])
    actual = observe_evaluation(run)
    reopened.load_state_dict(round_trip_checkpoint(run.state_dict()))
    run.close()
    raw, observed, again = observe_evaluation(source(Weather)), actual, observe_evaluation(reopened)
    (part,) = reopened.gym.describe().layout.observations.parts
    assert (*part.mean, *part.std) == pytest.approx((20, 1), abs=0.1)
    assert observed == pytest.approx((raw - part.mean) / part.std, abs=1e-5)
    assert np.array_equal(observed, again)


def test_wrapper_statistics_reach_policy_env_and_are_not_stored(source, play, round_trip_checkpoint):
    run, reopened = source(KINDS["own wrapper"]), source(KINDS["own wrapper"])
    play(run.open_training_envs(1, SeedSequence(0)), 50)
    state = round_trip_checkpoint(run.state_dict())
    run.close()
    reopened.load_state_dict(state)
    assert reopened.gym.create_policy_env().counts == {"steps": 61}  # and 11 resets
    assert b"hunter2" not in pickle.dumps(state)


def test_statistics_inside_the_environment_reach_evaluation(source, play, round_trip_checkpoint):
    run, reopened = source(SelfCentred), source(SelfCentred)
    play(run.open_training_envs(1, SeedSequence(0)), 500)
    raw, actual = (observe_evaluation(envs) for envs in (source(Weather), run))
    reopened.load_state_dict(round_trip_checkpoint(run.state_dict()))
    run.close()
    assert actual == pytest.approx(raw - 20, abs=0.15) and np.array_equal(
        actual, observe_evaluation(reopened)
    )


def observe_evaluation(source):
    with closing(source.open_evaluation_envs(1, SeedSequence(1))) as envs:
        return envs.observe()


def test_checkpoint_without_statistics_is_evaluated_only_after_more_training(source, play):
    run, checkpoint = source(KINDS["normalised"]), {}
    migrate_env_state(checkpoint)
    run.load_state_dict(checkpoint["env"])
    for make in (run.gym.create_policy_env, partial(run.open_evaluation_envs, 1, SeedSequence(1))):
        with pytest.raises(UsageError, match="did not save"):
            make()
    play(run.open_training_envs(1, SeedSequence(0)), 99)
    assert abs(observe_evaluation(run).item()) < 3


@pytest.mark.parametrize("wrapper", ["NormalizeReward", {"ClipReward": {"max_reward": 1}}])
def test_returns_are_counted_inside_a_wrapper_that_scales_rewards(source, play, wrapper):
    run = source(Weather, wrappers=[wrapper])
    step, _, _ = play(run.open_training_envs(1, SeedSequence(0)), 9)[-1]
    assert step.raw_rewards[0] == 3 != step.rewards[0]
    assert evaluate_policy(Uniform(), run.open_evaluation_envs, 3, 0, False).returns.tolist() == [15, 15, 15]


class NearGoal(FrozenLakeEnv):
    def reset(self, seed=None, options=None):
        self.s = 14
        return 14, {}


def create_patched_lake():
    lake = FrozenLakeEnv()
    lake.step = lambda action: FrozenLakeEnv.step(lake, action)
    return lake


class Corridor(FrozenLakeEnv):
    follows_table = True

    def __init__(self):
        super().__init__(desc=["SFG"], is_slippery=False)


class Untrue(Corridor):
    follows_table = True

    def step(self, action):
        return super().step((action + 2) % 4)


@pytest.mark.parametrize(
    "make",
    [
        NearGoal,
        create_patched_lake,
        type("Inherits", (Corridor,), {}),
        lambda: wrappers.TransformReward(gymnasium.make("Taxi-v4"), lambda reward: max(reward, 2 * reward)),
        lambda: gymnasium.make("Taxi-v4", fickle_passenger=True),
    ],
)
def test_table_of_modified_environment_is_ignored(source, make):
    task = source(make).task
    assert task.mdp is None and "not used" in task.notes[1]


def test_known_or_declared_table_is_used(source):
    stock = source(lambda: wrappers.RecordEpisodeStatistics(gymnasium.make("FrozenLake-v1", 7))).task
    assert (stock.mdp.n_states, stock.own_limit, stock.kinds) == (16, 7, ("gym",))
    assert "table P" in stock.notes[1] and source(Corridor).task.mdp.n_states == 3
    with pytest.raises(UsageError, match="inconsistent"):
        source(Untrue).open_training_envs(1, SeedSequence(0))


def test_endless_episode_is_truncated_only_in_evaluation(source, play, monkeypatch):
    monkeypatch.setattr(sources, "MAX_EVALUATION_STEPS", 40)
    run = source(partial(Weather, length=None))
    assert not any(
        step.truncated.any() for step, _, _ in play(run.open_training_envs(1, SeedSequence(0)), 50)
    )
    played = evaluate_policy(Uniform(), run.open_evaluation_envs, 9, 0, False)
    assert played.is_complete and played.returns.tolist() == [120] and "at 40 steps" in played.note
    limited = source(partial(Weather, length=None), max_episode_steps=40)
    played = evaluate_policy(Uniform(), limited.open_evaluation_envs, 9, 0, False)
    assert played.returns.tolist() == [120] * 9 and played.note is None


class Licensed(Weather):
    open: ClassVar[set] = set()
    seats = 99

    def __init__(self):
        super().__init__()
        if len(self.open) >= self.seats:
            raise RuntimeError("no licence is free")
        self.open.add(self)

    def close(self):
        self.open.remove(self)


@pytest.mark.parametrize("seats", [99, 3])
def test_instances_are_closed_once_even_after_failure(source, monkeypatch, seats):
    monkeypatch.setattr(Licensed, "seats", seats)
    run = source(lambda: Licensed())
    with pytest.raises(UsageError, match="licence") if seats < 4 else np.errstate():
        run.open_training_envs(4, SeedSequence(0))
        evaluate_policy(Uniform(), run.open_evaluation_envs, 9, 0, False)
    assert len(Licensed.open) == (4 if seats > 3 else 0)
    run.close()
    assert not Licensed.open


def test_single_instance_serves_training_and_evaluation(source, play, monkeypatch):
    monkeypatch.setattr(Licensed, "seats", 1)
    run = source(lambda: Licensed())
    with pytest.raises(UsageError, match=r"agent\.n_envs=1"):
        run.open_training_envs(2, SeedSequence(0))
    envs, twin = (env_source.open_training_envs(1, SeedSequence(0)) for env_source in (run, source(Weather)))
    play(envs, 7), play(twin, 7)
    assert evaluate_policy(Uniform(), run.open_evaluation_envs, 9, 0, False).returns.tolist() == [15] * 9
    np.testing.assert_equal(play(envs, 7), play(twin, 7))


def test_shared_observation_buffer_is_copied(source, play):
    class Shared(Weather):
        buffer = np.zeros(1, np.float32)

        def get_observation(self):
            self.buffer[:] = super().get_observation()
            return self.buffer

    np.testing.assert_equal(
        *(play(source(env).open_training_envs(3, SeedSequence(0)), 9) for env in (Shared, Weather))
    )


def create_broken_class(**methods):
    return type("Broken", (Weather,), methods)


THE_ONE = Weather()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: THE_ONE, "same object"),
        (lambda: wrappers.TimeLimit(THE_ONE, 3), "same object"),
        (create_broken_class(reset=lambda self: [0]), "old Gym API: its reset does not take seed"),
        (
            create_broken_class(reset=lambda self, **options: np.zeros(2)),
            "old Gym API: its reset does not return",
        ),
        (
            create_broken_class(step=lambda self, action: ([0], 0, True, {})),
            "old Gym API: its step returns four",
        ),
        (lambda: sys.exit(0), "could not be created: SystemExit"),
        (create_broken_class(observation_space=None), "observation_space is None"),
        (create_broken_class(reset=lambda self, **options: 1 / 0), "reset failed: ZeroDivisionError"),
    ],
)
def test_invalid_environment_is_rejected_before_training(source, make, message):
    with pytest.raises(UsageError, match=message):
        _ = source(make).task


def test_environment_variable_is_passed_and_redacted(source, monkeypatch):
    def connect(address, prices):
        if "down" in address:
            raise OSError(f"cannot reach {address}")
        return create_broken_class(step=lambda self, action: {}[f"{address} {prices[1]}"])()

    def run():
        return source(connect, kwargs={"address": "at ${oc.env:STATION}", "prices": {1: 5}})

    with pytest.raises(UsageError, match="STATION, which is not set"):
        _ = run().task
    monkeypatch.setenv("STATION", "down-secret")
    with pytest.raises(UsageError, match=r"cannot reach at \$\{oc.env:STATION\}\. Check"):
        _ = run().task
    monkeypatch.setenv("STATION", "secret")
    with pytest.raises(RuntimeError, match=r"KeyError: 'at \$\{oc.env:STATION\} 5'"):
        (last := run()).open_training_envs(1, SeedSequence(0)).step(np.array([0]))
    assert "secret" not in str(last.state_dict())


def test_changed_spaces_are_rejected_on_load(source, monkeypatch):
    run = source(lambda: Weather())
    state = run.state_dict()
    monkeypatch.setattr(Weather, "action_space", Discrete(2, start=1))
    reopened = source(lambda: Weather())
    reopened.load_state_dict(state)
    with pytest.raises(UsageError, match="not those that this run was trained on"):
        reopened.open_evaluation_envs(1, SeedSequence(0))
