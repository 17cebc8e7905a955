"""Detection of memory and CPU limits, with mock cgroup trees in the layout that Linux documents."""

import os
import resource

import pytest

from hpo_cli.utils import resources

MB = 2**20


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", tmp_path / "process_cgroups")
    monkeypatch.setattr(resources, "get_total_memory", resources.get_total_memory.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write_files


@pytest.mark.parametrize(
    "files",
    [
        {  # version 2, limited by an ancestor group
            "process_cgroups": "0::/slurm/job_7/step_0",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/memory.max": 300 * MB,
            "slurm/job_7/cpu.max": "300000 100000",
            "slurm/job_8/memory.max": MB,
        },
        {  # version 1
            "process_cgroups": "4:memory:/job_7\n2:cpu,cpuacct:/job_7\n1:pids:/job_8",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job_7/memory.limit_in_bytes": 300 * MB,
            "memory/job_8/memory.limit_in_bytes": MB,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/job_7/cpu.cfs_quota_us": 300000,
            "cpu/job_7/cpu.cfs_period_us": 100000,
        },
        {"process_cgroups": "0::/docker/not_mounted", "memory.max": 300 * MB, "cpu.max": "150000 50000"},
    ],
)
def test_limits_are_read_from_cgroups(write_cgroups, files):
    write_cgroups(files)
    assert (resources.get_memory_limit(), resources.count_usable_cores()) == (300 * MB, 3)


@pytest.mark.parametrize(
    "variables",
    [
        {"MEM_PER_NODE": 300},
        {"MEM_PER_CPU": 100, "CPUS_ON_NODE": 3, "MEM_PER_NODE": 0},
        {"MEM_PER_GPU": 150, "GPUS_ON_NODE": 2},
    ],
)
def test_memory_limit_is_read_from_slurm_variables(write_cgroups, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resources.get_memory_limit() == 300 * MB


def test_ulimit_applies_per_process(write_cgroups, monkeypatch):
    write_cgroups({"process_cgroups": "0::/", "memory.max": 900 * MB})
    monkeypatch.setattr(resource, "getrlimit", {resource.RLIMIT_AS: (300 * MB, -1)}.get)
    assert (resources.get_memory_limit(), resources.get_total_memory()) == (300 * MB, 900 * MB)
