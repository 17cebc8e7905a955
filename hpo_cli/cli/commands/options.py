"""Arguments and options shared by several subcommands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Checkpoint(StrEnum):
    latest = "latest"
    best = "best"


Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)]
RunDirectory = Annotated[Path, typer.Argument(metavar="RUN", help="A run's directory.")]
CheckpointOption = Annotated[
    Checkpoint, typer.Option(help="The latest weights, or those with the best evaluation.")
]
Greedy = Annotated[bool, typer.Option("--greedy", help="Take the most probable action instead of sampling.")]
Seed = Annotated[
    int | None, typer.Option(min=0, help="The seed of the episodes.", show_default="the run's seed")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AllowImport = Annotated[
    bool, typer.Option("--allow-import", help="Import the modules that a run names (env.id, classifier.fn).")
]
AcceptChanges = Annotated[
    bool,
    typer.Option("--accept-changes", help="Continue although your code, data or environment has changed."),
]
