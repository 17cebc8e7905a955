"""A run's throughput, and the time spent in each phase."""

from collections.abc import Iterator
from contextlib import contextmanager

from hpo_cli.protocols import State
from hpo_cli.utils.timing import Stopwatch

_EXCLUDED_PHASES = ("evaluation", "checkpoint")


class ThroughputMeter:
    """Derives throughput from a `Stopwatch`. A process's first iteration loads kernels, so it is excluded."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._excluded_seconds = 0.0
        self._excluded_steps = 0

    @contextmanager
    def exclude_time(self) -> Iterator[None]:
        """Count the block's duration in `seconds`, but in no phase and not in the throughput."""
        phases = self._stopwatch.seconds
        before = dict(phases)
        self._stopwatch.record_lap("other")  # discards the start-up time
        start = sum(phases.values())
        yield
        self._stopwatch.record_lap("other")
        self._excluded_seconds += sum(phases.values()) - start
        phases.clear()
        phases.update(before)

    def exclude_steps(self, steps: int) -> None:
        """Exclude from the throughput the `steps` that were taken inside `exclude_time`."""
        self._excluded_steps += steps

    @property
    def seconds(self) -> float:
        return self._excluded_seconds + sum(self._stopwatch.seconds.values())

    def compute_steps_per_second(self, steps: int) -> float | None:
        """Return the throughput after `steps` in total, excluding evaluation and checkpoints."""
        seconds = sum(
            duration for phase, duration in self._stopwatch.seconds.items() if phase not in _EXCLUDED_PHASES
        )
        if steps > self._excluded_steps and seconds:
            return (steps - self._excluded_steps) / seconds
        return None

    def compute_phase_fractions(self) -> dict[str, float]:
        """Return each phase's fraction of the measured time."""
        total = sum(self._stopwatch.seconds.values())
        return {phase: duration / total for phase, duration in self._stopwatch.seconds.items() if duration}

    def state_dict(self) -> State:
        phases = dict(self._stopwatch.seconds)
        return {
            "phases": phases,
            "aside_seconds": self._excluded_seconds,
            "aside_steps": self._excluded_steps,
        }

    def load_state_dict(self, state: State) -> None:
        self._stopwatch.seconds.clear()
        self._stopwatch.seconds.update(state["phases"])
        self._excluded_seconds, self._excluded_steps = state["aside_seconds"], state["aside_steps"]
