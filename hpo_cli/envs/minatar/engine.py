"""Batches of any game as a single Numba type, so that a rollout is compiled once for all five games."""

from typing import NamedTuple

import numpy as np

from hpo_cli.envs.minatar import asterix, breakout, freeway, seaquest, space_invaders, specs
from hpo_cli.envs.minatar.board import make_record_dtype
from hpo_cli.envs.minatar.frames import CELLS
from hpo_cli.jit.decorators import kernel, subroutine
from hpo_cli.jit.random_streams import create_rng_states, sample_uniform

ASTERIX, BREAKOUT, FREEWAY, SEAQUEST, SPACE_INVADERS = range(len(specs.GAMES))

# The state of one sub-environment. It has a field for every game and uses only one of them.
GAME_STATE = make_record_dtype(
    steps=int,
    last_action=int,
    asterix=asterix.STATE,
    breakout=breakout.STATE,
    freeway=freeway.STATE,
    space_invaders=space_invaders.STATE,
    seaquest=seaquest.STATE,
)
ZERO_STATE = np.zeros(1, GAME_STATE)


class GameBatch(NamedTuple):
    """The rules and mutable state of the sub-environments of one game."""

    game: int  # index into `specs.GAMES`
    actions: np.ndarray  # [agent action] the corresponding game action
    sticky: float
    ramping: bool
    max_episode_steps: int
    game_states: np.ndarray  # GAME_STATE[env]
    rng_states: np.ndarray  # uint64[env]
    frames: np.ndarray  # uint16[env, cell]


def make_game_batch(game: str, n_envs: int, seed: np.random.SeedSequence, rules: specs.Rules) -> GameBatch:
    """Create `n_envs` sub-environments of `game`, each at the start of an episode."""
    batch = GameBatch(
        game=list(specs.GAMES).index(game),
        actions=np.array(specs.get_action_set(game, rules.minimal)),
        sticky=float(rules.sticky),
        ramping=rules.ramping,
        max_episode_steps=rules.max_episode_steps,
        game_states=np.zeros(n_envs, GAME_STATE),
        rng_states=create_rng_states(seed, n_envs),
        frames=np.zeros((n_envs, CELLS), np.uint16),
    )
    for env in range(n_envs):
        reset_game(batch, env)
    return batch


@kernel
def step_game(batch: GameBatch, env: int, action: int) -> tuple[float, bool, bool]:
    """Step sub-environment `env`, update its frame, and return `(reward, terminated, truncated)`.

    The caller must call `reset_game` when the episode has ended.
    """
    game_state, rng_states = batch.game_states[env], batch.rng_states
    if sample_uniform(rng_states, env) >= batch.sticky:
        game_state.last_action = batch.actions[action]
    game_action = game_state.last_action

    if batch.game == ASTERIX:
        reward = asterix.step(game_state.asterix, game_action, batch.ramping, rng_states, env)
        terminated = game_state.asterix.terminated
    elif batch.game == BREAKOUT:
        reward = breakout.step(game_state.breakout, game_action)
        terminated = game_state.breakout.terminated
    elif batch.game == FREEWAY:
        reward = freeway.step(game_state.freeway, game_action, rng_states, env)
        terminated = game_state.freeway.terminated
    elif batch.game == SEAQUEST:
        reward = seaquest.step(game_state.seaquest, game_action, batch.ramping, rng_states, env)
        terminated = game_state.seaquest.terminated
    else:
        reward = space_invaders.step(game_state.space_invaders, game_action, batch.ramping)
        terminated = game_state.space_invaders.terminated

    _render_game(batch.game, game_state, batch.frames[env])
    game_state.steps += 1
    return float(reward), terminated, not terminated and game_state.steps >= batch.max_episode_steps


@kernel
def reset_game(batch: GameBatch, env: int) -> None:
    """Start a new episode in sub-environment `env` and render its first frame. `last_action` is kept."""
    game_state = batch.game_states[env]
    last_action = game_state.last_action
    batch.game_states[env] = ZERO_STATE[0]
    game_state.last_action = last_action

    if batch.game == ASTERIX:
        asterix.reset(game_state.asterix)
    elif batch.game == BREAKOUT:
        breakout.reset(game_state.breakout, batch.rng_states, env)
    elif batch.game == FREEWAY:
        freeway.reset(game_state.freeway, batch.rng_states, env)
    elif batch.game == SEAQUEST:
        seaquest.reset(game_state.seaquest)
    else:
        space_invaders.reset(game_state.space_invaders)
    _render_game(batch.game, game_state, batch.frames[env])


@subroutine
def _render_game(game: int, game_state: np.record, frame: np.ndarray) -> None:
    for cell in range(CELLS):
        frame[cell] = 0
    if game == ASTERIX:
        asterix.render(game_state.asterix, frame)
    elif game == BREAKOUT:
        breakout.render(game_state.breakout, frame)
    elif game == FREEWAY:
        freeway.render(game_state.freeway, frame)
    elif game == SEAQUEST:
        seaquest.render(game_state.seaquest, frame)
    else:
        space_invaders.render(game_state.space_invaders, frame)
