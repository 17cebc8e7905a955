"""Executing a run, from its settings or its checkpoint to its summary."""

import errno
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from hpo_cli.agents.devices import configure_torch, require_cuda
from hpo_cli.errors import MISMATCH_HINT, DivergedError, UsageError
from hpo_cli.factory.context import RunContext
from hpo_cli.protocols import State
from hpo_cli.runs.checkpoints import load_checkpoint
from hpo_cli.runs.directory import create_run, dump_config, read_settings, write_config
from hpo_cli.runs.implicit_inputs import compute_late_digests
from hpo_cli.runs.layout import CONFIG, ERROR, INITIAL, LATEST, RECOVERY_HINT, open_atomic
from hpo_cli.runs.loading import create_run_context, load_weights
from hpo_cli.runs.lock import acquire_run_lock, run_heartbeat, write_heartbeat
from hpo_cli.runs.logs import check_logs
from hpo_cli.runs.privacy import format_recorded_command, redact_message
from hpo_cli.runs.provenance import (
    Provenance,
    check_code,
    compute_current_code,
    read_provenance,
    write_provenance,
)
from hpo_cli.runs.resuming import (
    check_can_extend,
    describe_changes,
    get_library_versions,
    list_earlier_versions,
    load_resume_checkpoint,
)
from hpo_cli.runs.summary import Summary, read_optional_summary, write_summary
from hpo_cli.runs.writer import RunCallbacks, RunWriter
from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.run import RunSettings
from hpo_cli.training.deadline import StopWithDeadline
from hpo_cli.training.evaluator import Evaluator
from hpo_cli.training.progress import ProgressCallback
from hpo_cli.training.schedule import create_schedule
from hpo_cli.training.signals import StopRequest
from hpo_cli.training.trainer import Trainer
from hpo_cli.utils.user_modules import unload_edited_modules


def run_job(
    settings: RunSettings,
    run_directory: Path,
    command: Sequence[str],
    on_progress: ProgressCallback,
    *,
    accept_changes: bool = False,
    budget: int | None = None,
    on_note: Callable[[str], None] = lambda note: None,
) -> Summary:
    """Start or resume the run in `run_directory`, and return its summary, which records any failure.

    Args:
        command: The command line to record in the summary.
        on_progress: Called a few times a second.
        accept_changes: Resume although the run's code or data has changed.
        budget: A larger number of steps or episodes to extend the run to.
        on_note: Called with each message for the user.

    Raises:
        UsageError: If the run cannot start. Its directory is then unchanged.
    """
    with StopWithDeadline() as stop:
        attempt = RunAttempt(settings, run_directory, RunCallbacks(on_progress, on_note), stop)
        summary = attempt.run(command, accept_changes, budget)
    if summary.status == "interrupted":  # more signals may have come while the environments were closing
        summary.signal = int(stop.exit_signal or signal.SIGINT)
    return summary


class RunAttempt:
    """One execution of a run, from a start or a resume until it stops. Validation precedes any write."""

    def __init__(
        self, settings: RunSettings, run_directory: Path, callbacks: RunCallbacks, stop: StopRequest
    ) -> None:
        self._settings, self._run_directory = settings, run_directory
        self._callbacks, self._stop = callbacks, stop
        self._summary = Summary(status="running")
        self._has_written = False
        self._heartbeat = ExitStack()
        self.error: BaseException | None = None  # the exception that ended the attempt

    def run(self, command: Sequence[str], accept_changes: bool = False, budget: int | None = None) -> Summary:
        """Train until the run finishes, fails or is stopped. The arguments are those of `run_job`."""
        run_directory = self._run_directory
        create_run(self._settings, run_directory)
        previous = read_optional_summary(run_directory)
        if previous and previous.status == "finished" and not budget:
            return previous
        # Close the environments last: if `close` hangs, the summary is written and the lock released.
        with configure_torch(), ExitStack() as env_cleanup, acquire_run_lock(run_directory):
            previous = read_optional_summary(run_directory)
            # The process that held the lock may have finished the run.
            if previous and previous.status == "finished" and not budget:
                return previous
            checkpoint = self._prepare_start(previous, accept_changes, budget)
            self._summary.command = (previous and previous.command) or format_recorded_command(command)
            try:
                context = create_run_context(self._settings, run_directory, previous)
                env_cleanup.callback(self._close_envs, context)
                with self._heartbeat:
                    self._run_trainer(context, previous, checkpoint, accept_changes)
            except (Exception, KeyboardInterrupt, SystemExit) as error:
                if not self._has_written and (checkpoint or isinstance(error, UsageError)):
                    return self._abort_start(previous, error)
                self._record_error(error)
            self._write_final_summary()
        return self._summary

    def _prepare_start(
        self, previous: Summary | None, accept_changes: bool, budget: int | None
    ) -> State | None:
        """Validate the run directory, update the provenance, and return any checkpoint to resume."""
        run_directory, settings = self._run_directory, self._settings
        unload_edited_modules()
        provenance = read_provenance(run_directory) or Provenance(code=None)
        code = compute_current_code(settings)
        if not accept_changes:
            check_code(run_directory, provenance, code)
        checkpoint = load_resume_checkpoint(run_directory, previous, provenance)
        self._checksums = check_logs(run_directory, checkpoint)
        self._provenance = provenance.add_segment(code, checkpoint["steps"] if checkpoint else 0)
        unit = "steps" if settings.steps else "episodes"
        current_budget = getattr(settings, unit)
        if budget:
            check_can_extend(run_directory, previous, settings)
            self._settings = settings.model_copy(update={unit: budget})
        budgets = {*provenance.earlier_budgets, current_budget}
        self._provenance.earlier_budgets = sorted(
            limit for limit in budgets if limit < (budget or current_budget)
        )
        return checkpoint

    def _run_trainer(
        self,
        context: RunContext,
        previous: Summary | None,
        checkpoint: State | None,
        accept_changes: bool,
    ) -> None:
        run_directory, summary = self._run_directory, self._summary
        _check_device(context, run_directory)
        summary.backend, summary.games = context.backend, context.games
        summary.versions = get_library_versions()
        if not checkpoint:  # Building can be slow, and the status must not stay `waiting`.
            self._record_start()
        trainer = self._build_trainer(context, checkpoint)
        summary.backend, summary.device = context.backend, context.device
        if checkpoint:
            self._check_restore(trainer, previous, accept_changes or checkpoint["allows_restart"])
            summary.steps, summary.notes = checkpoint["steps"], list(checkpoint["notes"])
            if previous:
                summary.earlier_versions = list_earlier_versions(
                    previous, checkpoint["steps"], summary.versions
                )
        writer = RunWriter(
            run_directory, dump_config(self._settings), trainer, context.envs, summary, self._callbacks
        )
        if checkpoint:
            writer.restore_state(checkpoint)
            self._record_start()
        summary.notes = list(dict.fromkeys([*context.envs.task.notes, *summary.notes]))  # already printed
        for note in self._collect_notes(context, trainer):
            writer.report_note(note)
        writer.open(checkpoint, self._checksums, self._provenance.swept, self._stop.suspend_deadline)
        with closing(writer):
            (run_directory / ERROR).unlink(missing_ok=True)
            trainer.run(writer)
            self._record_late_inputs(context)
            if trainer.finished:
                writer.write_final_report()
        summary.status = "finished" if trainer.finished else "interrupted"

    def _record_late_inputs(self, context: RunContext) -> None:
        gym, settings = context.envs.gym, self._settings.env
        if gym and isinstance(settings, GymSettings) and (paths := gym.list_late_files()):
            self._provenance = self._provenance.add_late_inputs(compute_late_digests(paths, settings))
            write_provenance(self._run_directory, self._provenance)

    def _build_trainer(self, context: RunContext, checkpoint: State | None) -> Trainer:
        """Build the trainer, restored from `checkpoint` if there is one."""
        initial = (
            load_checkpoint(self._run_directory / INITIAL)
            if self._settings.init_from and not checkpoint
            else None
        )
        if checkpoint:
            context.envs.load_state_dict(checkpoint["env"])
        elif initial:
            context.envs.load_initial_state(initial["env"])
        if context.envs.gym:
            context.envs.gym.announce = self._callbacks.on_note
        agent = context.create_agent()
        if initial:
            load_weights(agent.actor, initial, self._run_directory / INITIAL)
            agent.load_model({**initial["agent"], "model": initial["model"]})
        schedule = create_schedule(self._settings)
        evaluator = Evaluator(context.envs, context.create_actor, schedule, self._stop)
        trainer = Trainer(agent, schedule, evaluator, context.stopwatch, self._stop)
        if checkpoint:
            try:
                agent.load_state_dict({**checkpoint["agent"], "model": checkpoint["model"]})
                trainer.load_state_dict(checkpoint["trainer"])
            except (LookupError, TypeError, ValueError, RuntimeError) as error:
                raise UsageError(
                    f"{self._run_directory / LATEST} does not fit the run's settings ({error!r}). "
                    f"{RECOVERY_HINT}"
                ) from error
        return trainer

    def _check_restore(self, trainer: Trainer, previous: Summary | None, allows_restart: bool) -> None:
        run_directory = self._run_directory
        # A replay can be slow, and the lock may be invisible to other hosts.
        if read_optional_summary(run_directory) != previous:
            raise UsageError(
                f"Another process has resumed {run_directory} in the meantime. Wait for it, or stop it."
            )
        allows_restart = allows_restart or self._settings.checkpoint.on_mismatch == "restart"
        if trainer.agent.envs.restarted.any() and not allows_restart:
            raise UsageError(
                f"{run_directory} cannot resume exactly: its environment did not repeat the recorded steps."
                f" {MISMATCH_HINT} To start new episodes instead, add --accept-changes or set"
                " checkpoint.on_mismatch=restart."
            )

    def _record_start(self) -> None:
        """Write the metadata, in an order that leaves the run resumable after a kill at any point."""
        run_directory, self._has_written = self._run_directory, True
        if self._provenance != read_provenance(run_directory):
            write_provenance(run_directory, self._provenance)
        is_extended = dump_config(read_settings(run_directory)) != dump_config(self._settings)
        write_heartbeat(run_directory, self._summary, durable=is_extended)
        self._heartbeat.enter_context(run_heartbeat(run_directory, self._summary))
        if is_extended:
            write_config(run_directory, dump_config(self._settings))

    def _collect_notes(self, context: RunContext, trainer: Trainer) -> Iterator[str]:
        if self._settings.init_from and context.envs.gym and not trainer.state.steps:
            yield context.envs.task.notes[0]
        yield from context.notes
        yield from describe_changes(self._summary, self._provenance)
        if trainer.state.steps and trainer.agent.envs.restarted.any():
            yield f"Episodes restarted at step {trainer.state.steps:,}: their state could not be restored."

    def _abort_start(self, previous: Summary | None, error: BaseException) -> Summary:
        """Handle an `error` raised before any write, without overwriting the previous summary."""
        if isinstance(error, KeyboardInterrupt):
            self.error = error
            return (previous or self._summary).model_copy(update={"status": "interrupted"})
        cause = (
            str(error) if isinstance(error, UsageError) else f"{self._run_directory} cannot resume: {error!r}"
        )
        raise UsageError(redact_message(cause, self._settings)) from error

    def _record_error(self, error: BaseException) -> None:
        """Set the summary's status and error message from `error`."""
        self.error, summary = error, self._summary
        if isinstance(error, KeyboardInterrupt):
            summary.status = "interrupted"
            self._callbacks.on_note(
                "Stopped without saving, so the run will resume from its last checkpoint."
            )
            return
        if isinstance(error, DivergedError | UsageError):
            message = str(error)
        elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = (
                f"{error.strerror}. The last checkpoint is kept: free disk space, then use `hpo resume`."
            )
        else:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            if isinstance(error, SystemExit):
                cause = f"The environment or other user code called sys.exit({error.code!r})"
            message = f"{cause} (traceback in {ERROR})"
            with suppress(OSError), open_atomic(self._run_directory / ERROR) as file:
                file.write(
                    redact_message("".join(traceback.format_exception(error)), self._settings).encode()
                )
        summary.status, summary.error = "failed", redact_message(message, self._settings)

    def _close_envs(self, context: RunContext) -> None:
        try:
            context.envs.close()
        except (Exception, KeyboardInterrupt, SystemExit) as error:  # The run's status is unaffected.
            self._callbacks.on_note(
                redact_message(f"An environment did not close: {error!r}", self._settings)
            )

    def _write_final_summary(self) -> None:
        summary = self._summary
        if summary.status == "interrupted":
            summary.signal = self._stop.exit_signal and int(self._stop.exit_signal)
        try:
            with self._stop.suspend_deadline():
                write_summary(self._run_directory, summary)
        except OSError as error:
            self._record_error(error)


def _check_device(context: RunContext, run_directory: Path) -> None:
    """Raise a `UsageError` if `device=cuda` is unusable: the run may have been edited or moved."""
    if context.device != "cuda":
        return
    cpu_hint = f"Set device: cpu in {run_directory / CONFIG}"
    if context.backend == "compiled":
        raise UsageError(
            f"This run has the compiled backend, which runs on the CPU only. {cpu_hint}, "
            "or start a new run from its weights with init_from=."
        )
    require_cuda(f"{cpu_hint}, or run it on a GPU (on Slurm, hydra.launcher.gpus_per_node=1).")
