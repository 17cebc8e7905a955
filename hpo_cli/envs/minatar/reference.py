"""The `minatar` package's games as a vector environment: the reference for the compiled games."""

import numpy as np

from hpo_cli.envs.gym import GymVectorEnv, make_env
from hpo_cli.envs.minatar.specs import Rules


def make_reference_envs(game: str, n_envs: int, seed: np.random.SeedSequence, rules: Rules) -> GymVectorEnv:
    """Create `n_envs` sub-environments of the package's implementation of `game`."""
    name = f"MinAtar/{game.title().replace('_', '')}-v{1 if rules.minimal else 0}"
    options = {"sticky_action_prob": rules.sticky, "difficulty_ramping": rules.ramping}
    return GymVectorEnv(lambda: make_env(name, options, rules.max_episode_steps), n_envs, seed)
