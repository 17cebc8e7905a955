"""From `env.id` and `env.kwargs` to an environment or a clear message."""

import sys

import gymnasium
import numpy as np
import pytest

from hpo_cli.envs.gym import GymVectorEnv, build_spaces, make_env
from hpo_cli.errors import UsageError

OWN_MODULE = """
import gymnasium
import numpy as np

class Lamp(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, brightness=200):
        self.render_mode, self.brightness = render_mode, brightness

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return action, 0, False, False, {}

    def render(self):
        return np.full((4, 6, 3), self.brightness, np.uint8) if self.render_mode == "rgb_array" else None

class Unlit(Lamp):
    metadata = {"render_modes": []}

class Unplugged(Lamp):
    def render(self):
        import no_such_painter

def Paid(env, wage):
    return gymnasium.wrappers.TransformReward(env, lambda reward: wage * reward)

gymnasium.register("Lamp-v0", Lamp)
gymnasium.register("Unlit-v0", Unlit)
gymnasium.register("Unplugged-v0", Unplugged)
gymnasium.register("Heavy-v0", "no_such_engine:Heavy")
"""


@pytest.fixture
def own_modules(tmp_path, monkeypatch):
    (tmp_path / "lamps.py").write_text(OWN_MODULE)
    (tmp_path / "needy.py").write_text("import no_such_library")
    (tmp_path / "garbled.py").write_text("def")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    sys.modules.pop("lamps", None)
    for name in ("Lamp-v0", "Unlit-v0", "Unplugged-v0", "Heavy-v0"):
        gymnasium.registry.pop(name, None)


def render_first_frame(name, **kwargs):
    return GymVectorEnv(
        lambda: make_env(name, kwargs, None, render=True), 1, np.random.SeedSequence(0)
    ).render()


def test_kwargs_reach_the_environment():
    assert build_spaces(make_env("FrozenLake-v1", {"map_name": "8x8"}, None))[:3] == ("discrete", (64,), 4)
    assert build_spaces(make_env("FrozenLake-v1", {}, None))[:3] == ("discrete", (16,), 4)


@pytest.mark.parametrize(("limit", "length"), [(None, 200), (7, 7), (300, 300)])
def test_max_episode_steps_replaces_registered_limit(limit, length):
    env = make_env("MountainCar-v0", {}, limit)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(length)].index(True) == length - 1


@pytest.mark.parametrize(("limit", "steps", "cuts"), [(None, 30_000, 0), (7, 7, 1)])
def test_endless_environment_is_not_truncated_by_default(own_modules, limit, steps, cuts):
    env = make_env("lamps:Lamp-v0", {}, limit)
    env.reset(seed=0)
    assert sum(env.step(1)[3] for _ in range(steps)) == cuts


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("CartPole", {}, "Did you mean CartPole-v1"),
        ("Acrobot-v9", {}, "Did you mean Acrobot-v1"),
        ("MinAtar/Brekout-v0", {}, "Did you mean MinAtar/Breakout-v0"),
        ("Lamp-v0", {}, "env.id=MODULE:Lamp-v0"),
        ("lamps:Lump-v0", {}, "Did you mean Lamp-v0.*gymnasium.register"),
        ("lumps:Lamp-v0", {}, "'lumps', which is neither in .* nor installed"),
        ("lamps.py:Lamp-v0", {}, "without .py"),
        ("needy:Lamp-v0", {}, "importing it failed.*no_such_library"),
        ("garbled:Lamp-v0", {}, "importing it failed: SyntaxError"),
        ("lamps:Heavy-v0", {}, "not installed.*no_such_engine"),
        ("FrozenLake-v1", {"slippery": False}, "unexpected keyword argument 'slippery'.*Check env.kwargs"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "KeyError: '9x9'"),
        ("CartPole-v1", {"max_episode_steps": 5}, "Set env.max_episode_steps"),
    ],
)
def test_invalid_env_settings_raise_usage_error(own_modules, name, kwargs, message):
    with pytest.raises(UsageError, match=message):
        make_env(name, kwargs, None)


def test_render_returns_environment_frame(own_modules):
    assert np.array_equal(render_first_frame("lamps:Lamp-v0", brightness=9), np.full((4, 6, 3), 9))


def test_minatar_frame_is_upscaled():
    assert render_first_frame("MinAtar/SpaceInvaders-v1").shape == (320, 320, 3)


@pytest.mark.parametrize(
    ("name", "message"), [("lamps:Unlit-v0", "cannot be rendered"), ("lamps:Unplugged-v0", "no_such_painter")]
)
def test_render_error_names_cause(own_modules, name, message):
    with pytest.raises(UsageError, match=message):
        render_first_frame(name)


def test_wrappers_apply_from_the_first_to_the_last(own_modules, source):
    run = source("CartPole-v1", wrappers=[{"lamps.Paid": {"wage": 9}}, {"ClipReward": {"max_reward": 2}}])
    step = run.open_training_envs(1, np.random.SeedSequence(0)).step(np.array([0]))
    assert (step.rewards[0], step.raw_rewards[0]) == (2, 9)


def test_dotted_wrapper_name_counts_as_user_module(settings_for):
    wrappers = "env.wrappers=[FlattenObservation,{gymnasium.wrappers.ClipReward:{max_reward:1}}]"
    assert settings_for("env=gym", wrappers).list_user_modules() == ["gymnasium.wrappers"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NormaliseReward", "Did you mean NormalizeReward"),
        ("ClipReward", "Its arguments are: min_reward, max_reward"),
        ("RecordVideo", "cannot be in env.wrappers"),
        ("__import__", "not in gymnasium.wrappers"),
        ("lumps.Paid", "'lumps', which is neither"),
        ("builtins.id", "not an environment"),
    ],
)
def test_invalid_wrapper_raises_usage_error(own_modules, name, message):
    with pytest.raises(UsageError, match=message):
        make_env("CartPole-v1", {}, None, wrappers=[(name, {})])
