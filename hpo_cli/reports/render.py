"""Writes a report: HTML and Markdown, each figure as PNG and PDF, and each table as CSV and LaTeX."""

import base64
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from hpo_cli.errors import UsageError
from hpo_cli.reports.canvas import RenderedFigure
from hpo_cli.reports.tables import Table, escape_markdown, to_csv, to_latex, to_markdown
from hpo_cli.utils.formatting import escape_unprintable

# Lists the files of the previous report, which are the only ones that may be replaced or removed.
MANIFEST_NAME = ".report-files"


class Report(NamedTuple):
    title: str
    summary: Sequence[str]  # the main findings, one sentence each
    notes: Sequence[str]
    figures: Sequence[RenderedFigure]
    tables: Sequence[Table]

    def drop_empty_sections(self) -> Report:
        """Return a copy without the empty notes and tables."""
        notes, tables = list(filter(None, self.notes)), [table for table in self.tables if table.rows]
        return self._replace(notes=notes, tables=tables)


def write_report(report: Report, output_directory: Path) -> None:
    """Write the files of `report` to `output_directory`, replacing the previous report."""
    texts = {"report.html": _render_html(report), "report.md": _render_markdown(report)}
    for table in report.tables:
        texts |= {f"{table.name}.csv": to_csv(table), f"{table.name}.tex": to_latex(table)}
    files = {name: text.encode() for name, text in texts.items()}
    for figure in report.figures:
        files |= {f"{figure.name}.png": figure.png, f"{figure.name}.pdf": figure.pdf}
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for previous_file in _list_previous_files(output_directory, files):
            previous_file.unlink()
        (output_directory / MANIFEST_NAME).write_text("".join(f"{name}\n" for name in sorted(files)))
        for name, content in files.items():
            (output_directory / name).write_bytes(content)
    except OSError as error:
        raise UsageError(
            f"Cannot write the report to {output_directory}: {error.strerror}. Pass a different --out."
        ) from None


def _list_previous_files(output_directory: Path, new_names: Collection[str]) -> list[Path]:
    """Return the previous report's files. Raise `UsageError` if `new_names` would overwrite another file."""
    existing = {path.name: path for path in output_directory.iterdir()}
    previous_names = (
        existing[MANIFEST_NAME].read_text(errors="replace").splitlines() if MANIFEST_NAME in existing else []
    )
    if conflicts := [name for name in new_names if name in existing and name not in previous_names]:
        raise UsageError(
            f"{output_directory / conflicts[0]} is not from an earlier report, so nothing was written. "
            "Move it, or pass a different --out."
        )
    return [path for name, path in existing.items() if name in (*previous_names, MANIFEST_NAME)]


def _render_markdown(report: Report) -> str:
    blocks = [f"# {escape_markdown(report.title)}", *map(escape_markdown, [*report.summary, *report.notes])]
    blocks += [f"![{escape_markdown(figure.title)}]({figure.name}.png)" for figure in report.figures]
    for table in report.tables:
        blocks += [
            f"## {escape_markdown(table.title)}",
            escape_markdown(table.caption),
            to_markdown(table).strip(),
        ]
    return "\n\n".join(blocks) + "\n"


def _render_html(report: Report) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hpo_cli.reports", "."),
        autoescape=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template("page.html").render(report=report, str=str)
