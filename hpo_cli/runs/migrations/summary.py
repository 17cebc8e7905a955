"""Migration of `summary.json`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hpo_cli.runs.layout import CONFIG, EPISODES, METRICS
from hpo_cli.runs.scores import compute_final_return
from hpo_cli.utils.yaml_limits import check_yaml


def migrate_summary(fields: dict[str, Any], run_directory: Path) -> dict[str, Any]:
    """Return the contents of the `summary.json` in `run_directory` in format 2."""
    if fields.get("format") != 1:
        return fields
    summary = fields | {"format": 2}
    backfill_final_return(summary, run_directory)
    summary.setdefault("games", summary.get("backend"))  # hpo 0.2.1 had one backend for both
    if summary.get("status") == "finished" and "ended_by" not in summary:
        summary["ended_by"] = "convergence" if _has_ended_early(summary, run_directory) else "budget"
    return summary


def backfill_final_return(summary: dict[str, Any], run_directory: Path) -> None:
    """Set `final_return` in place. Format 1 left it null if no episode ended in the last tenth of a run."""
    if summary.get("status") != "finished" or summary.get("final_return") is not None:
        return
    # The integrity check reports a missing or damaged file. Only a budget in steps can leave the score null.
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary["final_return"] = compute_final_return(run_directory, summary["steps"], in_episodes=False)


def _has_ended_early(summary: dict[str, Any], run_directory: Path) -> bool:
    """In hpo 0.2.1, only the convergence of the tabular agent could end a run before its budget."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):  # `read_config` reports a damaged file
        check_yaml(run_directory / CONFIG)
        config = yaml.load((run_directory / CONFIG).read_bytes(), yaml.CSafeLoader)
        return bool(summary["steps"] < (config["steps"] or 0))
    return False


def find_format1_log_mismatch(
    summary: Mapping[str, Any], metrics: Mapping[str, np.ndarray], run_directory: Path
) -> tuple[str, str] | None:
    """Compare the CSV files of a finished run of hpo 0.2.1, which stored no checksums, with its summary.

    Returns:
        The name of a file that contradicts `summary` and how it was modified, or None.
    """
    evaluation = summary["evaluation"]
    if max((points[-1, 0] for points in metrics.values()), default=0) != summary["steps"]:
        return METRICS, "has lost rows"
    if evaluation and metrics.get(f"eval/{evaluation.mode}", [[0]])[-1][0] != evaluation.steps:
        return METRICS, "has lost rows"
    if summary["final_return"] is None:
        return None
    with suppress(ValueError, IndexError):
        for unit in ("steps", "episodes"):
            if summary["final_return"] == compute_final_return(
                run_directory, summary[unit], unit == "episodes"
            ):
                return None
    return EPISODES, "has been edited"
