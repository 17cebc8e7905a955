"""The task that an environment's settings describe, loaded without importing torch or compiling."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpo_cli.envs.finite.files import list_axis_notes, load_mdp
from hpo_cli.envs.finite.gridworld import make_gridworld
from hpo_cli.envs.finite.mdp import Mdp
from hpo_cli.envs.minatar.specs import get_game_spaces
from hpo_cli.protocols import Spaces
from hpo_cli.settings.envs import EnvSettings, GridworldSettings, GymSettings, MinAtarSettings
from hpo_cli.utils.formatting import parse_path

if TYPE_CHECKING:
    from hpo_cli.envs.gym.properties import EnvProperties

MDP = "mdp.npz"  # a run's own copy of `env.path`


class Task(NamedTuple):
    kinds: tuple[str, ...]  # from the general to the particular; each names a file in conf/overlay/
    spaces: Spaces
    mdp: Mdp | None = None
    own_limit: int | None = None  # on an episode's steps
    notes: tuple[str, ...] = ()  # what the user should know about how the environment was read
    single: bool = False  # whether only one instance can be open in a process


def load_task(env: EnvSettings, run: Path | None = None) -> Task:
    """Return the task of `env`. An MDP's file is read from the run directory `run`, if that is given."""
    if isinstance(env, MinAtarSettings):
        return Task(("minatar",), get_game_spaces(env.name, env.actions == "minimal"))
    if isinstance(env, GridworldSettings):
        return _create_gridworld_task(env.size)
    if isinstance(env, GymSettings):
        from hpo_cli.envs.gym.properties import inspect_env

        return create_gym_task(inspect_env(env))
    path = run / MDP if run else parse_path(env.path)
    return _load_mdp_task(path, path.stat().st_ctime_ns if path.exists() else None)


def create_gym_task(properties: EnvProperties) -> Task:
    kinds, spaces, notes = properties.kinds, properties.layout.spaces, properties.notes
    return Task(kinds, spaces, properties.mdp, properties.time_limit, notes, properties.single_instance)


@lru_cache(maxsize=8)
def _create_gridworld_task(size: int) -> Task:
    mdp = make_gridworld(size)
    return Task(("finite", "gridworld"), mdp.spaces, mdp)


@lru_cache(maxsize=8)
def _load_mdp_task(path: Path, version: int | None) -> Task:
    mdp = load_mdp(path)
    return Task(("finite",), mdp.spaces, mdp, notes=list_axis_notes(mdp))
