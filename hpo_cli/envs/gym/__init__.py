"""The interface to Gymnasium: creating, seeding, validating, saving and closing environments."""

from hpo_cli.envs.gym.factory import make_env
from hpo_cli.envs.gym.spaces import build_spaces
from hpo_cli.envs.gym.vector_env import GymVectorEnv

__all__ = ["GymVectorEnv", "build_spaces", "make_env"]
