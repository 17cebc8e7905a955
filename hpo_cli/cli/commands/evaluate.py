"""`hpo eval`."""

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from hpo_cli.cli.commands.options import (
    AcceptChanges,
    AllowImport,
    AsJson,
    Checkpoint,
    CheckpointOption,
    Greedy,
    RunDirectory,
    Seed,
)


class Backend(StrEnum):
    compiled = "compiled"
    plain = "plain"


def run_command(
    run_directory: RunDirectory,
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="The number of episodes.")] = 100,
    greedy: Greedy = False,
    seed: Seed = None,
    checkpoint: CheckpointOption = Checkpoint.latest,
    backend: Annotated[
        Backend | None, typer.Option(help="The backend to use.", show_default="the run's")
    ] = None,
    allow_import: AllowImport = False,
    accept_changes: AcceptChanges = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate a saved policy: its mean return, with a 95% confidence interval."""
    from hpo_cli.agents.devices import use_one_thread
    from hpo_cli.envs.output import redirect_output_to_stderr
    from hpo_cli.runs.loading import load_agent
    from hpo_cli.training.evaluation import evaluate_policy
    from hpo_cli.training.progress import Score, format_number
    from hpo_cli.utils.confidence_intervals import compute_mean_interval

    with redirect_output_to_stderr() if as_json else nullcontext():
        saved_agent = load_agent(
            run_directory, checkpoint.value, allow_import, backend and backend.value, accept_changes
        )
        use_one_thread()
        seed = saved_agent.settings.seed if seed is None else seed
        outcomes = evaluate_policy(saved_agent.actor, saved_agent.make_envs, episodes, seed, greedy)
    episodes = len(outcomes.returns)
    mean, low, high, _ = compute_mean_interval(outcomes.returns)
    score = Score(mean, episodes, greedy, seed, saved_agent.steps)
    interval = (low, high) if episodes > 1 else None
    truncated_count = int(outcomes.truncated.sum())
    backend_name = saved_agent.context.backend

    if outcomes.note:
        print(outcomes.note, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        details = {
            "interval": interval,
            "mean_length": float(outcomes.lengths.mean()),
            "truncated": truncated_count,
            "cut": outcomes.step_limit_count,
            "checkpoint": checkpoint.value,
            "backend": backend_name,
            "returns": outcomes.returns.tolist(),
        }
        print(json.dumps(asdict(score) | details))
        return
    interval_text = f", 95% interval {format_number(low)} to {format_number(high)}" if interval else ""
    print(f"Mean return {score}{interval_text}")
    print(f"The {checkpoint} checkpoint, from step {score.steps:,}; {backend_name} backend; seed {seed}.")
    if truncated_count > outcomes.step_limit_count:
        print(f"{truncated_count - outcomes.step_limit_count} of the episodes reached the time limit.")
    if best := saved_agent.score:
        flags = f"--episodes {best.episodes} --seed {best.seed}" + " --greedy" * best.greedy
        print(f"It was selected with {best}, which {flags} repeats. Another seed gives an unbiased score.")
