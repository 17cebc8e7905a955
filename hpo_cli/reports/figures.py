"""Line plots, rendered both as one figure for publication and as separate tiles for the HTML page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from hpo_cli.reports.canvas import (
    PANEL_INCHES,
    RC_PARAMS,
    RenderedFigure,
    create_panel_grid,
    encode_figure,
    finalize_figure,
    wrap_text,
)
from hpo_cli.reports.keys import group_by
from hpo_cli.reports.results import Curve
from hpo_cli.utils.confidence_intervals import compute_half_width

Style = dict[str, Any]
Range = tuple[float, float]

# The Okabe-Ito palette, with gray instead of yellow. Markers and dashes distinguish lines in grayscale.
STYLES: list[Style] = [
    {"color": "#0072B2", "marker": "o", "markevery": (0.02, 0.25)},
    {"color": "#D55E00", "marker": "s", "markevery": (0.07, 0.25)},
    {"color": "#009E73", "marker": "^", "markevery": (0.12, 0.25)},
    {"color": "#E69F00", "marker": "v", "markevery": (0.17, 0.25)},
    {"color": "#CC79A7", "marker": "D", "markevery": (0.22, 0.25)},
    {"color": "#000000", "dashes": (4, 1.5)},
    {"color": "#777777", "dashes": (1, 1)},
    {"color": "#56B4E9", "dashes": (4, 1, 1, 1)},
]
# Values on a logarithmic axis are clipped to this minimum.
LOG_AXIS_MIN = 1e-16
# Characters per line that fit within the width of a panel.
_TITLE_WIDTH, _LEGEND_WIDTH = 32, 28


class Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Curve]]  # a curve for each seed, by label
    axis_group: str = ""  # panels with the same group and axis labels share axis limits
    is_logarithmic: bool = False
    is_x_count: bool = True  # x is a count that starts at 0
    threshold: float | None = None  # the y of a horizontal line


class Tile(NamedTuple):
    """One panel as an image. The page renders its title and legend as text, for small screens."""

    title: str
    png: bytes
    legend: Mapping[str, Style]


def align_curves(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate `curves` on the union of their x. Return it and `[curve, x]` values, NaN out of range."""
    all_x = np.unique(np.concatenate([x for x, _ in curves]))
    return all_x, np.array([np.interp(all_x, x, y, left=np.nan, right=np.nan) for x, y in curves])


def draw_curves(
    name: str,
    title: str,
    panels: Sequence[Panel],
    *,
    warning: str = "",
    use_std: bool = False,
    column_count: int | None = None,
    caption: str | None = None,
    style_reference: Sequence[Panel] = (),
    footnote: str = "",
) -> RenderedFigure:
    """Plot the mean over seeds of each line in `panels`, with a band.

    Args:
        name: The file name stem.
        warning: A second line of the title.
        use_std: Draw bands of one standard deviation instead of 95% t-intervals.
        caption: Replaces the default caption for lines that are not means over seeds. Legends then omit `n`.
        style_reference: Panels of another figure, whose labels keep their line styles in this one.
        footnote: Appended to the caption in the PNG and PDF, which are read without the page.
    """
    styles = _assign_styles([*style_reference, *panels])[len(style_reference) :]
    limits = compute_shared_limits(panels, use_std)
    legends = [
        {
            label if caption else f"{label} (n={len(panel.lines[label])})": style
            for label, style in panel_styles.items()
        }
        for panel, panel_styles in zip(panels, styles, strict=True)
    ]
    caption = caption or _build_caption(
        [curves for panel in panels for curves in panel.lines.values()], use_std
    )
    if thresholds := {f"{panel.threshold:g}" for panel in panels if panel.threshold is not None}:
        caption += f" The horizontal red line is the threshold of {', '.join(sorted(thresholds))}."
    merged_legend = {text: style for legend in legends for text, style in legend.items()}
    has_one_legend = len({id(style) for style in merged_legend.values()}) == len(merged_legend) and all(
        legend.items() <= merged_legend.items() for legend in legends
    )
    with matplotlib.rc_context(RC_PARAMS):
        wrapped = ([wrap_text(text, _LEGEND_WIDTH) for text in legend] for legend in legends)
        legend_line_count = (
            0 if has_one_legend else max(len("\n".join(texts).splitlines()) for texts in wrapped)
        )
        figure, all_axes = create_panel_grid(
            len(panels), title, warning, 2.7 + 0.17 * legend_line_count, column_count, has_one_legend
        )
        tiles = []
        for axes, panel, panel_styles, legend, panel_limits in zip(
            all_axes, panels, styles, legends, limits, strict=True
        ):
            tile_axes = Figure(PANEL_INCHES).add_axes((0.19, 0.18, 0.765, 0.75))
            for target_axes in (axes, tile_axes):
                _draw_panel(target_axes, panel, panel_styles, panel_limits, use_std)
            tiles.append(Tile(panel.title, _encode_tile(tile_axes), legend))
            axes.set_title(wrap_text(panel.title, _TITLE_WIDTH))
            if legend and not has_one_legend:
                _add_legend_below(axes, legend)
        if merged_legend and has_one_legend:
            _add_legend(figure, merged_legend, 26, loc="outside right center")
        return finalize_figure(figure, name, title, f"{caption} {footnote}".strip(), tiles)._replace(
            caption=caption
        )


def _encode_tile(axes: Axes) -> bytes:
    """Encode a tile as PNG. All tiles have the same frame, unless long tick labels need a wider margin."""
    figure, frame, labels = axes.get_figure(), axes.get_position(), axes.yaxis.get_tightbbox()
    assert isinstance(figure, Figure)
    shift = max(0, 0.01 - labels.x0 / figure.bbox.width) if labels else 0
    axes.set_position((frame.x0 + shift, frame.y0, frame.width - shift, frame.height))
    return encode_figure(figure, "png")


def compute_shared_limits(panels: Sequence[Panel], use_std: bool) -> list[tuple[Range, Range] | None]:
    """Return each panel's x and y limits, which cover all panels of its `axis_group`, or None if empty."""
    limits: dict[int, tuple[Range, Range]] = {}
    for axis_group in group_by(panels, lambda panel: (panel.axis_group, panel.x_label, panel.y_label)):
        lines = [align_curves(curves) for panel in axis_group for curves in panel.lines.values()]
        if not lines:
            continue
        x = np.concatenate([x for x, _ in lines])
        x_range = (0, 1.02 * x.max() or 1) if axis_group[0].is_x_count else (x.min(), x.max())
        run_values = np.concatenate([values.ravel() for _, values in lines])
        low, high = np.nanmin(run_values), np.nanmax(run_values)
        if axis_group[0].is_logarithmic:
            y_range = (max(low, LOG_AXIS_MIN) / 3, max(high, LOG_AXIS_MIN) * 3)
        else:
            plotted = np.concatenate([_list_plotted_values(values, use_std) for _, values in lines])
            # With few seeds a band can be far wider than the data, so clip it to the range of the runs.
            y_min, y_max = max(np.nanmin(plotted), low), min(np.nanmax(plotted), high)
            padding = 0.05 * ((y_max if low >= 0 else y_max - y_min) or abs(y_max) or 1)
            y_range = (0 if low >= 0 else y_min - padding, y_max + padding)
        limits |= {id(panel): (x_range, y_range) for panel in axis_group}
    return [limits.get(id(panel)) for panel in panels]


def _list_plotted_values(values: np.ndarray, use_std: bool) -> np.ndarray:
    """Return the y values plotted for `[seed, x]` values: the band, or single runs where it is undefined."""
    if len(values) == 1:
        return values[0]
    return np.concatenate([*_compute_band(values, use_std), values[:, np.isnan(values).any(axis=0)].ravel()])


def _assign_styles(panels: Sequence[Panel]) -> list[dict[str, Style]]:
    """Return each panel's styles by label. A label keeps its style across panels unless that conflicts."""
    labels = list(dict.fromkeys(label for panel in panels for label in panel.lines))
    preferred = dict(zip(labels, STYLES, strict=False)) if len(labels) <= len(STYLES) else {}
    styles = []
    for panel in panels:
        panel_styles: dict[str, Style] = {}
        for label in sorted(panel.lines, key=lambda label: label not in preferred):
            candidates = [preferred[label], *STYLES] if label in preferred else STYLES
            panel_styles[label] = next(style for style in candidates if style not in panel_styles.values())
        preferred = panel_styles | preferred
        styles.append({label: panel_styles[label] for label in panel.lines})
    return styles


def _build_caption(lines: Sequence[Sequence[Curve]], use_std: bool) -> str:
    sentences = ["Mean over n seeds."]
    if any(len(curves) > 2 for curves in lines):
        sentences.append(f"Bands are {'one standard deviation' if use_std else '95% t-intervals'}.")
    if any(len(curves) == 2 for curves in lines):
        sentences.append("For n=2 a band spans the two runs.")
    if any(np.isnan(align_curves(curves)[1]).any() for curves in lines):
        sentences.append("Thin lines are single runs, where not every seed has data.")
    return " ".join(sentences)


def _draw_panel(
    axes: Axes, panel: Panel, styles: Mapping[str, Style], limits: tuple[Range, Range] | None, use_std: bool
) -> None:
    axes.set(xlabel=panel.x_label, ylabel=wrap_text(panel.y_label, 30))
    if not panel.lines or not limits:
        axes.text(0.5, 0.5, "no data", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    opacity = 0.15 if len(panel.lines) <= 4 else 0.09  # overlapping bands would obscure the lines
    for label, curves in panel.lines.items():
        x, values = align_curves(curves)
        if panel.is_logarithmic:
            values = values.clip(LOG_AXIS_MIN)
        mean, color = values.mean(axis=0), styles[label]["color"]
        has_all_seeds = ~np.isnan(mean)
        single_point_style: Style = {"marker": "o", "markevery": None} if has_all_seeds.sum() < 2 else {}
        axes.plot(x[has_all_seeds], mean[has_all_seeds], **styles[label] | single_point_style)
        if len(curves) > 1:
            axes.fill_between(x, *_compute_band(values, use_std), color=color, alpha=opacity, linewidth=0)
        if not has_all_seeds.all():
            is_near_gap = (
                np.convolve(~has_all_seeds, [1, 1, 1])[1:-1] > 0
            )  # so that the thin lines join the mean
            axes.plot(x, np.where(is_near_gap, values, np.nan).T, color=color, linewidth=0.4)
    if panel.threshold is not None:
        axes.axhline(panel.threshold, color="#B00020", linewidth=0.7, zorder=3)
    axes.set(yscale="log" if panel.is_logarithmic else "linear", xlim=limits[0], ylim=limits[1])
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=panel.is_x_count))
    if panel.is_x_count:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25, linewidth=0.5)


def _compute_band(values: np.ndarray, use_std: bool) -> tuple[np.ndarray, np.ndarray]:
    if len(values) == 2:  # the t-interval of two runs is 13 times as wide as their range
        return values.min(axis=0), values.max(axis=0)
    radius = values.std(axis=0, ddof=1) if use_std else compute_half_width(values)
    return values.mean(axis=0) - radius, values.mean(axis=0) + radius


def _add_legend(
    owner: Axes | Figure, legend: Mapping[str, Style], width: int, **position_options: Any
) -> None:
    handles = [Line2D([], [], **style) for style in legend.values()]
    owner.legend(handles, [wrap_text(text, width) for text in legend], frameon=False, **position_options)


def _add_legend_below(axes: Axes, legend: Mapping[str, Style]) -> None:
    """Add a legend at an offset in inches. A relative offset prevents the layout from converging."""
    transform = axes.transAxes + ScaledTranslation(0, -0.42, axes.figure.dpi_scale_trans)
    position_options = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": transform}
    _add_legend(axes, legend, _LEGEND_WIDTH, fontsize=8, **position_options)
