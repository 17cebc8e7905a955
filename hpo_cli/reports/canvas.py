"""Matplotlib helpers shared by all figures: style, panel grid, and PNG and PDF encoding. Needs no display."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from hpo_cli.utils.formatting import escape_unprintable

RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.autolayout": False,  # overrides the user's matplotlibrc
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # TrueType, which journals require
}
PANEL_INCHES = (3.3, 2.5)
_DPI = 200


class RenderedFigure(NamedTuple):
    name: str  # the file name stem
    title: str
    caption: str
    png: bytes
    pdf: bytes
    tiles: Sequence[Any]  # a `Tile` or `HeatMap` per panel, for the HTML page


def wrap_text(text: str, width: int) -> str:
    """Wrap `text` to `width` characters and escape `$`, which starts math mode in Matplotlib."""
    return textwrap.fill(escape_unprintable(text), width).replace("$", r"\$")


def create_panel_grid(
    panel_count: int,
    title: str,
    warning: str,
    row_inches: float,
    column_count: int | None = None,
    has_legend: bool = True,
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `panel_count` axes. `has_legend` reserves space for a legend on the right."""
    column_count = column_count or (2 if panel_count == 4 else min(panel_count, 3))
    row_count = math.ceil(panel_count / column_count)
    width = PANEL_INCHES[0] * column_count + (1.9 if has_legend else 0.6)
    heading = "\n".join(wrap_text(text, int(width * 12)) for text in (title, warning) if text)
    height = row_inches * row_count + 0.6 + 0.2 * heading.count("\n")
    figure = Figure((width, height), _DPI, layout="constrained")
    figure.suptitle(heading, fontsize=10, fontweight="bold")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def finalize_figure(
    figure: Figure, name: str, title: str, caption: str, tiles: Sequence[Any]
) -> RenderedFigure:
    """Add `caption` to `figure`, compute its layout, and encode it as PNG and PDF."""
    figure.supxlabel(wrap_text(caption, int(figure.get_figwidth() * 15)), fontsize=8, color="#444444")
    # With a layout engine attached, each `savefig` would draw the figure twice.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    png, pdf = encode_figure(figure, "png"), encode_figure(figure, "pdf", metadata={"CreationDate": None})
    return RenderedFigure(name, title, caption, png, pdf, tiles)


def encode_figure(figure: Figure, file_format: str, **savefig_options: Any) -> bytes:
    """Return `figure` as the contents of a `file_format` file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=_DPI, **savefig_options)
    return buffer.getvalue()
