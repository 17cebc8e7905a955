"""Step 2: expand the swept overrides into one assignment per job."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, ValueType

from hpo_cli.config.compose import UserConfig
from hpo_cli.config.error_messages import convert_config_errors, format_value
from hpo_cli.config.overrides import SweepAssignment, check_job_count
from hpo_cli.config.schema import SEARCH_KEYS
from hpo_cli.errors import UsageError

_PREVIEW_SIZE = 50


def expand_sweep(config: UserConfig) -> list[SweepAssignment]:
    """Return the grid's assignments, or with `trials=N` a random search's. A single run has one, `{}`."""
    trial_count, search_seed = check_sweep_keys(config)
    if trial_count is None:
        return _expand_grid(config.swept_overrides)
    return list(_sample_trials(config.swept_overrides, trial_count, search_seed))


def sample_assignments(config: UserConfig) -> list[SweepAssignment]:
    """Return random assignments, to validate an external sweeper's search space before it starts."""
    rng = random.Random(0)
    return [
        {sweep.key_or_group: _sample_value(sweep, rng) for sweep in config.swept_overrides}
        for _ in range(_PREVIEW_SIZE)
    ]


def check_sweep_keys(config: UserConfig) -> tuple[int | None, int]:
    """Check the keys that control a sweep, and return the values of `trials` and `search_seed`."""
    for sweep in config.swept_overrides:
        key = sweep.key_or_group
        if sweep.is_hydra_override() or key in ("workers", *SEARCH_KEYS):
            raise UsageError(f"{key} cannot be swept; got {sweep.input_line}.")
        if not config.is_sweep:
            hint = f", or write a list as {key}=[...]" if "hidden" in key else ""
            raise UsageError(f"{sweep.input_line} gives several values. Add -m to run a job for each{hint}.")
    with convert_config_errors():
        user_values = config.get_user_values({})
    for key in ("workers", "trials"):
        if user_values.get(key) is not None and not config.is_sweep:
            raise UsageError(f"{key} applies only to a sweep. Add -m, or remove it.")
    if user_values.get("workers") is not None and config.launcher not in ("BasicLauncher", "SlurmLauncher"):
        raise UsageError("workers has no effect on this launcher. Remove workers, or hydra/launcher.")
    if user_values.get("trials") is None:
        if "search_seed" in user_values:
            raise UsageError("search_seed applies only to a random search. Add trials=N, or remove it.")
        return None, 0
    if config.sweeper != "BasicSweeper":
        raise UsageError("trials is for the built-in random search. Remove trials, or hydra/sweeper.")
    return (
        _convert_integer("trials", user_values["trials"], minimum=1),
        _convert_integer("search_seed", user_values.get("search_seed", 0), minimum=0),
    )


def _convert_integer(key: str, value: float, minimum: int) -> int:
    if type(value) not in (int, float) or value % 1 != 0 or value < minimum:
        raise UsageError(f"{key} must be an integer, {minimum} or more; got {format_value(value)}.")
    return int(value)


def _expand_grid(sweeps: Sequence[Override]) -> list[SweepAssignment]:
    axes = {sweep.key_or_group: _list_values(sweep) for sweep in sweeps}
    check_job_count(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _sample_trials(sweeps: Sequence[Override], trial_count: int, seed: int) -> Iterator[SweepAssignment]:
    """Yield each trial's sampled values on every combination of agent, environment and seed."""
    grid_sweeps = [sweep for sweep in sweeps if _is_grid_key(sweep.key_or_group)]
    sampled_sweeps = {sweep.key_or_group: sweep for sweep in sweeps if sweep not in grid_sweeps}
    if not sampled_sweeps:
        raise UsageError(
            "trials has nothing to sample. Give a list, or a range such as 'agent.gamma=interval(0.9,0.999)'."
        )
    grid = _expand_grid(grid_sweeps)
    check_job_count(trial_count * len(grid))
    for trial in range(trial_count):
        # One generator per trial and key, so that adding trials or keys does not change earlier samples.
        samples = {
            key: _sample_value(sweep, random.Random(f"{seed}/{trial}/{key}"))
            for key, sweep in sampled_sweeps.items()
        }
        yield from (assignment | samples for assignment in grid)


def _is_grid_key(key: str) -> bool:
    return key in ("seed", "env", "agent") or key.startswith("env.")


def _list_values(sweep: Override) -> list[Override]:
    if sweep.is_interval_sweep():
        hint = "List its values" if _is_grid_key(sweep.key_or_group) else "Add trials=N to sample from it"
        raise UsageError(f"{sweep.input_line} is a continuous range. {hint}.")
    if not (values := list(sweep.sweep_iterator())):
        raise UsageError(f"{sweep.input_line} has no values, so the sweep would be empty.")
    return [_replace_value(sweep, value) for value in values]


def _sample_value(sweep: Override, rng: random.Random) -> Override:
    interval = sweep.value()
    if not isinstance(interval, IntervalSweep):
        values = _list_values(sweep)
        return values[int(rng.random() * len(values))]
    low, high = interval.start, interval.end
    assert low is not None and high is not None
    is_log, is_integer = "log" in interval.tags, isinstance(low, int)
    if interval.tags - {"log"} or not (0 if is_log else -math.inf) < low < high < math.inf:
        raise UsageError(f"{sweep.input_line}: write interval(low,high), or tag(log,...) of one above 0.")
    exclusive_high, fraction = high + is_integer, rng.random()
    value = low * (exclusive_high / low) ** fraction if is_log else low + (exclusive_high - low) * fraction
    if is_integer:
        return _replace_value(sweep, math.floor(value))
    # Round, to keep run names short. At least 200 distinct values remain in the interval.
    resolution = (min(value, high - low) if is_log else high - low) / 200
    return _replace_value(sweep, min(max(round(value, -math.floor(math.log10(resolution))), low), high))


def _replace_value(sweep: Override, value: Any) -> Override:
    return replace(sweep, value_type=ValueType.ELEMENT, _value=value)
