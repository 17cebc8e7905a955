"""Wall-clock time and memory of the commands, apart from training."""

import shutil
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import HPO, BenchmarkRunner, print_table, read_summary


def _time_until_output(
    runner: BenchmarkRunner, marker: str, *arguments: object, cores: Sequence[int] = (), **environment: str
) -> float:
    """Return the seconds until `hpo ARGUMENTS...` prints `marker`, and then interrupt it."""
    start = time.perf_counter()
    with runner.start_process(HPO, *arguments, cores=cores, **environment) as process:
        if not any(marker in line for line in process.stdout):
            raise SystemExit(f"{arguments} ended without printing {marker!r}.")
        seconds = time.perf_counter() - start
        process.send_signal(signal.SIGINT)
        process.stdout.read()
    return seconds


def _clone_run(run_directory: Path, output_directory: Path, count: int) -> Path:
    for index in range(count):
        shutil.copytree(
            run_directory,
            output_directory / str(index),
            copy_function=lambda source, target: Path(target).hardlink_to(source),
        )
    return output_directory


def benchmark_commands(runner: BenchmarkRunner) -> None:
    """Time start-up, `resume`, `eval`, `play`, `export`, `report` and `status`; measure peak memory."""
    run_directory, interrupted_directory = runner.train_hpo(100_000)["run_directory"], runner.allocate_path()
    cold_cache = {} if runner.is_tiny else {"NUMBA_CACHE_DIR": str(runner.allocate_path())}
    clones_directory = _clone_run(run_directory, runner.allocate_path(), runner.limit_size(2000, 2))
    # The first line of progress follows the first update.
    seconds = {
        "`hpo --help`": runner.run_process(HPO, "--help").seconds,
        "`hpo train` to its first update, compiling": _time_until_output(
            runner, "%", "train", f"hydra.run.dir={runner.allocate_path()}", **cold_cache
        ),
        "`hpo train` to its first update": _time_until_output(
            runner, "%", "train", f"hydra.run.dir={interrupted_directory}"
        ),
        "`hpo resume` to its first update": _time_until_output(runner, "%", "resume", interrupted_directory),
        "`hpo eval`, 1,000 episodes": runner.run_process(
            HPO, "eval", run_directory, "--episodes", runner.limit_size(1000, 2)
        ).seconds,
        "`hpo play`": runner.run_process(
            HPO, "play", run_directory, "--out", run_directory.with_suffix(".gif")
        ).seconds,
        "`hpo export`": runner.run_process(
            HPO, "export", run_directory, "--out", run_directory.with_suffix(".pt2")
        ).seconds,
        "`hpo report` of one run": runner.run_process(
            HPO, "report", run_directory, "--out", runner.allocate_path()
        ).seconds,
        "`hpo report` of Figure 3's 210 records": runner.run_process(
            HPO,
            "report",
            run_directory if runner.is_tiny else "results/fig3",
            "--out",
            runner.allocate_path(),
        ).seconds,
        "`hpo status`, 2,000 runs": runner.run_process(HPO, "status", clones_directory).seconds,
    }
    print_table(
        "Commands", ["Command", "Seconds"], ((name, f"{duration:.2f}") for name, duration in seconds.items())
    )

    def measure_peak_memory(name: str, steps: int, *overrides: str) -> list:
        arguments = *overrides, f"steps={runner.limit_size(steps)}", f"hydra.run.dir={runner.allocate_path()}"
        return [name, f"{steps:,}", runner.run_process(HPO, "train", *arguments).megabytes]

    cases = [("HPO", 50_000), ("HPO", 500_000), ("HPO on CartPole", 50_000, "env=gym", "env.id=CartPole-v1")]
    cases.append(("Rainbow with a full replay", 105_000, "agent=rainbow", "agent.warmup_steps=100000"))
    if not runner.is_tiny:  # Compile first, so that the peak excludes the compiler.
        runner.train_hpo(200, "agent=rainbow", "agent.warmup_steps=32")
    print_table(
        "Peak memory",
        ["Agent", "Steps", "MB"],
        (measure_peak_memory(*case) for case in runner.select_cases(cases)),
    )


def benchmark_sweeps(runner: BenchmarkRunner) -> None:
    """Measure a sweep's start-up on two cores, its overhead per job, and the speedup of a second worker."""
    cores, two_updates = runner.cores[-2:], ("steps=1024", "eval.episodes=0")
    runner.train_hpo(1024)  # compiles

    def create_sweep_arguments(*overrides: str) -> tuple[str, ...]:
        return "train", "-m", *overrides, f"hydra.sweep.dir={runner.allocate_path()}"

    grids = {
        "a 20-member grid": ("classifier=ratio,log,root,sub,square", "variant=wae,ae,wce,ce"),
        "2,000 seeds": ("seed=range(2000)",),
    }
    startup_seconds = runner.measure_medians(
        {
            name: lambda grid=grids[name]: _time_until_output(
                runner, "finished", *create_sweep_arguments(*grid, *two_updates), cores=cores
            )
            for name in runner.select_cases(grids)
        }
    )
    rows = [
        (f"Seconds until a job of {name} has made two updates", f"{duration:.2f}")
        for name, duration in startup_seconds.items()
    ]

    job_count = runner.limit_size(200, 2)
    sweep_arguments = create_sweep_arguments(f"seed=range({job_count})", *two_updates, "workers=1")
    seconds = runner.run_process(HPO, *sweep_arguments).seconds
    summaries = Path(sweep_arguments[-1].partition("=")[2]).glob("*/summary.json")
    training_seconds = sum(1024 / read_summary(path.parent)["steps_per_s"] for path in summaries)
    rows.append(
        ("Overhead per job in seconds, over 200 jobs", f"{(seconds - training_seconds) / job_count:.2f}")
    )

    pair = "seed=0,1", f"steps={runner.limit_size(800_000)}"
    one_worker, two_workers = (
        runner.run_process(HPO, *create_sweep_arguments(*pair, f"workers={n}"), cores=cores).seconds
        for n in (1, 2)
    )
    rows.append(("Two workers against one", f"{one_worker / two_workers:.2f}x"))
    print_table("Sweeps", ["Measure", "Result"], rows)
