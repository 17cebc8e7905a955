"""Selects the lines of each panel in a report's figures."""

from collections.abc import Iterator, Sequence
from itertools import batched, product

import numpy as np

from hpo_cli.reports.comparisons import select_primary_measure
from hpo_cli.reports.figures import STYLES, Panel
from hpo_cli.reports.groups import MEASURE_LABELS, SeedGroup, sort_by_score
from hpo_cli.reports.keys import drop_keys, get_budget_unit, group_by
from hpo_cli.reports.labels import format_objective
from hpo_cli.reports.results import Curve
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.run import OBJECTIVE_PARTS

MAX_LINES = len(STYLES)
# Ranges of the probability ratio: the one that contains typical margins, and all stored values.
_NARROW_RANGE, _FULL_RANGE = (0.5, 1.5), (0.0, np.inf)

Subsets = list[tuple[str, Sequence[SeedGroup]]]  # a title suffix and the groups of each panel


def build_curve_panels(task: Sequence[SeedGroup], tags: Sequence[str]) -> Iterator[Panel]:
    """Yield a panel per measure, then one per tag. With `tags`, the first measure selects the methods."""
    # Tasks that differ only in their budget share axis limits, so that they can be compared.
    axis_group = to_canonical_json(drop_keys(task[0].task.settings, "steps", "episodes", "stop_at"))
    for same_unit in group_by(task, lambda group: get_budget_unit(group.results[0].settings)):
        unit = get_budget_unit(same_unit[0].results[0].settings)
        measures = [
            measure for measure in MEASURE_LABELS if any(group.get_curves(measure) for group in same_unit)
        ]
        for measure in measures[:1] if tags else measures:
            groups = [group for group in same_unit if group.get_curves(measure)]
            ranking_measure = select_primary_measure(groups) if measure == "return" else measure
            for title_suffix, subset in _limit_line_count(groups, ranking_measure):
                for key in [*measures, *tags] if tags else [measure]:
                    lines = {
                        group.method.label: curves for group in subset if (curves := group.get_curves(key))
                    }
                    y_label = MEASURE_LABELS.get(key, key)
                    title = task[0].task.label + title_suffix
                    if len(measures) + len(tags) > 1:
                        title += f" ({y_label})"
                    is_logarithmic = key == "l1" and unit == "policy iterations"
                    yield Panel(title, unit, y_label, lines, axis_group, is_logarithmic)


def build_objective_panels(groups: Sequence[SeedGroup]) -> Iterator[Panel]:
    """Yield the loss as a function of the ratio, for each label. Skip a single built-in objective."""
    methods = [
        same_method[0]
        for same_method in group_by(filter(get_loss_profile, groups), lambda group: group.method.label)
    ]
    line_names: dict[str, str] = {}  # by the label of the first method with each distinct profile
    distinct = []
    for same_objective in group_by(methods, lambda group: format_objective(group.method.settings)):
        by_profile = group_by(same_objective, get_loss_profile)
        is_shared = len(by_profile) == 1 < len(same_objective)
        for group, *_ in by_profile:
            method = group.method
            line_names[method.label] = format_objective(method.settings) if is_shared else method.label
            distinct.append(group)
    has_custom_function = any(
        group.method.settings.get(f"{part}.fn") for group in distinct for part in OBJECTIVE_PARTS
    )
    if len(distinct) < 2 and not has_custom_function:
        return
    subsets = _split_by_variant(distinct) or [
        ("", batch) for batch in batched(distinct, MAX_LINES, strict=False)
    ]
    ranges = {"": _NARROW_RANGE} | ({", far from 1": _FULL_RANGE} if len(subsets) == 1 else {})
    for (title_suffix, subset), range_suffix, label in product(subsets, ranges, ("positive", "negative")):
        lines = {
            line_names[group.method.label]: [_center_profile(curve, *ranges[range_suffix])]
            for group in subset
            if (curve := get_loss_profile(group).get(label))
        }
        title = f"{label} label{title_suffix}{range_suffix}"
        axis_labels = "ratio of new to old probability", "change in loss"
        yield Panel(title, *axis_labels, lines, axis_group=range_suffix, is_x_count=False)


def get_loss_profile(group: SeedGroup) -> dict[str, Curve]:
    """Return the first stored `RunResult.profile` in `group`, or an empty dict."""
    return next((result.profile for result in group.results if result.profile), {})


def _center_profile(curve: Curve, low: float, high: float) -> Curve:
    """Resample `curve` on `[low, high]` and shift it to 0 at a ratio of 1: a constant has no gradient."""
    ratios, losses = curve
    x = np.linspace(max(low, ratios[0]), min(high, ratios[-1]), 101)
    return x.tolist(), (np.interp(x, ratios, losses) - np.interp(1, ratios, losses)).tolist()


def _limit_line_count(groups: Sequence[SeedGroup], measure: str) -> Subsets:
    """Split more than `MAX_LINES` groups by variant if that suffices, and otherwise keep the best."""
    if len(groups) <= MAX_LINES:
        return [("", groups)]
    if subsets := _split_by_variant(groups):
        return subsets
    if not (best := sort_by_score(groups, measure)[:MAX_LINES]):
        return [(f": {MAX_LINES} of {len(groups)} methods, none with a score", groups[:MAX_LINES])]
    return [(f": the best {len(best)} of {len(groups)}", best)]


def _split_by_variant(groups: Sequence[SeedGroup]) -> Subsets:
    """Return a subset per variant, each with all baselines, or none if that is needless or insufficient."""
    baselines = [group for group in groups if not group.method.settings.get("variant")]
    variants = group_by(
        (group for group in groups if group.method.settings.get("variant")),
        lambda group: group.method.settings["variant"],
    )
    if len(groups) <= MAX_LINES or max(map(len, variants), default=0) + len(baselines) > MAX_LINES:
        return []
    return [(f", {variant[0].method.settings['variant']}", variant + baselines) for variant in variants]
