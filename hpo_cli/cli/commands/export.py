"""`hpo export`."""

from pathlib import Path
from typing import Annotated

import typer

from hpo_cli.cli.commands.options import (
    AcceptChanges,
    AllowImport,
    Checkpoint,
    CheckpointOption,
    RunDirectory,
)
from hpo_cli.errors import UsageError


def run_command(
    run_directory: RunDirectory,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .pt2 (torch.export) or .onnx file.")],
    checkpoint: CheckpointOption = Checkpoint.latest,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file at --out.")] = False,
    allow_import: AllowImport = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Export a policy that runs without hpo, mapping a batch of raw observations to greedy actions."""
    if out.suffix.lower() not in (".pt2", ".onnx") or out.is_dir():
        raise UsageError(f"--out must name a file that ends in .pt2 or .onnx, not {out}.")
    from hpo_cli.cli.progress import print_message
    from hpo_cli.inference.export import export_policy
    from hpo_cli.inference.policy import Policy
    from hpo_cli.runs.layout import write_output_file
    from hpo_cli.runs.loading import load_agent

    saved_agent = load_agent(run_directory, checkpoint.value, allow_import, accept_changes=accept_changes)
    export = export_policy(Policy(saved_agent, greedy=True, seed=0), out.suffix.lower())
    write_output_file(export.content, out, overwrite)
    print_message(f"Wrote {out}, after comparing its actions with the policy's. Its inputs, in order:")
    for spec in export.inputs:
        shape = ", ".join(map(str, ["batch", *spec.shape]))
        print_message(f"  {spec.name}: {spec.dtype} [{shape}]")
