"""A launcher that hands an external sweeper's jobs to hpo, to be validated, named and run like any others."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher


class BatchLauncher(Launcher):
    """Calls the task function once per batch. It returns a score or an exception for each job."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.run_batch = task_function

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        job_returns = []
        for overrides, result in zip(job_overrides, self.run_batch(job_overrides), strict=True):
            status = JobStatus.FAILED if isinstance(result, Exception) else JobStatus.COMPLETED
            job_returns.append(JobReturn(overrides, status=status, _return_value=result))
        return job_returns
