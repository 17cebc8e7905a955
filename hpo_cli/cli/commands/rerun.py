"""`hpo rerun`."""

import typer

from hpo_cli.cli.commands.options import AllowImport, Overrides, RunDirectory


def run_command(
    run_directory: RunDirectory, arguments: Overrides = None, allow_import: AllowImport = False
) -> None:
    """Start a new run from a saved run's settings.

    Takes the overrides and flags of `hpo train`, as in `hpo rerun RUN -m seed=1,2,3`.
    """
    from hpo_cli.cli.launch import launch_training
    from hpo_cli.config.compose import SavedRun
    from hpo_cli.runs.loading import load_settings

    saved_run = SavedRun(run_directory, load_settings(run_directory, allow_import))
    command = ["hpo", "rerun", str(run_directory), *(arguments or [])]
    raise typer.Exit(launch_training(arguments or [], command, saved_run))
