"""Submit sweeps to the Slurm cluster that run.sh starts, and check the results."""

import json
import os
import subprocess
import time
from pathlib import Path

import torch

# On the plain backend, a run lasts long enough to be interrupted, and needs no compilation.
SWEEP = ["hpo", "train", "-m", "backend=plain", "steps=45000", "checkpoint.seconds=3600"]
ON_SLURM = "hydra/launcher=submitit_slurm"
LEARNING_RATE, DIVERGING_LEARNING_RATE = 0.00025, 1e30


def capture_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_until(description, predicate, timeout=600):
    print(f"Waiting until {description}", flush=True)
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out waiting until {description}"
        time.sleep(0.1)


def get_run_directory(seed, sweep_directory="cluster"):
    return Path(sweep_directory, f"{LEARNING_RATE}-{seed}")


def read_summary(seed):
    path = get_run_directory(seed) / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {}


def interrupt_job(seed, command):
    """Interrupt a job after its first steps, and check that it writes a checkpoint."""
    wait_until(f"seed {seed} trains", lambda: read_summary(seed).get("steps"))
    subprocess.run(command, check=True)
    wait_until(f"seed {seed} is saved", lambda: read_summary(seed)["status"] != "running", timeout=60)
    assert read_summary(seed)["status"] == "interrupted", read_summary(seed)
    print(f"seed {seed} stopped at step {read_summary(seed)['steps']:,} on `{' '.join(command)}`", flush=True)


def query_array_jobs(array):
    """Return the fields that scontrol reports for each job of `array`."""
    lines = capture_output("scontrol", "--oneliner", "show", "job", array).splitlines()
    return [dict(field.partition("=")[::2] for field in line.split()) for line in lines]


def query_array_ids():
    return sorted(set(capture_output("squeue", "-ho", "%F").split()), key=int)


def check_requeues_and_dependencies():
    """Run two arrays of two jobs. The first array's jobs are interrupted, and the second's fail."""
    subdirectory = "hydra.sweep.subdir=${agent.learning_rate}-${seed}"
    grid = [f"agent.learning_rate={LEARNING_RATE},{DIVERGING_LEARNING_RATE}", "seed=0,1", subdirectory]
    command = [*SWEEP, *grid, ON_SLURM, "hydra.sweep.dir=cluster", "workers=1"]
    with subprocess.Popen(command, env=os.environ | {"SQUEUE_PARTITION": "another"}) as sweep:
        try:
            wait_until("the jobs are queued", lambda: len(query_array_ids()) == 2, timeout=60)
            first, second = query_array_ids()
            # Simulate the signal that precedes the time limit, and then a preemption.
            interrupt_job(0, ["scancel", "--signal=USR2", f"{first}_0"])
            interrupt_job(1, ["scontrol", "requeue", f"{first}_1"])
            assert sweep.wait(timeout=900) == 1
        finally:
            sweep.terminate()
    wait_until("the queue is empty", lambda: not query_array_ids(), timeout=60)
    finished_jobs, failed_jobs = query_array_jobs(first), query_array_jobs(second)
    final_states = [
        (job["JobState"], job["Restarts"], job["TimeLimit"]) for job in finished_jobs + failed_jobs
    ]
    assert final_states == [("COMPLETED", "1", "04:00:00")] * 2 + [("FAILED", "0", "04:00:00")] * 2, (
        final_states
    )
    assert max(job["EndTime"] for job in finished_jobs) <= min(job["StartTime"] for job in failed_jobs), (
        finished_jobs,
        failed_jobs,
    )
    print("The second array waited for the first, and its failed runs are FAILED in Slurm.")

    subprocess.run(
        [*SWEEP, f"agent.learning_rate={LEARNING_RATE}", *grid[1:], "hydra.sweep.dir=uninterrupted"],
        check=True,
    )
    for seed in (0, 1):
        runs = [get_run_directory(seed, sweep_directory) for sweep_directory in ("cluster", "uninterrupted")]
        assert len({(run / "episodes.csv").read_bytes() for run in runs}) == 1
        resumed, uninterrupted = (torch.load(run / "checkpoints/latest.pt")["model"] for run in runs)
        torch.testing.assert_close(resumed, uninterrupted, rtol=0, atol=0)
    print(
        "Two jobs were requeued and resumed, and ended with the weights and episodes of uninterrupted runs."
    )


def check_memory_limit():
    command = [*SWEEP, ON_SLURM, "hydra.launcher.mem_per_cpu=256M", "hydra.sweep.dir=small"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and "its job has 0.25 GB" in result.stderr, result
    print("A run too large for its job was rejected on the node.")


if __name__ == "__main__":
    wait_until("the node is up", lambda: capture_output("sinfo", "-ho", "%t") == "idle", timeout=60)
    check_requeues_and_dependencies()
    check_memory_limit()
