"""The trainer's `Sink`, which writes a run's logs, checkpoints and summary."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import yaml

from hpo_cli.protocols import Episodes, State, Stateful
from hpo_cli.runs.checkpoints import compute_weights_checksum, load_checkpoint, save_checkpoint
from hpo_cli.runs.directory import Config
from hpo_cli.runs.layout import BEST, LATEST
from hpo_cli.runs.lock import HEARTBEAT_SECONDS, update_heartbeat, write_heartbeat
from hpo_cli.runs.logs import Logs
from hpo_cli.runs.scores import compute_final_return
from hpo_cli.runs.summary import Checksum, Summary
from hpo_cli.training.progress import Progress, ProgressCallback, Score
from hpo_cli.training.trainer import Trainer


class RunCallbacks(NamedTuple):
    """The caller's hooks into a training run."""

    on_progress: ProgressCallback = lambda progress: None
    on_note: Callable[[str], None] = lambda note: None
    on_metrics: Callable[[dict[str, float]], None] = lambda point: None  # "step", "episodes" and each tag


class RunWriter:
    """Records the trainer's state without modifying it. Nothing is written before `open`."""

    def __init__(
        self,
        run_directory: Path,
        config: Config,
        trainer: Trainer,
        envs: Stateful,
        summary: Summary,
        callbacks: RunCallbacks,
    ) -> None:
        self._run_directory, self._config, self._trainer, self._envs = run_directory, config, trainer, envs
        self._summary, self._callbacks = summary, callbacks
        self._untrained_checksum: int | None = None  # the checksum of the weights before any update
        self._next_heartbeat = 0.0

    def restore_state(self, checkpoint: State) -> None:
        """Restore the writer's state and the summary from `checkpoint`."""
        self._untrained_checksum = checkpoint["untrained"]
        # best.pt may be newer than the checkpoint, so its score takes precedence.
        if (self._run_directory / BEST).exists():
            self._summary.best = Score(**load_checkpoint(self._run_directory / BEST)["score"])
        self._update_summary()

    def open(
        self,
        checkpoint: State | None,
        checksums: Mapping[str, Checksum],
        swept: Sequence[str],
        defer_stop: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Truncate the logs to `checkpoint`, or create them and save a first checkpoint if it is None.

        Args:
            checksums: The result of `check_logs`.
            swept: The dotted keys that vary within the run's sweep.
            defer_stop: Returns a context in which a stop signal cannot interrupt a save.
        """
        self._defer_stop = defer_stop
        if checkpoint:
            self._logs = Logs(self._run_directory, checkpoint["logs"], checksums, checkpoint["steps"] + 1)
        else:
            (self._run_directory / BEST).unlink(missing_ok=True)  # left by an attempt that saved no progress
            self._logs = Logs(self._run_directory, {}, {}, 0)
            if not self._config["init_from"]:
                self._untrained_checksum = compute_weights_checksum(self._trainer.agent.actor.state_dict())
        if not checkpoint or checkpoint["config"] != self._config:
            self._logs.events.write_hparams(self._config, swept, self._run_directory.resolve().name)
            text = yaml.safe_dump(self._config, sort_keys=False)
            self._logs.events.write_text(self._trainer.state.steps + bool(checkpoint), "config", text)
        self.flush()
        if not checkpoint:
            self.save_checkpoint()

    def log_episodes(self, episodes: Episodes) -> None:
        self._logs.write_episodes(episodes)

    def log_scalars(self, steps: int, episodes: int, values: Mapping[str, float]) -> None:
        if values:
            self._logs.write_scalars(steps, episodes, values)
            self._callbacks.on_metrics({"step": steps, "episodes": episodes, **values})

    def log_timings(self, steps: int, values: Mapping[str, float]) -> None:
        self._logs.events.write_scalars(steps, values)

    def get_best_score(self) -> Score | None:
        return self._summary.best

    def load_best(self) -> tuple[State, Score] | None:
        best = self._summary.best
        return (load_checkpoint(self._run_directory / BEST)["model"], best) if best else None

    def save_best(self, model: State, score: Score) -> None:
        state = {"model": model, "env": self._envs.state_dict(), "steps": score.steps, "score": asdict(score)}
        with self._defer_stop():
            save_checkpoint(self._run_directory / BEST, state)
        self._summary.best = score

    def report_note(self, note: str) -> None:
        self._callbacks.on_note(note)
        if note not in self._summary.notes:
            self._summary.notes.append(note)

    def save_checkpoint(self) -> None:
        agent, env = dict(self._trainer.agent.state_dict()), self._envs.state_dict()
        with self._defer_stop():
            state = {
                "model": agent.pop("model"),
                "env": env,
                "steps": self._trainer.state.steps,
                "config": self._config,
                "agent": agent,
                "trainer": self._trainer.state_dict(),
                "logs": self._logs.sync_files(),
                "checksums": {name: checksum.crc32 for name, checksum in self._logs.checksums.items()},
                "untrained": self._untrained_checksum,
                "notes": self._summary.notes,
                "allows_restart": False,
            }
            save_checkpoint(self._run_directory / LATEST, state)

    def report_progress(self, progress: Progress) -> None:
        self._callbacks.on_progress(progress)
        if monotonic() >= self._next_heartbeat:
            self.flush()

    def flush(self) -> None:
        """Flush the logs and write the summary."""
        self._logs.flush()
        self._update_summary()
        write_heartbeat(self._run_directory, self._summary)
        self._next_heartbeat = monotonic() + HEARTBEAT_SECONDS

    def write_final_report(self) -> None:
        """Add the results of a finished run to the summary and to TensorBoard."""
        trainer, summary = self._trainer, self._summary
        report = trainer.agent.create_final_report()
        notes, summary.ended_by = list(report.notes), trainer.ended_by
        summary.final_return = compute_final_return(
            self._run_directory, trainer.budget_spent, trainer.schedule.in_episodes
        )
        if (mean_return := trainer.state.reached_return) is not None:
            notes.append(
                f"Reached stop_at={trainer.schedule.stop_at:g}: the last {trainer.schedule.stop_window:,} "
                f"training episodes have a mean return of {mean_return:.6g}."
            )
        if summary.final_return is not None:
            self._logs.events.write_scalars(
                trainer.state.steps, {"episode/final_return": summary.final_return}
            )
        for key, value in report.summary.items():
            setattr(summary, key, value)
        for tag, text in report.texts.items():
            self._logs.events.write_text(trainer.state.steps, tag, text)
        for note in notes:
            self.report_note(note)
        summary.texts = dict(report.texts)
        self._logs.flush()
        summary.tables = dict(self._logs.checksums)

    def close(self) -> None:
        self._update_summary()
        self._logs.close()

    def _update_summary(self) -> None:
        summary, trainer, progress = self._summary, self._trainer, self._trainer.get_progress()
        summary.steps, summary.episodes, summary.share = progress.steps, progress.episodes, progress.fraction
        summary.seconds, summary.steps_per_s = trainer.throughput.seconds, progress.steps_per_s
        if progress.steps and not progress.steps_per_s and summary.seconds:  # a run of one iteration
            summary.steps_per_s = progress.steps / summary.seconds
        summary.phases = {
            phase: round(fraction, 4)
            for phase, fraction in trainer.throughput.compute_phase_fractions().items()
        }
        summary.recent_return, summary.evaluation = progress.recent_return, trainer.score
        update_heartbeat(summary)
