"""The table of finished runs, and its groups of runs that differ only in their seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpo_cli.reports.keys import (
    FlatSettings,
    drop_keys,
    group_by,
    select_method_settings,
    select_task_settings,
)
from hpo_cli.reports.labels import GAME_KEYS, build_method_labels, build_task_labels
from hpo_cli.reports.results import Curve, RunResult
from hpo_cli.settings.identity import to_canonical_json
from hpo_cli.settings.objective import VARIANTS

CLASSIFIERS = ("ratio", "log", "root", "sub", "square")
MEASURE_LABELS = {"return": "return", "l1": "L1 distance", "spent": "budget used"}
_GROUP_COLUMNS = ["task_key", "method_key"]


@dataclass(frozen=True)
class LabeledTask:
    label: str
    settings: FlatSettings

    @property
    def suite(self) -> str:
        """A key that is equal for tasks that differ only in the game."""
        return to_canonical_json(drop_keys(self.settings, *GAME_KEYS, "env.digest"))


@dataclass(frozen=True)
class LabeledMethod:
    label: str
    settings: FlatSettings


@dataclass(frozen=True)
class SeedGroup:
    """The runs of one method on one task."""

    task: LabeledTask
    method: LabeledMethod
    results: Sequence[RunResult]  # sorted by seed

    def get_final_scores(self, measure: str) -> np.ndarray:
        """Return the `[seed]` final scores of the runs that have `measure`."""
        return np.array([result.finals[measure] for result in self.results if measure in result.finals])

    def get_curves(self, measure_or_tag: str) -> list[Curve]:
        """Return the curve of each run that has `measure_or_tag`."""
        return [curve for result in self.results if (curve := result.get_curve(measure_or_tag))]


def build_run_table(results: Iterable[RunResult]) -> pd.DataFrame:
    """Return a row per result, in order. Both reports and `load_runs` are built on this table.

    The columns are `result`, the canonical JSON `task_key` and `method_key`, and their labels `task` and
    `method`.
    """
    rows = [
        (
            result,
            to_canonical_json(select_task_settings(result.settings)),
            to_canonical_json(select_method_settings(result.settings)),
        )
        for result in results
    ]
    runs = pd.DataFrame(rows, columns=["result", *_GROUP_COLUMNS], dtype=object)
    distinct_settings = [result.settings for result in runs.drop_duplicates(_GROUP_COLUMNS)["result"]]
    return runs.assign(
        task=runs["task_key"].map(build_task_labels(distinct_settings)),
        method=runs["method_key"].map(build_method_labels(distinct_settings)),
    )


def group_results(results: Iterable[RunResult]) -> list[SeedGroup]:
    """Group `results` by task and method, with the methods in display order."""
    groups = []
    for _, runs in build_run_table(results).groupby(_GROUP_COLUMNS, sort=False):
        first = runs.iloc[0]
        groups.append(
            SeedGroup(
                LabeledTask(first["task"], select_task_settings(first["result"].settings)),
                LabeledMethod(first["method"], select_method_settings(first["result"].settings)),
                sorted(runs["result"], key=lambda result: str(result.settings["seed"]).zfill(20)),
            )
        )
    return sorted(groups, key=lambda group: (get_display_order(group.method.settings), group.method.label))


def get_display_order(settings: FlatSettings) -> list[int]:
    """Return a sort key for the paper's order of methods, which keeps colors consistent across figures."""
    orders = {
        "agent.name": ("hpo", "tabular", "ppo", "a2c"),
        "classifier.name": CLASSIFIERS,
        "variant": VARIANTS,
    }
    return [[*order, settings.get(key)].index(settings.get(key)) for key, order in orders.items()]


def group_by_task(groups: Sequence[SeedGroup]) -> list[list[SeedGroup]]:
    """Return the groups of each task, sorted by task label."""
    return sorted(group_by(groups, lambda group: group.task.settings), key=lambda task: task[0].task.label)


def sort_by_score(groups: Sequence[SeedGroup], measure: str) -> list[SeedGroup]:
    """Return the groups that have `measure`, best first. Only for "return" is a higher value better."""
    sign = -1 if measure == "return" else 1
    scored = [group for group in groups if len(group.get_final_scores(measure))]
    return sorted(scored, key=lambda group: sign * group.get_final_scores(measure).mean())
