"""The part of a finished run that reports use: settings, code digests, final scores and binned curves."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from hpo_cli.envs.tasks import MDP
from hpo_cli.errors import UsageError
from hpo_cli.reports.privacy import redact_settings
from hpo_cli.runs.csv_logs import read_episodes, read_metrics, verify_log_integrity
from hpo_cli.runs.directory import read_config
from hpo_cli.runs.layout import INITIAL
from hpo_cli.runs.provenance import Code, read_code, read_provenance
from hpo_cli.runs.summary import Summary
from hpo_cli.utils.dicts import flatten_dict

CURVE_POINT_COUNT = 100

Curve = tuple[list[float], list[float]]  # x in the budget's unit, and y


class RunResult(BaseModel):
    """The contents of a record. Field names are stored keys.

    `finals` and `curves` are keyed by measure: "return", and on a finite MDP "l1", the L1 distance. A run
    with `stop_at` also has the final score "spent", the budget that it used.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal[2] = 2
    settings: dict[str, JsonValue]  # flat, with the backend that was used
    code: Code | None = None
    seconds: Annotated[float, Field(ge=0)]
    finals: dict[str, float]
    curves: dict[str, Curve]
    metrics: dict[str, Curve] = {}  # the scalars selected with --metric, by tag
    profile: dict[str, Curve] = {}  # the loss against the ratio, for a "positive" and a "negative" label

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if missing := {"env.name", "agent.name", "seed", "steps", "episodes"} - set(self.settings):
            raise ValueError(f"the setting {min(missing)} is missing")
        curves = [*self.curves.values(), *self.metrics.values(), *self.profile.values()]
        if any(len(x) != len(y) or not x or x != sorted(x) for x, y in curves):
            raise ValueError("a curve needs sorted x values and one y value for each")
        return self

    def get_curve(self, measure_or_tag: str) -> Curve | None:
        """Return the curve of a measure or a logged tag, or None if there is none."""
        return self.curves.get(measure_or_tag) or self.metrics.get(measure_or_tag)

    def agrees_with(self, other: RunResult) -> bool:
        """Return True if the return curves and final scores match. Other curves depend on `log.every`."""
        return (
            self.curves.get("return") == other.curves.get("return")
            and self.finals.keys() == other.finals.keys()
            and all(math.isclose(self.finals[key], other.finals[key], rel_tol=1e-6) for key in self.finals)
        )


def validate_result(fields: object) -> RunResult:
    """Return `fields` as a `RunResult`, or raise `UsageError` with the first validation error."""
    try:
        return RunResult.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise UsageError(": ".join([*map(str, first_error["loc"]), first_error["msg"]])) from None


def read_run_settings(run_directory: Path, summary: Summary | None) -> dict[str, Any]:
    """Return a run's redacted flat settings, plus its backend, input digests and earlier budgets."""
    settings = flatten_dict(read_config(run_directory))
    if summary and summary.backend:
        settings["backend"] = summary.backend
    if settings.get("env.name") == "mdp":  # the file's contents identify the task, not its name
        settings["env.digest"] = _compute_file_digest(run_directory / MDP)
    if origin := settings.get("init_from"):  # different checkpoints may share a path
        settings["init_from"] = f"{origin} ({_compute_file_digest(run_directory / INITIAL)})"
    provenance = read_provenance(run_directory)
    if provenance and provenance.earlier_budgets:  # an extended run followed different schedules
        settings["extended_from"] = provenance.earlier_budgets
    return redact_settings(settings)


def summarize_run(run_directory: Path, summary: Summary, tags: Sequence[str] = ()) -> RunResult:
    """Read a finished run's logs into a `RunResult` that includes the logged scalars `tags`."""
    verify_log_integrity(run_directory, summary)
    settings, extra = read_run_settings(run_directory, summary), summary.model_extra or {}
    by_episodes = settings.get("steps") is None
    budget = settings.get("episodes" if by_episodes else "steps")
    if not isinstance(budget, int) or budget < 1:
        raise UsageError("config.yaml has no budget.")

    finals = {"return": summary.final_return, "l1": extra.get("l1")}
    if settings.get("stop_at") is not None:
        budget = finals["spent"] = min(budget, summary.episodes if by_episodes else summary.steps)
    logged = read_metrics(run_directory) if tags or finals["l1"] is not None else {}

    def get_points(tag: str) -> tuple[np.ndarray, np.ndarray]:
        rows = logged[tag][np.isfinite(logged[tag][:, 2])] if tag in logged else np.empty((0, 3))
        return rows[:, int(by_episodes)].clip(max=budget), rows[:, 2]

    curves = {}
    if len(episodes := read_episodes(run_directory)):
        x = np.arange(1, len(episodes) + 1) if by_episodes else episodes["step"]
        curves["return"] = _bin_curve(x, episodes["return"], budget)
    if finals["l1"] is not None and "exact/l1" in logged:
        curves["l1"] = _downsample_curve(*get_points("exact/l1"))
    metrics = {tag: _bin_curve(*points, budget) for tag in tags if len((points := get_points(tag))[0])}
    return validate_result(
        {
            "settings": settings,
            "code": read_code(run_directory),
            "seconds": round(summary.seconds, 2),
            "finals": {measure: value for measure, value in finals.items() if value is not None},
            "curves": curves,
            "metrics": metrics,
            "profile": _compress_profile(extra.get("objective_profile")),
        }
    )


def _compute_file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]


def _bin_curve(x: np.ndarray, values: np.ndarray, budget: int) -> Curve:
    """Average `values` in `CURVE_POINT_COUNT` equal bins of `budget`. Each x is the right edge of a bin."""
    bins = np.ceil(x * CURVE_POINT_COUNT / budget).clip(0, CURVE_POINT_COUNT).astype(int)
    counts = np.bincount(bins)
    nonempty_bins = counts.nonzero()[0]
    return _round_curve(
        nonempty_bins * budget / CURVE_POINT_COUNT,
        np.bincount(bins, values)[nonempty_bins] / counts[nonempty_bins],
    )


def _downsample_curve(x: np.ndarray, values: np.ndarray) -> Curve:
    if len(x) <= CURVE_POINT_COUNT:
        return _round_curve(x, values)
    grid = np.linspace(x[0], x[-1], CURVE_POINT_COUNT + 1)
    return _round_curve(grid, np.interp(grid, x, values))


def _round_curve(x: np.ndarray, values: np.ndarray, decimals: int = 2) -> Curve:
    return x.round(decimals).tolist(), [float(f"{value:.5g}") for value in values]


def _compress_profile(stored: Any) -> dict[str, Curve]:
    """Return a summary's `objective_profile` without its collinear points."""
    if not isinstance(stored, dict) or not {"ratio", "positive", "negative"} <= set(stored):
        return {}
    profile = {}
    for label in ("positive", "negative"):
        get_points = np.array([stored["ratio"], stored[label]], dtype=float)
        ratio, loss = get_points[:, np.isfinite(get_points).all(axis=0)]
        if len(ratio) > 1:
            slopes = np.diff(loss) / np.diff(ratio)
            is_breakpoint = np.r_[True, ~np.isclose(slopes[:-1], slopes[1:], rtol=1e-4, atol=1e-9), True]
            profile[label] = _round_curve(ratio[is_breakpoint], loss[is_breakpoint].round(9), decimals=4)
    return profile
