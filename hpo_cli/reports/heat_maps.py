"""Heat maps of final scores by classifier and variant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import Normalize, to_hex, to_rgb

from hpo_cli.reports.canvas import RC_PARAMS, RenderedFigure, create_panel_grid, finalize_figure, wrap_text
from hpo_cli.reports.groups import MEASURE_LABELS, SeedGroup
from hpo_cli.reports.keys import drop_keys, get_section, group_by
from hpo_cli.reports.labels import format_settings, get_component_name, list_varying_keys
from hpo_cli.reports.tables import format_cell
from hpo_cli.utils.confidence_intervals import compute_mean_interval

_CAPTION = "Mean over n seeds, with the half-width of its 95% t-interval. Brighter is better."
_AXIS_SECTIONS = ("classifier", "variant", "margin", "weight")


class HeatMapCell(NamedTuple):
    lines: Sequence[str]
    background: str
    text_color: str


class HeatMap(NamedTuple):
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[tuple[str, str], HeatMapCell]


def build_heat_maps(task: Sequence[SeedGroup]) -> Iterator[HeatMap]:
    """Yield a heat map per measure and set of methods that differ only in classifier and variant.

    All heat maps of one measure share a color scale.
    """
    for measure, measure_label in MEASURE_LABELS.items():
        variants = [
            group
            for group in task
            if group.method.settings.get("variant") and len(group.get_final_scores(measure))
        ]
        means = [group.get_final_scores(measure).mean() for group in variants]
        normalize = Normalize(min(means, default=0), max(means, default=0))
        colormap = matplotlib.colormaps["viridis" if measure == "return" else "viridis_r"]
        keys = list_varying_keys([group.method.settings for group in variants])
        margin_keys = [key for key in keys if key.startswith("margin.") and key != "margin.name"]
        title_keys = [key for key in keys if get_section(key) not in _AXIS_SECTIONS]
        for groups in group_by(variants, lambda group: drop_keys(group.method.settings, *_AXIS_SECTIONS)):
            cells = {}
            for group in groups:
                settings, score = (
                    group.method.settings,
                    compute_mean_interval(group.get_final_scores(measure)),
                )
                margin = format_settings({key: settings[key] for key in margin_keys if key in settings})
                row, column = (
                    str(get_component_name(settings, "classifier")),
                    f"{settings['variant']} {margin}".strip(),
                )
                interval = [f"±{format_cell(score.high - score.value)}"] if score.n > 1 else []
                color = colormap(normalize(score.value))
                cells[row, column] = HeatMapCell(
                    [format_cell(score.value), *interval, f"n={score.n}"],
                    to_hex(color),
                    "black" if color[1] > 0.55 else "white",
                )
            rows, columns = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
            if len(rows) > 1 and len(columns) > 1:
                detail = format_settings({key: settings[key] for key in title_keys if key in settings})
                title = f"{task[0].task.label}: final {measure_label}" + (f", {detail}" if detail else "")
                yield HeatMap(title, rows, columns, cells)


def draw_heat_maps(name: str, title: str, heat_maps: Sequence[HeatMap]) -> RenderedFigure:
    """Render `heat_maps` as the panels of one figure, whose file name stem is `name`."""
    with matplotlib.rc_context(RC_PARAMS):
        figure, all_axes = create_panel_grid(len(heat_maps), title, "", row_inches=3.0)
        for axes, heat_map in zip(all_axes, heat_maps, strict=True):
            image = np.ones((len(heat_map.rows), len(heat_map.columns), 3))
            for (row, column), cell in heat_map.cells.items():
                y, x = heat_map.rows.index(row), heat_map.columns.index(column)
                image[y, x] = to_rgb(cell.background)
                axes.text(
                    x, y, "\n".join(cell.lines), color=cell.text_color, ha="center", va="center", fontsize=7
                )
            axes.imshow(image, aspect="auto")
            axes.set_xticks(range(len(heat_map.columns)), [wrap_text(text, 11) for text in heat_map.columns])
            axes.set_yticks(range(len(heat_map.rows)), [wrap_text(text, 16) for text in heat_map.rows])
            axes.set_title(wrap_text(heat_map.title, 40))
            axes.spines[:].set_visible(False)
        return finalize_figure(figure, name, title, _CAPTION, heat_maps)
