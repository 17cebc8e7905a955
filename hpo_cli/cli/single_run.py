"""Trains one run with progress output, for `hpo train`, `hpo rerun` and `hpo resume`."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpo_cli.cli.progress import print_message, print_note, show_run_progress
from hpo_cli.runs.csv_logs import verify_log_integrity
from hpo_cli.runs.directory import check_run_directory
from hpo_cli.runs.summary import Summary, read_optional_summary
from hpo_cli.settings.run import OBJECTIVE_PARTS, RunSettings
from hpo_cli.sweeps.sweep import needs_allow_import
from hpo_cli.training.progress import format_duration, format_number


def train_single_run(
    settings: RunSettings,
    run_directory: Path,
    command: Sequence[str],
    *,
    accept_changes: bool = False,
    budget: int | None = None,
) -> int:
    """Start or resume the run, print a summary, and return the exit status.

    Args:
        command: The command line that the run records.
        budget: A larger number of steps or episodes to extend the run to.
    """
    check_run_directory(settings, run_directory)
    summary = read_optional_summary(run_directory)
    if summary and summary.status == "finished" and not budget:
        verify_log_integrity(run_directory, summary)
        print_message("This run has already finished.")
        for note in summary.notes:
            print_note(note)
    else:
        print_message(f"{'Resuming' if summary else 'Training'} {_format_title(settings, budget)}.")
        with show_run_progress() as on_progress:
            from hpo_cli.runs.runner import run_job  # Imports torch, so open the display first.

            summary = run_job(
                settings,
                run_directory,
                command,
                on_progress,
                accept_changes=accept_changes,
                budget=budget,
                on_note=print_note,
            )
    if summary.status == "failed":
        print_message(f"Failed at step {summary.steps:,}: {summary.error}", sys.stderr)
    for line in _format_summary(settings, run_directory, summary):
        print_message(line)
    return summary.exit_code


def _format_title(settings: RunSettings, budget: int | None) -> str:
    parts = {group: part for group in OBJECTIVE_PARTS if (part := getattr(settings, group))}
    objective = " ".join(f"{group}={getattr(part, 'fn', part.name)}" for group, part in parts.items())
    if settings.objective:
        objective = f"objective={settings.objective}"
    agent = f"{settings.agent.name} ({objective})" if objective else settings.agent.name
    unit = settings.agent.step_unit.removeprefix("environment ") if settings.steps else "episodes"
    budget = budget or settings.steps or settings.episodes
    return f"{agent} on {getattr(settings.env, 'id', settings.env.name)} for {budget:,} {unit}"


def _format_summary(settings: RunSettings, run_directory: Path, summary: Summary) -> Iterator[str]:
    quoted_path = shlex.quote(str(run_directory))
    for text in summary.texts.values():
        yield from text.splitlines()
    if summary.status == "interrupted":
        flag = " --allow-import" if needs_allow_import(settings) else ""
        yield f"Stopped at step {summary.steps:,}. To resume: hpo resume {quoted_path}{flag}"
    elif summary.status == "finished":
        speed = f"{format_number(summary.steps_per_s)} steps/s, {summary.backend}"
        yield f"Finished {summary.steps:,} steps in {format_duration(summary.seconds)} ({speed})."
        if summary.episodes:
            yield f"Final return: {format_number(summary.final_return)} (mean of the last training episodes)"
        if best := summary.best:
            best_mean = format_number(best.mean)
            yield f"Evaluation:   {summary.evaluation}; best {best_mean} at step {best.steps:,}"
        if "value_gap" in (exact_metrics := summary.model_extra or {}):
            value_gap, l1 = format_number(exact_metrics["value_gap"]), format_number(exact_metrics["l1"])
            yield f"Value gap:    {value_gap}; L1 distance {l1}"
    yield f"Directory:    {run_directory}"
    yield f"TensorBoard:  tensorboard --logdir {quoted_path}"
