"""Runs each benchmarked program in its own process, and prints the results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import geometric_mean, median

HPO = str(Path(sys.executable).with_name("hpo"))
GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


@dataclass(frozen=True)
class ProcessUsage:
    seconds: float
    megabytes: float


@dataclass
class BenchmarkRunner:
    """Starts programs on one core, unless `cores` says otherwise. They write under `scratch_directory`."""

    scratch_directory: Path
    jax_python: str | None
    is_tiny: bool  # a smoke test, with minimal budgets
    cores: list[int] = field(default_factory=lambda: sorted(os.sched_getaffinity(0)))
    _path_counter: count = field(default_factory=count)
    _workers: dict[tuple, subprocess.Popen] = field(default_factory=dict)

    def limit_size(self, full: int, tiny: int = 3000) -> int:
        """Return `full`, capped at `tiny` in a smoke test."""
        return min(full, tiny) if self.is_tiny else full

    def select_cases(self, cases: Iterable) -> list:
        """Return all `cases`, or only the first in a smoke test."""
        return list(cases)[: 1 if self.is_tiny else None]

    def allocate_path(self) -> Path:
        """Return an unused path in the scratch directory."""
        return self.scratch_directory / str(next(self._path_counter))

    def start_process(
        self, *command: object, cores: Sequence[int] = (), **environment: str
    ) -> subprocess.Popen:
        return subprocess.Popen(
            [str(argument) for argument in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
            preexec_fn=lambda: os.sched_setaffinity(0, cores or self.cores[-1:]),
        )

    def run_process(self, *command: object, cores: Sequence[int] = ()) -> ProcessUsage:
        start = time.perf_counter()
        with self.start_process(*command, cores=cores) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command} failed:\n{output}")
        return ProcessUsage(time.perf_counter() - start, usage.ru_maxrss / 1024)

    def train_hpo(self, steps: int, *overrides: str, cores: int = 1, **environment: str) -> dict:
        """Train a run in a persistent worker, and return its summary with its `run_directory`."""
        run_directory = self.allocate_path()
        arguments = (
            *overrides,
            f"steps={self.limit_size(steps)}",
            "eval.episodes=0",
            f"hydra.run.dir={run_directory}",
        )
        self._call_worker(sys.executable, "hpo_train", arguments, cores, **environment)
        return read_summary(run_directory) | {"run_directory": run_directory}

    def measure_hpo(self, steps: int, *overrides: str, **environment: str) -> float:
        return self.train_hpo(steps, *overrides, **environment)["steps_per_s"]

    def measure_peer(self, name: str, *arguments: object) -> float:
        python = self.jax_python if name == "jax_ppo" or "sbx" in arguments else sys.executable
        return self._call_worker(python, f"peers.{name}", arguments)["steps_per_s"]

    def measure_medians(
        self, programs: Mapping[str, Callable[..., float]], *case: object, repeats: int = 3
    ) -> dict:
        """Return each program's median. They run interleaved, so that drift in the machine affects all."""
        rounds = [
            [program(*case) for program in programs.values()] for _ in range(self.limit_size(repeats, tiny=1))
        ]
        return dict(zip(programs, map(median, zip(*rounds, strict=True)), strict=True))

    def close(self) -> None:
        for worker in self._workers.values():
            worker.communicate()

    def _call_worker(
        self, python: str, program: str, arguments: Sequence[object], cores: int = 1, **environment: str
    ) -> dict:
        if (key := (python, program, cores, *environment.items())) not in self._workers:
            self._workers[key] = self.start_process(
                python,
                "-m",
                "benchmarks.worker",
                f"benchmarks.{program}",
                cores=self.cores[-cores:],
                **environment,
            )
        worker = self._workers[key]
        print(json.dumps([str(argument) for argument in arguments]), file=worker.stdin, flush=True)
        if not (response := worker.stdout.readline()):
            raise SystemExit(f"{program} failed on {arguments}.")
        return json.loads(response)


def read_summary(run_directory: Path) -> dict:
    return json.loads((run_directory / "summary.json").read_text())


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, flushing each row as it is computed."""
    header = list(header)
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def print_speed_table(
    title: str, by_case: Mapping[str, Mapping[str, float]], ratios: Iterable[tuple[str, str]]
) -> None:
    """Print steps per second by program and case, then the ratio for each pair of programs in `ratios`."""
    speeds = {name: [case[name] for case in by_case.values()] for name in next(iter(by_case.values()))}
    rows = [[name, *row, geometric_mean(row)] for name, row in speeds.items()]
    for numerator, denominator in ratios:
        row = [a / b for a, b in zip(speeds[numerator], speeds[denominator], strict=True)]
        rows.append([f"{numerator} / {denominator}", *(f"{x:.2f}x" for x in [*row, geometric_mean(row)])])
    print_table(title, ["Steps/s", *by_case, "geometric mean"], rows)
