"""`hpo play`."""

from pathlib import Path
from typing import Annotated

import typer

from hpo_cli.cli.commands.options import (
    AcceptChanges,
    AllowImport,
    Checkpoint,
    CheckpointOption,
    Greedy,
    RunDirectory,
    Seed,
)
from hpo_cli.errors import UsageError


def run_command(
    run_directory: RunDirectory,
    out: Annotated[Path, typer.Option(metavar="FILE.gif", help="The output file.")],
    steps: Annotated[int, typer.Option(min=1, max=5000, help="The number of frames, across episodes.")] = 300,
    fps: Annotated[int, typer.Option(min=1, max=50, help="Frames per second.")] = 10,
    greedy: Greedy = False,
    seed: Seed = None,
    checkpoint: CheckpointOption = Checkpoint.latest,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a different file at --out.")
    ] = False,
    allow_import: AllowImport = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Record a saved policy's episodes as a GIF."""
    if out.suffix.lower() != ".gif" or out.is_dir():
        raise UsageError(f"--out must name a file that ends in .gif, not {out}.")
    from hpo_cli.agents.devices import use_one_thread
    from hpo_cli.inference.video import record_gif
    from hpo_cli.runs.layout import write_output_file
    from hpo_cli.runs.loading import load_agent
    from hpo_cli.training.progress import Score
    from hpo_cli.utils.rendering import select_headless_backend

    select_headless_backend()
    saved_agent = load_agent(run_directory, checkpoint.value, allow_import, accept_changes=accept_changes)
    use_one_thread()
    seed = saved_agent.settings.seed if seed is None else seed
    gif, returns = record_gif(saved_agent, steps, fps, seed, greedy)
    write_output_file(gif, out, overwrite)
    print(f"Wrote {out}: {steps} steps.")
    if returns:
        score = Score(sum(returns) / len(returns), len(returns), greedy, seed, saved_agent.steps)
        print(f"Mean return {score}")
