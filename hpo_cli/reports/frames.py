"""`hpo_cli.load_runs`: runs and records as a pandas DataFrame."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from hpo_cli.reports.groups import build_run_table
from hpo_cli.reports.keys import FlatSettings, to_cli_key
from hpo_cli.reports.loading import load_results
from hpo_cli.runs.status import inspect_run
from hpo_cli.utils.formatting import parse_path

_LEADING_COLUMNS = ["path", "status", "task", "method", "seed", "final_return", "final_l1", "eval_return"]
_TRAILING_COLUMNS = ["steps_done", "episodes_done", "seconds", "problem"]


def load_runs(*folders: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a row for each run or record under the directories `folders` (default: `outputs`).

    Settings have their command-line names: `env`, `classifier`, `agent.gamma`. Scores are NaN unless `status`
    is "finished". `task` and `method` are the labels that reports use, so rows that share both differ only in
    their seed. A run and its own record are one row.
    """
    loaded = load_results([parse_path(directory) for directory in folders or ["outputs"]])
    finished_runs = build_run_table(loaded.results.values())
    rows = [
        _build_row(path, "finished", run.result.settings)
        | {"task": run.task, "method": run.method, "seconds": run.result.seconds}
        | {"final_return": run.result.finals.get("return"), "final_l1": run.result.finals.get("l1")}
        for path, run in zip(loaded.results, finished_runs.itertuples(), strict=True)
    ]
    rows += [
        _build_row(run.path, run.state, run.settings) | {"problem": run.reason} for run in loaded.excluded
    ]
    frame = pd.DataFrame(sorted(rows, key=lambda row: str(row["path"])))
    setting_columns = [column for column in frame if column not in _LEADING_COLUMNS + _TRAILING_COLUMNS]
    frame = frame.reindex(columns=[*_LEADING_COLUMNS, *setting_columns, *_TRAILING_COLUMNS])
    return frame.astype(dict.fromkeys(["final_return", "final_l1", "eval_return", "seconds"], float))


def _build_row(path: Path, status: str, settings: FlatSettings) -> dict[str, Any]:
    row = {"path": str(path), "status": status} | {to_cli_key(key): value for key, value in settings.items()}
    if path.is_dir() and (summary := inspect_run(path).summary):
        row |= {"steps_done": summary.steps, "episodes_done": summary.episodes, "seconds": summary.seconds}
        if status == "finished" and summary.evaluation:
            row["eval_return"] = summary.evaluation.mean
    return row
