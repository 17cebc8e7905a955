"""Prints an abridged report to the terminal."""

from pathlib import Path

from rich.console import Console

from hpo_cli.reports.render import Report
from hpo_cli.reports.tables import to_terminal
from hpo_cli.utils.formatting import escape_unprintable

MAX_ROWS = 42  # 20 HPO variants and a baseline, on two measures
# Wide enough that redirected output does not wrap.
NON_TERMINAL_WIDTH = 240


def print_report(report: Report, output_directory: Path) -> None:
    """Print the text and main tables of `report`, which was written to `output_directory`."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = NON_TERMINAL_WIDTH
    console.print(escape_unprintable(report.title), style="bold")
    for note in [*report.summary, *report.notes]:
        console.print(escape_unprintable(note), soft_wrap=not console.is_terminal)
    ranking_columns = {
        column for table in report.tables if table.name.startswith("ranking") for column in table.columns
    }
    for table in report.tables:
        omitted_count = len(table.rows) - MAX_ROWS
        is_redundant = (
            table.name == "scores"
            and omitted_count > 0
            and all(row[0] in ranking_columns for row in table.rows)
        )
        if is_redundant or table.is_collapsed:
            continue
        console.print(f"\n{escape_unprintable(table.title)}", style="bold")
        console.print(escape_unprintable(table.caption), style="dim")
        console.print(to_terminal(table._replace(rows=table.rows[:MAX_ROWS])))
        if omitted_count > 0:
            console.print(
                escape_unprintable(
                    f"... and {omitted_count} more rows in {output_directory / table.name}.csv"
                ),
                soft_wrap=True,
            )
    console.print(
        "\n" + escape_unprintable(f"Full report: {output_directory / 'report.html'}"), soft_wrap=True
    )
