"""Wall-clock time by phase of training."""

from collections import defaultdict
from time import perf_counter


class Stopwatch:
    """Accumulates seconds by phase, with an overhead low enough for the minibatch loop."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._last_lap_time = perf_counter()

    def record_lap(self, phase: str) -> None:
        """Add the time since the previous lap to `phase`."""
        now = perf_counter()
        self.seconds[phase] += now - self._last_lap_time
        self._last_lap_time = now
