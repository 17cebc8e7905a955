"""Checks beyond the schema: Hydra's keys, and whether a job suits its environment and this machine."""

import re

from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.resolve import PlannedJob
from hpo_cli.config.schema import ENV_ARGUMENT_KEYS
from hpo_cli.envs.cores import select_core_count
from hpo_cli.envs.finite.mdp import check_discount
from hpo_cli.errors import UsageError
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.factory.backend import estimate_run_memory, select_backend
from hpo_cli.runs.inputs import apply_env_set
from hpo_cli.runs.loading import check_init_from
from hpo_cli.runs.privacy import check_no_secret
from hpo_cli.utils.resources import get_memory_limit

_SUPPORTED_HYDRA_KEY = re.compile(
    r"hydra[./](run\.dir|sweep\.(sub)?dir|mode|searchpath|(sweeper|launcher)(\._target_|$)|sweeper\.params"
    r"|job\.(name|chdir|env_set|env_copy|config\.override_dirname\.(exclude_keys|kv_sep|item_sep))|env)(\.|$)"
)
_UNSUPPORTED_REASONS = {
    "hydra.output_subdir": "a run has no .hydra directory, and its settings are in its config.yaml",
    "hydra.sweeper.max_batch_size": "workers=N sets how many jobs run at a time",
    "hydra.callbacks": "callbacks are not called, since a run's config never names code",
    **dict.fromkeys(
        ("hydra.verbose", "hydra.job_logging", "hydra.hydra_logging"),
        "a run keeps no Hydra log, only its summary.json and TensorBoard's records",
    ),
}
_LOGGING_GROUPS = ("hydra/job_logging", "hydra/hydra_logging")
_MEMORY_KEYS = ("n_envs", "n_steps", "batch_size", "replay_size", "hidden", "filters")


def check_hydra_keys(config: UserConfig) -> None:
    """Reject the `hydra.*` keys that would have no effect, and apply `hydra.job.env_set`.

    Disabling a feature that hpo does not have is allowed.
    """
    plugins = [kind for kind in ("sweeper", "launcher") if not getattr(config, kind).startswith("Basic")]
    if plugins and not config.is_sweep:
        raise UsageError(f"hydra/{plugins[0]} applies only to a sweep. Add -m, even for one job.")
    # A file may set both directories. On the command line, that of the other mode is a mistake.
    mode, other_mode = ("sweep", "run") if config.is_sweep else ("run", "sweep")
    has_other = any(
        text.lstrip("+").startswith(f"hydra.{other_mode}.dir=") for text in config.flags.overrides
    )
    if has_other and f"hydra.{mode}.dir" not in config.hydra_overrides:
        raise UsageError(f"The directory of a {mode} is hydra.{mode}.dir, not hydra.{other_mode}.dir.")
    choices = config.hydra.runtime.choices
    logging_choices = {group: name for group in _LOGGING_GROUPS if (name := choices.get(group)) != "default"}
    plugin_prefixes = tuple(f"hydra.{kind}." for kind in plugins)
    for key, value in (logging_choices | config.hydra_overrides).items():
        is_supported = _SUPPORTED_HYDRA_KEY.match(key) or key.startswith(plugin_prefixes)
        is_disabled = value is False or value in (None, "disabled", "none")
        if not is_supported and not is_disabled:
            raise UsageError(f"{key} would have no effect: {_explain_unsupported_key(key)}. Remove it.")
    with convert_config_errors():
        apply_env_set(config.hydra.job.env_set)


def _explain_unsupported_key(key: str) -> str:
    for prefix, reason in _UNSUPPORTED_REASONS.items():
        if key.replace("/", ".").startswith(prefix):
            return reason
    return "hpo does not read it"


def check_job(job: PlannedJob, config: UserConfig) -> None:
    """Run the checks that do not import torch."""
    settings, task = job.settings, job.task
    if any(key.startswith(ENV_ARGUMENT_KEYS) for key in job.applied_overrides):
        check_no_secret(settings)
    if task.mdp is not None:
        check_discount(settings.agent.gamma)
    if task.single and settings.agent.n_envs > 1:
        raise UsageError("Only one instance of this environment can be open at once. Set agent.n_envs=1.")
    if config.is_sweep and settings.cores != 1:
        raise UsageError("A sweep gives each job one core. Remove cores; workers=N sets the jobs at a time.")
    select_core_count(settings.cores, settings.env, task)
    create_agent_factory(settings, task).check_settings()
    select_backend(settings, task)  # Raises if backend=compiled is unsupported.
    # A run writes only to its own directory, so only a user's environment could observe chdir.
    if config.hydra.job.chdir and settings.env.list_user_modules():
        raise UsageError(
            "hydra.job.chdir=true would have no effect: your environment always runs in the working "
            "directory. Remove it, and pass any path in env.kwargs."
        )
    if config.cluster != "slurm":
        _check_memory(job)


def _check_memory(job: PlannedJob) -> None:
    required_bytes, limit_bytes = estimate_run_memory(job.settings, job.task), get_memory_limit()
    if required_bytes > limit_bytes:
        keys = ", ".join(f"agent.{key}" for key in _MEMORY_KEYS if getattr(job.settings.agent, key, None))
        raise UsageError(
            f"This run needs about {required_bytes / 2**30:,.1f} GB of memory, and this machine has "
            f"{limit_bytes / 2**30:,.1f} GB. Lower one of {keys}."
        )


def check_job_with_torch(job: PlannedJob, config: UserConfig) -> None:
    """Run the checks that may import torch, which takes about a second."""
    create_agent_factory(job.settings, job.task).check_user_code()
    if job.settings.device == "cuda" and config.cluster != "slurm":
        from hpo_cli.agents.devices import require_cuda

        require_cuda("Use device=cpu.")
    # An `init_from` that a rerun inherits is read from the saved run's own copy.
    if job.settings.init_from and "init_from" in job.applied_overrides:
        check_init_from(job.settings)
