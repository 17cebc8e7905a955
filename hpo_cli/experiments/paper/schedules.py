"""The update schedule of each agent in one of the paper's figures."""

from collections.abc import Sequence
from math import ceil

from hpo_cli.reports.keys import FlatSettings, group_by
from hpo_cli.reports.tables import Cell, Table, format_list

_STEP_INTERVAL = 1000


def build_schedule_table(jobs: Sequence[FlatSettings]) -> Table:
    """Return a row per agent of `jobs` that trains a network."""
    rows: list[list[Cell]] = [
        [
            job["agent.name"],
            *_get_schedule(job),
            job["agent.learning_rate"],
            _compute_update_rate(job),
        ]
        for job in _select_one_job_per_agent(jobs)
    ]
    columns = [
        *("agent", "steps per update", "batch size", "epochs", "learning rate"),
        f"gradient steps per {_STEP_INTERVAL:,} steps",
    ]
    caption = "An update follows each rollout. Steps are summed over the sub-environments."
    return Table("schedules", "Schedules", caption, columns, rows)


def describe_schedules(jobs: Sequence[FlatSettings]) -> str:
    """Return a sentence on how the schedules of `jobs` differ, or "" if they do not."""
    agents = _select_one_job_per_agent(jobs)
    if len({_get_schedule(job) for job in agents}) < 2:
        return ""
    rates = format_list(
        [f"{_compute_update_rate(job):.3g} for {job['agent.name']}" for job in agents], "agents"
    )
    return (
        f"The agents have different schedules (gradient steps per {_STEP_INTERVAL:,} environment steps: "
        f"{rates}), so a gap between them need not come from the objective."
    )


def _select_one_job_per_agent(jobs: Sequence[FlatSettings]) -> list[FlatSettings]:
    neural_jobs = [job for job in jobs if "agent.batch_size" in job]
    return [same[0] for same in group_by(neural_jobs, lambda job: job["agent.name"])]


def _get_schedule(job: FlatSettings) -> tuple[int, int, int]:
    """Return the environment steps per update, the batch size and the epoch count."""
    steps_per_env = job.get("agent.n_steps") or job["agent.update_every"]
    return job["agent.n_envs"] * steps_per_env, job["agent.batch_size"], job.get("agent.n_epochs", 1)


def _compute_update_rate(job: FlatSettings) -> float:
    """Return the gradient steps per `_STEP_INTERVAL` environment steps."""
    step_count, batch_size, epoch_count = _get_schedule(job)
    batch_count = ceil(step_count / batch_size) if "agent.n_steps" in job else 1
    return _STEP_INTERVAL * epoch_count * batch_count / step_count
