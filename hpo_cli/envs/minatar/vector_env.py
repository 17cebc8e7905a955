"""The compiled games as a vector environment."""

import numpy as np

from hpo_cli.envs.minatar.engine import GameBatch, make_game_batch, reset_game, step_game
from hpo_cli.envs.minatar.frames import CELLS, unpack_frames
from hpo_cli.envs.minatar.rendering import render_frame
from hpo_cli.envs.minatar.specs import Rules, get_game_spaces
from hpo_cli.jit.decorators import kernel
from hpo_cli.protocols import State, Step


class MinAtarVectorEnv:
    """A `VectorEnv` of one compiled game. Compiled rollouts bypass `step` and use `game_batch` directly."""

    def __init__(self, game: str, n_envs: int, seed: np.random.SeedSequence, rules: Rules) -> None:
        self.game = game
        self.spaces = get_game_spaces(game, rules.minimal)
        self.n_envs = n_envs
        self.restarted = np.zeros(n_envs, bool)
        self.game_batch = make_game_batch(game, n_envs, seed, rules)

    def observe(self) -> np.ndarray:
        return unpack_frames(self.game_batch.frames, self.spaces.shape[-1])

    def step(self, actions: np.ndarray) -> Step:
        rewards = np.empty(self.n_envs)
        terminated, truncated = np.empty(self.n_envs, bool), np.empty(self.n_envs, bool)
        next_frames = np.empty_like(self.game_batch.frames)
        _step_games(
            self.game_batch,
            np.ascontiguousarray(actions, np.int64),
            rewards,
            terminated,
            truncated,
            next_frames,
        )
        return Step(rewards, terminated, truncated, unpack_frames(next_frames, self.spaces.shape[-1]))

    def get_action_masks(self) -> np.ndarray | None:
        return None

    def close(self) -> None:
        pass

    def render(self) -> np.ndarray:
        return render_frame(self.game, self.observe()[0])

    def state_dict(self) -> State:
        return {name: array.copy() for name, array in self._get_state_arrays().items()}

    def load_state_dict(self, state: State) -> None:
        for name, array in self._get_state_arrays().items():
            array[...] = state[name]

    def _get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return the mutable arrays by checkpoint key."""
        batch = self.game_batch
        states = batch.game_states.view(np.uint8)
        return {"cabinets": states, "streams": batch.rng_states, "frames": batch.frames}


@kernel
def _step_games(
    batch: GameBatch,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    next_frames: np.ndarray,
) -> None:
    for env in range(len(rewards)):
        rewards[env], terminated[env], truncated[env] = step_game(batch, env, actions[env])
        for cell in range(CELLS):
            next_frames[env, cell] = batch.frames[env, cell]
        if terminated[env] or truncated[env]:
            reset_game(batch, env)
