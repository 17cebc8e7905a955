"""A wrapper that gives the `minatar` package's environments Gymnasium's seeding and rendering behavior."""

from typing import Any

import gymnasium
import numpy as np

from hpo_cli.envs.minatar.rendering import render_frame
from hpo_cli.envs.minatar.specs import NOOP


class PackageGame(gymnasium.Wrapper):
    """Samples from `np_random`, makes a seeded reset fully deterministic, and renders in color."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.game = env.get_wrapper_attr("game")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
            self.game.random = self.game.env.random = np.random.RandomState(self.np_random.bit_generator)
            self.game.last_action = NOOP
        return self.env.reset(options=options)

    def render(self) -> Any:
        return render_frame(self.game.env_name, self.game.state())
