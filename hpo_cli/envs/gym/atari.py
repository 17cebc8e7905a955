"""Atari's usual preprocessing (Mnih et al., 2015), straight on the emulator and without OpenCV."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.wrappers import ClipReward

from hpo_cli.errors import UsageError
from hpo_cli.jit.decorators import kernel

SIDE = 84
SKIP = 4
MAX_NOOPS = 30


def create_preprocessed_atari(
    make: Callable[[Mapping[str, Any]], gymnasium.Env], spec: EnvSpec, kwargs: Mapping[str, Any]
) -> gymnasium.Env:
    skip = kwargs.get("frameskip", SKIP)
    if type(skip) is not int or skip < 1 or kwargs.get("obs_type", "grayscale") != "grayscale":
        raise UsageError(
            "Atari's usual preprocessing gives grey frames, and takes an integer as env.kwargs.frameskip."
            f" For the bare game, write env.id=ale_py:{spec.id}."
        )
    if kwargs.get("continuous"):
        raise UsageError(f"For continuous actions, take the bare game: env.id=ale_py:{spec.id}.")
    game = make({**kwargs, "frameskip": 1, "obs_type": "grayscale"})
    return ClipReward(AtariFrames(game, skip), -1, 1)


class AtariFrames(gymnasium.Wrapper):
    """Repeats an action for `skip` frames and observes the maximum of the last two, in grey at 84 x 84.

    An episode is a whole game, with all its lives, and begins with 1 to 30 no-op frames.
    """

    def __init__(self, env: gymnasium.Env, skip: int) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self._ale, self._skip = game.ale, skip
        self._actions = game._action_set
        self._noop_action = self._ale.getLegalActionSet()[0]
        height, width = self._ale.getScreenDims()
        self._screens = np.zeros((2, height, width), np.uint8)
        self._line = np.empty(width, np.float32)
        self._rows, self._columns = _compute_area_weights(height), _compute_area_weights(width)
        self.observation_space = Box(0, 255, (SIDE, SIDE), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, MAX_NOOPS + 1)):
            self._ale.act(self._noop_action)
            if self._ale.game_over():
                self._ale.reset_game()
        self._ale.getScreenGrayscale(self._screens[0])
        self._screens[1] = 0
        return self._render_frame(), {"lives": self._ale.lives()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        ale, button, reward = self._ale, self._actions[action], 0.0
        for remaining in reversed(range(self._skip)):
            reward += ale.act(button)
            if remaining < 2:
                ale.getScreenGrayscale(self._screens[remaining])
            if ale.game_over():
                break
        terminated = ale.game_over(with_truncation=False)
        return self._render_frame(), reward, terminated, ale.game_truncated(), {"lives": ale.lives()}

    def _render_frame(self) -> np.ndarray:
        frame = np.empty((SIDE, SIDE), np.uint8)
        _downsample_screens(self._screens, *self._rows, *self._columns, self._line, frame)
        return frame


def _compute_area_weights(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output pixel's first input index `[84]`, and its input weights `[84, span]`."""
    width = length / SIDE
    edges = np.arange(SIDE + 1) * width
    span = int(np.ceil(width)) + 1
    first_indices = np.minimum(edges[:-1].astype(np.int64), length - span)
    old = first_indices[:, None] + np.arange(span)
    overlap = np.minimum(old + 1, edges[1:, None]) - np.maximum(old, edges[:-1, None])
    return first_indices, (overlap.clip(min=0) / width).astype(np.float32)


@kernel
def _downsample_screens(
    screens: np.ndarray,
    first_rows: np.ndarray,
    row_weights: np.ndarray,
    first_columns: np.ndarray,
    column_weights: np.ndarray,
    line: np.ndarray,
    frame: np.ndarray,
) -> None:
    """Fill `frame[84, 84]` with the area means of the elementwise maximum of `screens[2, height, width]`."""
    for row in range(SIDE):
        line[:] = 0
        for tap in range(row_weights.shape[1]):
            weight = row_weights[row, tap]
            one, other = screens[0, first_rows[row] + tap], screens[1, first_rows[row] + tap]
            for column in range(len(line)):
                line[column] += weight * np.float32(max(one[column], other[column]))
        for column in range(SIDE):
            total = np.float32(0.5)
            for tap in range(column_weights.shape[1]):
                total += column_weights[column, tap] * line[first_columns[column] + tap]
            frame[row, column] = np.uint8(total)
