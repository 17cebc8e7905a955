"""`hpo resume`."""

from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo_cli.cli.commands.options import AcceptChanges, AllowImport
from hpo_cli.errors import UsageError

if TYPE_CHECKING:
    from hpo_cli.settings.run import RunSettings


def run_command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or a directory of runs.")],
    budget: Annotated[
        str | None, typer.Argument(metavar="[steps=N]", help="A larger budget for a run, or episodes=N.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="The number of concurrent runs.", show_default="the usable cores"),
    ] = None,
    allow_import: AllowImport = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Resume a run, or every unfinished run under a directory, exactly as if it had never stopped."""
    from hpo_cli.cli.single_run import train_single_run
    from hpo_cli.runs.directory import is_run
    from hpo_cli.runs.loading import load_settings

    if is_run(directory) or budget:
        settings = load_settings(directory, allow_import)
        new_budget = _parse_budget(budget, settings) if budget else None
        command = ["hpo", "resume", str(directory)]
        raise typer.Exit(
            train_single_run(settings, directory, command, accept_changes=accept_changes, budget=new_budget)
        )
    from hpo_cli.cli.multirun import resume_sweep

    raise typer.Exit(
        resume_sweep(
            directory, allow_import=allow_import, worker_count=workers, accept_changes=accept_changes
        )
    )


def _parse_budget(override: str, settings: RunSettings) -> int | None:
    """Return the budget in `override`, or None if it is unchanged, so that the command is idempotent."""
    from pydantic import TypeAdapter

    from hpo_cli.settings.base import Count

    unit, _, text = override.partition("=")
    expected_unit = "steps" if settings.steps else "episodes"
    if unit != expected_unit:
        raise UsageError(
            f"`hpo resume` can change only this run's budget, with {expected_unit}=N; got {override}. "
            "For `cores` or `device`, edit the run's config.yaml. "
            "`hpo rerun` starts a new run with other settings."
        )
    try:
        if not 1 <= (number := Decimal(text)) < 10**18:
            raise ValueError
        budget = TypeAdapter(Count).validate_python(number)
    except (InvalidOperation, ValueError) as error:
        raise UsageError(f"{unit} must be an integer from 1 to 1e12; got {override}.") from error
    if budget < (current_budget := getattr(settings, unit)):
        raise UsageError(
            f"{override} is below the run's budget of {current_budget:,}. A budget can only grow."
        )
    return budget if budget > current_budget else None
