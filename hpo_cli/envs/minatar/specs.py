"""Static properties of the games, available without importing Numba."""

from typing import NamedTuple

from hpo_cli.protocols import Spaces

SIZE = 10
ALL_ACTIONS = NOOP, LEFT, UP, RIGHT, DOWN, FIRE = tuple(range(6))


class GameSpec(NamedTuple):
    channels: int
    minimal_actions: tuple[int, ...]


class Rules(NamedTuple):
    minimal: bool  # restrict the actions to those that have an effect in the game
    sticky: float  # the probability of repeating the previous action
    ramping: bool  # increase the difficulty during an episode
    max_episode_steps: int


GAMES = {
    "asterix": GameSpec(4, (NOOP, LEFT, UP, RIGHT, DOWN)),
    "breakout": GameSpec(4, (NOOP, LEFT, RIGHT)),
    "freeway": GameSpec(7, (NOOP, UP, DOWN)),
    "seaquest": GameSpec(10, ALL_ACTIONS),
    "space_invaders": GameSpec(6, (NOOP, LEFT, RIGHT, FIRE)),
}


def get_action_set(game: str, minimal: bool) -> tuple[int, ...]:
    return GAMES[game].minimal_actions if minimal else ALL_ACTIONS


def get_game_spaces(game: str, minimal: bool) -> Spaces:
    return Spaces(
        "image", (SIZE, SIZE, GAMES[game].channels), len(get_action_set(game, minimal)), dtype="bool"
    )
