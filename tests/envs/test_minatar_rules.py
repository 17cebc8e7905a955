"""Step-by-step comparison of the compiled games with the `minatar` package, on the same random numbers."""

from itertools import chain, islice

import numba
import numpy as np
import pytest
from minatar.gym import BaseEnv

from hpo_cli.envs.minatar import seaquest, space_invaders
from hpo_cli.envs.minatar.engine import SEAQUEST, step_game
from hpo_cli.envs.minatar.specs import DOWN, FIRE, GAMES, UP, Rules
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.jit.random_streams import create_rng_states, sample_uniform

# A pairwise covering array of the three settings.
RULES = [
    {"minimal": False, "sticky": 0.1, "ramping": True},
    {"minimal": True, "sticky": 0.0, "ramping": True},
    {"minimal": False, "sticky": 0.0, "ramping": False},
    {"minimal": True, "sticky": 0.1, "ramping": False},
]
PLAN_COUNT, HORIZON, REPLAN_INTERVAL = 100, 40, 10


class CompiledRngAdapter:
    """Replaces the package's generator, and returns the random numbers of a compiled game with `seed`."""

    def __init__(self, seed):
        self.rng_states = create_rng_states(seed, 1)

    def rand(self, size=None):
        return (
            sample_uniform(self.rng_states, 0)
            if size is None
            else np.array([self.rand() for _ in range(size)])
        )

    def randint(self, low, high=None, size=None):
        low, high = (0, low) if high is None else (low, high)
        return low + np.int64(self.rand(size) * (high - low))


class GamePair:
    """The compiled and the reference implementation of one game. `step` asserts that they agree."""

    def __init__(self, game, seed, rules):
        seed = np.random.SeedSequence(seed)
        self.rules = Rules(**rules, max_episode_steps=10**9)
        self.compiled = MinAtarVectorEnv(game, 1, seed, self.rules)
        self.reference = BaseEnv(
            game,
            use_minimal_action_set=rules["minimal"],
            sticky_action_prob=rules["sticky"],
            difficulty_ramping=rules["ramping"],
        )
        self.reference.game.random = self.reference.game.env.random = CompiledRngAdapter(seed)
        assert self.compiled.spaces[:3] == (
            "image",
            self.reference.observation_space.shape,
            self.reference.action_space.n,
        )
        self.state = self.compiled.game_batch.game_states[0][game]
        self.reset()

    def reset(self):
        assert np.array_equal(self.compiled.observe()[0], self.reference.reset()[0])

    def step(self, action):
        step = self.compiled.step(np.array([action]))
        observation, reward, terminated, _, _ = self.reference.step(action)
        assert (step.rewards[0], step.terminated[0], step.truncated[0]) == (reward, terminated, False)
        assert np.array_equal(step.next_observations[0], observation)
        if terminated:
            self.last_frame = observation
            self.reset()
        return reward, terminated


@numba.njit(_nrt=False)
def score_plans(batch, plans, scores):
    """Run one plan per sub-environment. The score ranks survival, then reward and Seaquest's divers."""
    for env in range(len(plans)):
        game = batch.game_states[env].seaquest
        for action in plans[env]:
            reward, terminated, _ = step_game(batch, env, action)
            if terminated:
                break
            scores[env] += 1000 + reward
            if batch.game == SEAQUEST:
                scores[env] += (
                    3 * game.diver_count if game.surfacing_count < 4 else 0.1 * game.surfacing_count
                )
                scores[env] += 40 * (game.diver_count < 0)


def generate_planned_actions(pair, seed, excluded_action=None):
    """Yield high-scoring actions by random-shooting planning on copies of the game and its RNG state."""
    rng, envs = np.random.default_rng(seed), pair.compiled
    simulation = MinAtarVectorEnv(envs.game, PLAN_COUNT, np.random.SeedSequence(0), pair.rules).game_batch
    allowed = np.flatnonzero(envs.game_batch.actions != excluded_action)
    best = np.zeros(HORIZON, int)
    while True:
        # Each plan is a prefix of the best plan, followed by random actions that repeat for a few steps.
        plans = rng.choice(allowed, size=(PLAN_COUNT, HORIZON))
        repeat_indices = np.maximum.accumulate(np.arange(HORIZON) * (rng.random(plans.shape) < 0.5), axis=1)
        plans = np.take_along_axis(plans, repeat_indices, axis=1)
        plans = np.where(np.arange(HORIZON) < np.arange(PLAN_COUNT)[:, None] % HORIZON, best, plans)
        simulation.game_states.view(np.uint8).reshape(PLAN_COUNT, -1)[:] = envs.game_batch.game_states.view(
            np.uint8
        )
        simulation.rng_states[:] = envs.game_batch.rng_states
        scores = np.zeros(PLAN_COUNT)
        score_plans(simulation, plans, scores)
        best = plans[scores.argmax()]
        yield from best[:REPLAN_INTERVAL].tolist()
        best = np.roll(best, -REPLAN_INTERVAL)


def check_milestones(game, state, score):
    """Return which late-game situations the episode is in, to verify that the test covers their rules."""
    match game:
        case "asterix":
            return {
                "late": state["steps"] > 1000,
                "ramped": state["spawn_interval"] == state["move_interval"] == 1,
            }
        case "breakout":
            return {"two walls cleared": score > 60}
        case "freeway":
            return {"ten crossings": score >= 10, "last step": state["steps"] == 2500}
        case "seaquest":
            return {
                "full load": state["diver_count"] == 6,
                "unloaded": state["diver_count"] < 0,
                "many surfacings": state["surfacing_count"] >= 20,
                "ramped": (state["enemy_interval"], state["enemy_delay"]) == (1, 2),
            }
        case "space_invaders":
            return {"seven waves cleared": score >= 7 * 24, "ramped": state["move_interval"] == 6}


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("game", GAMES)
def test_long_episodes_match_reference(game, rules):
    pair, reached, score = GamePair(game, 0, rules), set(), 0
    expected = {
        name for name in check_milestones(game, pair.state, 0) if rules["ramping"] or name != "ramped"
    }
    actions = generate_planned_actions(pair, 0)
    for _ in range(30_000):
        reward, terminated = pair.step(next(actions))
        score = 0 if terminated else score + reward
        reached.update(name for name, done in check_milestones(game, pair.state, score).items() if done)
        if reached >= expected:
            break
    assert reached == expected
    for _ in range(1500):
        pair.step(next(actions))


@pytest.mark.parametrize("rules", RULES[:2], ids=str)
@pytest.mark.parametrize("game", [game for game in GAMES if game != "freeway"])
def test_random_episodes_match_reference(game, rules):
    pair = GamePair(game, 1, rules)
    actions = np.random.default_rng(1).integers(pair.compiled.spaces.n_actions, size=3000)
    assert sum(pair.step(action)[1] for action in actions.tolist()) >= 20


def run_episode(pair, actions):
    """Apply `actions` until the episode terminates, and return its length."""
    return next(length for length, action in enumerate(actions, 1) if pair.step(action)[1])


def test_seaquest_oxygen_depletion_matches_reference():
    pair = GamePair("seaquest", 2, RULES[2])
    assert run_episode(pair, chain([DOWN], generate_planned_actions(pair, 2, excluded_action=UP))) == 201
    assert not pair.last_frame[..., seaquest.OXYGEN_GAUGE].any()


def test_space_invaders_landing_matches_reference():
    pair, landings = GamePair("space_invaders", 3, RULES[2]), 0
    for seed in range(10):
        shoot, dodge = (
            islice(generate_planned_actions(pair, seed), 10 * seed),
            generate_planned_actions(pair, seed, excluded_action=FIRE),
        )
        assert run_episode(pair, chain(shoot, dodge)) > 100  # by then the wave has left row 0
        landings += pair.last_frame[0, :, space_invaders.ALIEN].any()
    assert landings > 0
