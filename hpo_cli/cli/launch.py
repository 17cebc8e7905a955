"""Turns the arguments of `hpo train` or `hpo rerun` into a run or a sweep, and executes it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hpo_cli.cli.config_inspection import print_requested_config
from hpo_cli.cli.multirun import ExternalLauncher, run_sweep
from hpo_cli.cli.progress import print_message, print_note
from hpo_cli.cli.single_run import train_single_run
from hpo_cli.cli.sweep_progress import create_validation_callback
from hpo_cli.config import plugins
from hpo_cli.config.checks import check_hydra_keys
from hpo_cli.config.compose import SavedRun, UserConfig, compose_config
from hpo_cli.config.error_messages import convert_config_errors
from hpo_cli.config.overrides import SweepAssignment
from hpo_cli.config.run_directories import resolve_job_subdirectories, resolve_output_directory
from hpo_cli.config.sweep import check_sweep_keys, expand_sweep, sample_assignments
from hpo_cli.config.validate import JobPlan, validate_config
from hpo_cli.errors import UsageError
from hpo_cli.runs.directory import check_inputs, create_run, read_settings
from hpo_cli.runs.privacy import redact_command
from hpo_cli.runs.status import inspect_run, record_failure
from hpo_cli.sweeps.processes import start_fork_server
from hpo_cli.sweeps.slurm import Cluster, check_cluster_available, check_log_directory, run_on_cluster
from hpo_cli.sweeps.sweep import JobCallback, JobOutcome, SweepJob, check_sweep_directory, register_jobs


def launch_training(
    arguments: Sequence[str], command: Sequence[str], saved_run: SavedRun | None = None
) -> int:
    """Train the run or sweep that `arguments` describe, and return the exit status.

    Args:
        arguments: Hydra's overrides and flags.
        command: The command line that the runs record.
        saved_run: For `hpo rerun`, the run whose settings the overrides apply to.
    """
    config, command = compose_config(arguments, saved_run), redact_command(command)
    if print_requested_config(config):
        return 0
    check_hydra_keys(config)
    if config.is_sweep:
        return Sweep(config, command).start()
    run_plan = validate_config(config, expand_sweep(config))
    for note in run_plan.notes:
        print_note(note)
    settings, run_directory = run_plan.jobs[0].settings, resolve_output_directory(config, run_plan.jobs)
    source = _get_input_sources(config, run_plan)
    check_inputs(settings, run_directory, source)
    create_run(settings, run_directory, source)
    return train_single_run(settings, run_directory, command)


class Sweep:
    """Validates, registers and runs the jobs of a sweep, at once or in a third-party sweeper's batches."""

    def __init__(self, config: UserConfig, command: Sequence[str]) -> None:
        self.config, self._command = config, command
        self._sweep_directory: Path | None = None
        self._run_directories: list[Path] = []
        self._exit_status = 0

    def start(self) -> int:
        """Run the whole sweep, and return the exit status."""
        config = self.config
        check_cluster_available(config.cluster)
        check_sweep_keys(config)
        if config.launcher == "BasicLauncher":
            start_fork_server()  # Its imports overlap with the validation of the jobs.
        if config.sweeper == "BasicSweeper":
            self.run(expand_sweep(config))
            return self._exit_status
        # A third-party sweeper's jobs are not known yet, so a sample is validated and names the directory.
        sample_plan = validate_config(config, sample_assignments(config))
        self._sweep_directory = resolve_output_directory(config, sample_plan.jobs)
        check_sweep_directory(self._sweep_directory, [])
        with convert_config_errors():
            plugins.run_external_sweeper(config, self.run_batch, self._sweep_directory)
        if (results_path := self._sweep_directory / "optimization_results.yaml").exists():
            for line in (f"{results_path}:", *results_path.read_text(encoding="utf-8").splitlines()):
                print_message(line)
        return self._exit_status

    def run(self, assignments: Sequence[SweepAssignment], is_batch: bool = False) -> list[SweepJob]:
        """Run the jobs of `assignments`, and return each assignment's job with its outcome."""
        config, first_index = self.config, len(self._run_directories)
        sweep_plan = validate_config(config, assignments, create_validation_callback(), is_batch, first_index)
        for note in sweep_plan.notes:
            print_note(note)
        names = resolve_job_subdirectories(config, sweep_plan.jobs, first_index)
        directory = self._sweep_directory = self._sweep_directory or resolve_output_directory(
            config, sweep_plan.jobs
        )
        runs = [(job.settings, directory / name) for job, name in zip(sweep_plan.jobs, names, strict=True)]
        self._run_directories += [run_directory for _, run_directory in runs]
        source = _get_input_sources(config, sweep_plan)
        for settings, run_directory in runs:
            if run_directory.exists():
                check_inputs(settings, run_directory, source)
        check_sweep_directory(directory, self._run_directories)
        cluster = self._configure_cluster(config.cluster, directory) if config.cluster else None
        jobs = register_jobs(runs, source, directory)
        launcher: ExternalLauncher | None = None
        if cluster:
            launcher = partial(run_on_cluster, jobs, cluster, self._command)
        elif config.launcher != "BasicLauncher":
            launcher = partial(self._run_with_hydra_launcher, jobs, directory)
        exit_status = run_sweep(jobs, directory, self._command, jobs[0].settings.workers, launcher)
        self._exit_status = max(self._exit_status, exit_status)
        return [jobs[index] for index in sweep_plan.job_indices]

    def run_batch(self, assignments: Sequence[SweepAssignment]) -> list[float | Exception]:
        """Run a third-party sweeper's batch. Return each job's `final_return`, or an error."""
        jobs = self.run(assignments, is_batch=True)
        if self._exit_status > 128:  # stopped by a signal
            raise SystemExit(self._exit_status)
        return [_get_final_return(job) for job in jobs]

    def _configure_cluster(self, kind: str, sweep_directory: Path) -> Cluster:
        try:
            cluster = Cluster(kind, *plugins.resolve_launcher_options(self.config, sweep_directory))
            check_log_directory(cluster, sweep_directory)
        except UsageError:
            if "hydra.sweep.dir" not in self.config.hydra_overrides:
                with suppress(OSError):
                    sweep_directory.rmdir()  # A default directory was just created, and is still empty.
            raise
        return cluster

    def _run_with_hydra_launcher(
        self, jobs: Sequence[SweepJob], sweep_directory: Path, on_update: JobCallback
    ) -> None:
        pending_jobs = [job for job in jobs if job.outcome is None]
        for job in pending_jobs:
            job.create_directory()
        task = partial(_run_hydra_job, self._command)
        plugins.run_external_launcher(
            self.config, task, sweep_directory, [job.run_directory for job in pending_jobs]
        )
        for job in pending_jobs:
            run = inspect_run(job.run_directory)
            if run.summary and run.state in ("finished", "interrupted"):
                job.outcome = JobOutcome(run.state, run.summary.final_return)
            else:
                error = run.error_message or "The launcher returned before the run finished."
                job.outcome = JobOutcome("failed", error=error)
            on_update(job)


def _run_hydra_job(command: Sequence[str], config: object) -> float | None:
    """Train the run in Hydra's output directory for a third-party launcher. Return its `final_return`."""
    from hydra.core.hydra_config import HydraConfig

    from hpo_cli.runs.runner import run_job

    run_directory = Path(HydraConfig.get().runtime.output_dir)
    try:
        summary = run_job(read_settings(run_directory), run_directory, command, lambda progress: None)
    except Exception as error:
        record_failure(run_directory, str(error))  # The sweep reads only the run directory.
        raise
    return summary.final_return


def _get_final_return(job: SweepJob) -> float | Exception:
    if job.outcome and job.status == "finished" and job.outcome.final_return is not None:
        return job.outcome.final_return
    return UsageError(f"{job.run_directory} has no final return: the run failed, or completed no episode.")


def _get_input_sources(config: UserConfig, run_plan: JobPlan) -> dict[str, Path]:
    """Map each input key that `hpo rerun` did not override to the saved run, which has a copy of the file."""
    inherited_keys = {"env.path", "init_from"}.difference(*(job.applied_overrides for job in run_plan.jobs))
    return dict.fromkeys(inherited_keys, config.saved_run.directory) if config.saved_run else {}
