"""`hpo reproduce`."""

import shlex
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hpo_cli.experiments.jobs import JobBatch
    from hpo_cli.reports.render import Report

_SIGNAL_EXIT_BASE = 128  # a process that a signal stopped exits with this plus the signal number


class ExperimentName(StrEnum):
    FIG1 = "fig1"
    FIG2 = "fig2"
    FIG3 = "fig3"
    ALL = "all"
    STUDY = "study"


def run_command(
    experiment: Annotated[
        ExperimentName,
        typer.Argument(
            metavar="fig1|fig2|fig3|all|study", help="The paper's figures, or the ablation study."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[key=value ...]", help="A subset (agent=ppo) or a smaller version (steps=200000)."
        ),
    ] = None,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Output directory for runs and figures.")
    ] = Path("outputs/reproduce"),
    draw_only: Annotated[
        bool, typer.Option("--draw-only", help="Skip training and use the finished runs.")
    ] = False,
) -> None:
    """Run an experiment of the paper or the ablation study, and report its results."""
    from hpo_cli.experiments.paper.plan import plan_reproductions
    from hpo_cli.experiments.study.plan import Study

    overrides = overrides or []
    command_line = ["hpo", "reproduce", experiment.value, *overrides]
    exit_code = 0
    if experiment == ExperimentName.STUDY:
        study = Study(overrides, output_directory)
        for plan_stage in () if draw_only else (study.plan_search_stage, study.plan_final_stage):
            exit_code = max(exit_code, _train_batches([plan_stage()], command_line, output_directory))
            if exit_code > _SIGNAL_EXIT_BASE:
                break
        _print_results(study.update_report(), study.directory)
    else:
        reproductions = plan_reproductions(experiment.value, overrides, output_directory)
        if not draw_only:
            exit_code = _train_batches(reproductions, command_line, output_directory)
        for reproduction in reproductions:
            _print_results(reproduction.update_report(), reproduction.directory)
    raise typer.Exit(exit_code)


def _print_results(report: Report, directory: Path) -> None:
    from hpo_cli.cli.progress import print_message
    from hpo_cli.reports.terminal import print_report

    print_message("")
    print_report(report, directory)
    print_message(f"Figure: {directory / report.figures[0].name}.png")


def _train_batches(batches: Sequence[JobBatch], command_line: Sequence[str], output_directory: Path) -> int:
    """Train the pending jobs of `batches`, and return the highest exit code."""
    from hpo_cli.cli.multirun import run_sweep
    from hpo_cli.cli.progress import print_message
    from hpo_cli.sweeps.sweep import register_jobs

    sweeps = []
    for batch in batches:
        pending = batch.list_pending_jobs()
        status = f"{batch.name}: {len(pending)} of {len(batch.jobs)} runs to do in {batch.directory}."
        print_message(f"{status} {batch.warning}".strip())
        if pending:
            batch.update_report()  # fails before training if the report cannot be written
            sweeps.append((batch, register_jobs(pending), pending[0][0].workers))
    if sweeps:
        print_message("If interrupted, run the same command to resume.")
    exit_code, resume_command = 0, shlex.join([*command_line, "--out", str(output_directory)])
    for batch, jobs, worker_count in sweeps:
        sweep_exit_code = run_sweep(
            jobs,
            batch.directory / "runs",
            command_line,
            worker_count,
            on_finished=batch.record_run,
            resume_command=resume_command,
        )
        exit_code = max(exit_code, sweep_exit_code)
        if exit_code > _SIGNAL_EXIT_BASE:
            break
    return exit_code
