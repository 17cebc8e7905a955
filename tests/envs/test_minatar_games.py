"""The `VectorEnv` contract of the compiled and the reference MinAtar games."""

import numpy as np
import pytest

from hpo_cli.envs.minatar import seaquest
from hpo_cli.envs.minatar.frames import unpack_frames
from hpo_cli.envs.minatar.reference import make_reference_envs
from hpo_cli.envs.minatar.rendering import CELL_PIXELS, render_frame
from hpo_cli.envs.minatar.specs import GAMES, Rules, get_game_spaces
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.kernels.minatar.patches import pack_frames


@pytest.fixture(params=[MinAtarVectorEnv, make_reference_envs], ids=["compiled", "reference"])
def make_envs(request):
    def create_envs(game, n_envs=1, seed=0, **overrides):
        rules = {"minimal": False, "sticky": 0.1, "ramping": True, "max_episode_steps": 20_000} | overrides
        return request.param(game, n_envs, np.random.SeedSequence(seed), Rules(**rules))

    return create_envs


def take_random_steps(envs, steps):
    actions = np.random.default_rng(0).integers(envs.spaces.n_actions, size=(steps, envs.n_envs))
    return [(*envs.step(row), envs.observe()) for row in actions]


@pytest.mark.parametrize("minimal", [False, True])
@pytest.mark.parametrize("game", GAMES)
def test_spaces_match_game_specs(make_envs, game, minimal):
    envs = make_envs(game, 3, minimal=minimal)
    assert envs.spaces == get_game_spaces(game, minimal)
    assert (envs.observe().shape, envs.observe().dtype) == ((3, *envs.spaces.shape), bool)


def test_episode_is_truncated_at_max_episode_steps(make_envs):
    envs = make_envs("seaquest", max_episode_steps=300)
    first = envs.observe()
    steps = [envs.step(np.array([0])) for _ in range(600)]
    assert [count for count, step in enumerate(steps, 1) if step.truncated[0]] == [300, 600]
    assert not any(step.terminated[0] for step in steps)
    assert steps[-1].next_observations[..., seaquest.TRAIL].any()
    assert np.array_equal(envs.observe(), first)


def test_termination_on_last_step_is_not_truncation(make_envs):
    envs = make_envs("breakout", sticky=0, max_episode_steps=6)
    last = [envs.step(np.array([1])) for _ in range(6)][-1]  # the paddle moves away from the ball
    assert (last.terminated[0], last.truncated[0]) == (True, False)


def test_rng_streams_differ_across_seeds_and_envs(make_envs):
    initial_frames = [frame.tobytes() for seed in (0, 1) for frame in make_envs("freeway", 8, seed).observe()]
    assert len(set(initial_frames)) == 16


@pytest.mark.parametrize("game", GAMES)
def test_seed_determines_steps(make_envs, game):
    np.testing.assert_equal(
        take_random_steps(make_envs(game, 2), 100), take_random_steps(make_envs(game, 2), 100)
    )


@pytest.mark.parametrize("steps_before", [0, 50, 127])
@pytest.mark.parametrize("game", GAMES)
def test_state_dict_resumes_exactly(make_envs, game, steps_before, round_trip_checkpoint):
    rules = {"sticky": 0.7, "max_episode_steps": 50}  # a sticky action often persists across a reset
    envs, resumed = make_envs(game, 4, **rules), make_envs(game, 4, seed=1, **rules)
    take_random_steps(envs, steps_before)
    state, observations = envs.state_dict(), envs.observe()
    expected = take_random_steps(envs, 60)
    resumed.load_state_dict(round_trip_checkpoint(state))
    assert not resumed.restarted.any()
    assert np.array_equal(resumed.observe(), observations)
    np.testing.assert_equal(take_random_steps(resumed, 60), expected)


@pytest.mark.parametrize("game", GAMES)
def test_render_shows_first_env(make_envs, game):
    envs = make_envs(game, 2)
    take_random_steps(envs, 40)
    image, observation = envs.render(), envs.observe()[0]
    assert (image.shape, image.dtype) == ((10 * CELL_PIXELS, 10 * CELL_PIXELS, 3), np.uint8)
    is_colored = (image != render_frame(game, np.zeros_like(observation))).any(axis=2)
    centers = is_colored[CELL_PIXELS // 2 :: CELL_PIXELS, CELL_PIXELS // 2 :: CELL_PIXELS]
    assert np.array_equal(centers, observation.any(axis=2))


def test_frame_has_one_bit_per_channel():
    frame = np.zeros(100, np.uint16)
    frame[37] = 513
    assert np.argwhere(unpack_frames(frame, 10)).tolist() == [[3, 7, 0], [3, 7, 9]]


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_unpack_frames_inverts_pack_frames(batch):
    observations = np.random.default_rng(0).random((*batch, 10, 10, 7)) < 0.5
    assert np.array_equal(unpack_frames(pack_frames(observations), 7), observations)
