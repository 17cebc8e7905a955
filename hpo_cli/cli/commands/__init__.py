"""The subcommands of `hpo`. Each defers its heavy imports until it runs, so that `hpo --help` is fast."""

from typing import Annotated

import typer

from hpo_cli.cli.commands import (
    evaluate,
    export,
    list_options,
    play,
    report,
    reproduce,
    rerun,
    resume,
    status,
    train,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PASS_TO_HYDRA = {"ignore_unknown_options": True}

app.command("train", context_settings=_PASS_TO_HYDRA)(train.run_command)
app.command("list")(list_options.run_command)
app.command("resume")(resume.run_command)
app.command("rerun", context_settings=_PASS_TO_HYDRA)(rerun.run_command)
app.command("status")(status.run_command)
app.command("eval")(evaluate.run_command)
app.command("play")(play.run_command)
app.command("export")(export.run_command)
app.command("report")(report.run_command)
app.command("reproduce")(reproduce.run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"hpo {version('hpo-cli')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train, compare and reproduce Hinge Policy Optimization."""
