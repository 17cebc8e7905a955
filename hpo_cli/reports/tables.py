"""Tables, and their conversion to terminal, Markdown, CSV and LaTeX output with all text escaped."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from hpo_cli.utils.formatting import escape_unprintable

Cell = str | int | float  # NaN is an empty cell

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # `\\` would parse these as its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Table(NamedTuple):
    name: str  # the file name stem
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    heading_column_count: int = 0  # leading columns that the HTML page shows as row-group headings
    is_collapsed: bool = False  # collapsed on the HTML page, and omitted in the terminal

    def get_numeric_mask(self) -> list[bool]:
        """Return, for each column, whether it contains numbers."""
        return [not isinstance(cell, str) for cell in self.rows[0]]

    def format_rows(self, escape: Callable[[str], str]) -> list[list[str]]:
        """Return the header and the rows as strings, with `escape` applied to each."""
        return [[escape(format_cell(cell)) for cell in row] for row in (self.columns, *self.rows)]


def format_cell(cell: Cell) -> str:
    """Format a cell, with at least three significant digits for a float."""
    if not isinstance(cell, float):
        return escape_unprintable(str(cell))
    if math.isnan(cell):
        return ""
    return f"{cell:.0f}" if 100 <= abs(cell) < 1e7 else f"{cell:#.3g}"


def format_list(names: Sequence[str], plural: str, max_count: int = 4) -> str:
    """Return `a, b and c`, or a count such as `12 methods` for more than `max_count` names."""
    if len(names) > max_count:
        return f"{len(names)} {plural}"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def escape_markdown(text: str) -> str:
    """Escape the characters of `text` that Markdown would interpret."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_unprintable(text))


def to_terminal(table: Table) -> RichTable:
    """Return `table` as a Rich table."""
    header, *rows = table.format_rows(str)
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for text, is_numeric in zip(header, table.get_numeric_mask(), strict=True):
        rich_table.add_column(Text(text), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        rich_table.add_row(*map(Text, row))
    return rich_table


def to_markdown(table: Table) -> str:
    """Return `table` as a Markdown table."""
    header, *rows = table.format_rows(escape_markdown)
    separator = ["--:" if is_numeric else "---" for is_numeric in table.get_numeric_mask()]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))


def to_csv(table: Table) -> str:
    """Return `table` as CSV at full precision. Text that looks like a formula gets a leading apostrophe."""

    def escape_cell(cell: Cell) -> Cell:
        if isinstance(cell, str):
            return re.sub(r"^(?=\s*[=+\-@])", "'", escape_unprintable(cell))
        return "" if math.isnan(cell) else cell

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        map(escape_cell, row) for row in (table.columns, *table.rows)
    )
    return buffer.getvalue()


def to_latex(table: Table) -> str:
    """Return `table` as a LaTeX `tabular` environment."""
    header, *rows = (
        " & ".join(row) + r" \\" for row in table.format_rows(lambda text: text.translate(_LATEX_ESCAPES))
    )
    alignment = "".join("r" if is_numeric else "l" for is_numeric in table.get_numeric_mask())
    lines = [
        f"% {escape_unprintable(table.caption)}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        header,
        r"\hline",
    ]
    return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", ""])
