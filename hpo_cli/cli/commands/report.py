"""`hpo report`."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Directories with runs or records.")
    ],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Output directory for the report.")
    ] = Path("outputs/report"),
    records_directory: Annotated[
        Path | None,
        typer.Option("--records", metavar="DIR", help="Also save a small JSON record of each run here."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="TAG", help="Also plot this scalar, such as policy/kl. Repeatable."),
    ] = None,
) -> None:
    """Compare runs with figures, tables and statistics."""
    from hpo_cli.cli.progress import print_message
    from hpo_cli.errors import UsageError
    from hpo_cli.reports.loading import load_results
    from hpo_cli.reports.records import write_record
    from hpo_cli.reports.render import write_report
    from hpo_cli.reports.report import build_report
    from hpo_cli.reports.terminal import print_report

    tags = list(dict.fromkeys(metrics or []))
    loaded = load_results(directories, tags)
    if not loaded.results and not loaded.excluded:
        raise UsageError(f"There are no runs or records under {', '.join(map(str, directories))}.")
    report = build_report(loaded, tags)
    write_report(report, output_directory)
    if records_directory:
        for result in loaded.finished.values():
            write_record(result, records_directory)
    print_report(report, output_directory)
    if records_directory:
        print_message(f"Records of {len(loaded.finished)} finished runs: {records_directory}")
