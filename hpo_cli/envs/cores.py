"""The number of processes that step a run's environments."""

from typing import TYPE_CHECKING

from hpo_cli.envs.tasks import Task
from hpo_cli.errors import UsageError
from hpo_cli.settings.envs import EnvSettings, GymSettings
from hpo_cli.utils.resources import count_usable_cores

if TYPE_CHECKING:
    from hpo_cli.envs.gym.properties import EnvProperties

_MAX_DEFAULT_CORES = 4  # beyond that the update is most of the time, and each process takes memory


def select_core_count(
    requested: int | None, env: EnvSettings, task: Task, properties: EnvProperties | None = None
) -> int:
    """Return the number of processes that step the environments, or raise if `requested` is impossible."""
    if requested == 1:
        return 1
    if not isinstance(env, GymSettings) or task.mdp:
        reason, has_slow_steps = "this environment's steps are compiled, and cost next to nothing", False
    else:
        from hpo_cli.envs.gym.properties import inspect_env

        properties = properties or inspect_env(env)
        reason, has_slow_steps = _get_unsupported_reason(properties), properties.has_slow_steps
    if requested and reason:
        raise UsageError(f"cores={requested} cannot be used: {reason}. Leave out cores.")
    return requested or (
        min(count_usable_cores(), _MAX_DEFAULT_CORES) if has_slow_steps and not reason else 1
    )


def _get_unsupported_reason(properties: EnvProperties) -> str:
    if properties.normalizes_observations:
        return "NormalizeObservation, which the agent does not need, pools statistics over all instances"
    if properties.was_imported and not properties.forkable:
        return (
            "the environment starts threads, so each process would import its module again, without the"
            " changes that this program may have made to it"
        )
    return ""
