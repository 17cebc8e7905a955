"""The training loop of every agent."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from time import perf_counter
from typing import Literal, Protocol

import numpy as np

from hpo_cli.errors import DivergedError
from hpo_cli.protocols import Actor, Agent, Episodes, State
from hpo_cli.training.divergence import check_outputs, check_weights
from hpo_cli.training.evaluation import EvaluatedEpisodes
from hpo_cli.training.evaluator import EvaluationSkippedError, Evaluator
from hpo_cli.training.progress import Progress, Score
from hpo_cli.training.schedule import TrainingSchedule
from hpo_cli.training.throughput import ThroughputMeter
from hpo_cli.utils.timing import Stopwatch

_PROGRESS_INTERVAL_SECONDS = 0.25
_MAX_RETURN_HISTORY = 512  # covers every automatic log point of a run


class Sink(Protocol):
    """The receiver of a run's episodes, metrics and checkpoints."""

    def log_episodes(self, episodes: Episodes) -> None:
        """Record finished training episodes, whose `steps` count from the start of the run."""

    def log_scalars(self, steps: int, episodes: int, values: Mapping[str, float]) -> None:
        """Record metrics by TensorBoard tag, at these totals of `steps` and `episodes`."""

    def log_timings(self, steps: int, values: Mapping[str, float]) -> None:
        """Record metrics that depend on wall-clock time, and so differ between repeats of a run."""

    def load_best(self) -> tuple[State, Score] | None:
        """Return the weights and the score of the best policy so far."""

    def get_best_score(self) -> Score | None: ...

    def save_best(self, model: State, score: Score) -> None: ...

    def report_note(self, note: str) -> None:
        """Report a message to the user."""

    def save_checkpoint(self) -> None: ...

    def report_progress(self, progress: Progress) -> None:
        """Receive the run's progress, every `_PROGRESS_INTERVAL_SECONDS`."""


@dataclass
class TrainerState:
    """The trainer's counters. The field names are checkpoint keys."""

    steps: int = 0
    episodes: int = 0
    converged: bool = False
    next_log: int = 0
    last_eval_point: int = 0
    eval_steps: int = 0
    has_cut_evaluation: bool = False  # whether the step limit's note was reported
    has_skipped_evaluation: bool = False
    longest_episode: int = 0
    recent_return: float | None = None
    # Of the episodes since the last log point.
    window_episodes: int = 0
    window_return: float = 0.0
    window_length: int = 0
    # With `stop_at`: the latest episodes' returns, and their mean once it reaches the target.
    last_returns: list[float] = field(default_factory=list)
    reached_return: float | None = None


class Trainer:
    """Runs an agent's iterations, and logs, evaluates and saves checkpoints as `schedule` specifies."""

    def __init__(
        self,
        agent: Agent,
        schedule: TrainingSchedule,
        evaluator: Evaluator,
        stopwatch: Stopwatch,
        should_stop: Callable[[], bool],
    ) -> None:
        self.agent = agent
        self.state = TrainerState()
        self.throughput = ThroughputMeter(stopwatch)
        self.score: Score | None = None  # of the latest evaluation
        self.schedule = schedule
        self._evaluator = evaluator
        self._lap = stopwatch.record_lap
        self._should_stop = should_stop
        self._return_history: deque[float] = deque(maxlen=_MAX_RETURN_HISTORY)
        self._latest_metrics: dict[str, float] = {}
        self._pending_episodes: list[tuple[int, Episodes]] = []  # with their iteration's first step
        # The time and the budget spent after the first iteration, which the time estimate excludes.
        self._warmup_end: tuple[float, int] | None = None

    def run(self, sink: Sink) -> None:
        """Train until the budget is spent or `should_stop()` is true, and then save a checkpoint."""
        with self.throughput.exclude_time():
            self._warm_up(sink)
        self._warmup_end = perf_counter(), self.budget_spent
        next_report, next_checkpoint = 0.0, perf_counter() + self.schedule.checkpoint_seconds
        while not self._has_training_ended and not self._should_stop():
            self._run_iteration(sink)
            if (now := perf_counter()) >= next_report:
                self._report_progress(sink)
                next_report = now + _PROGRESS_INTERVAL_SECONDS
            if now >= next_checkpoint:
                self._save_checkpoint(sink)
                next_checkpoint = perf_counter() + self.schedule.checkpoint_seconds
        self._save_checkpoint(sink)
        self._report_progress(sink)

    @property
    def budget_spent(self) -> int:
        """The budget spent, in steps or episodes."""
        return self.state.episodes if self.schedule.in_episodes else self.state.steps

    @property
    def finished(self) -> bool:
        """Whether both training and the final evaluation are complete."""
        return self._has_training_ended and not self._is_evaluation_due()

    @property
    def ended_by(self) -> Literal["stop_at", "convergence", "budget"] | None:
        if self.state.reached_return is not None:
            return "stop_at"
        if self.state.converged:
            return "convergence"
        return "budget" if self.budget_spent >= self.schedule.budget else None

    def get_progress(self) -> Progress:
        state, budget = self.state, self.schedule.budget
        done = budget if self._has_training_ended else self.budget_spent
        seconds_left = None
        if self._warmup_end:
            seconds, spent = perf_counter() - self._warmup_end[0], self.budget_spent - self._warmup_end[1]
            if spent and seconds >= _PROGRESS_INTERVAL_SECONDS:
                seconds_left = (budget - done) * seconds / spent
        speed = self.throughput.compute_steps_per_second(state.steps)
        return Progress(
            state.steps,
            state.episodes,
            done / budget,
            speed,
            seconds_left,
            state.recent_return,
            return_history=tuple(self._return_history),
            entropy=self._latest_metrics.get("policy/entropy"),
            score=self.score,
            value_gap=self._latest_metrics.get("exact/value_gap"),
        )

    def state_dict(self) -> State:
        score = asdict(self.score) if self.score else None
        return {"position": asdict(self.state), "pace": self.throughput.state_dict(), "score": score}

    def load_state_dict(self, state: State) -> None:
        self.state = TrainerState(**state["position"])
        self.throughput.load_state_dict(state["pace"])
        self.score = Score(**state["score"]) if state["score"] else None

    @property
    def _has_training_ended(self) -> bool:
        return self.ended_by is not None

    def _warm_up(self, sink: Sink) -> None:
        if self._is_evaluation_due():  # a stop interrupted it
            self._run_evaluation(sink)
        if not (initial_steps := self.state.steps):
            sink.log_scalars(0, 0, self.agent.collect_metrics())
        if self._has_training_ended or self._should_stop():
            return
        self._run_iteration(sink)
        self.throughput.exclude_steps(self.state.steps - initial_steps)

    def _run_iteration(self, sink: Sink) -> None:
        state = self.state
        steps, episodes, state.converged = self.agent.run_iteration(self.budget_spent / self.schedule.budget)
        if episode_count := len(episodes.steps):
            self._pending_episodes.append((state.steps, episodes))
            state.episodes += episode_count
            self._check_stop_at(episodes)
        state.steps += int(steps)
        if is_last := self._has_training_ended:  # no later update would detect a divergence
            check_weights(self.agent)
            check_outputs(self.agent)
        if self.budget_spent >= state.next_log or is_last:
            self._log_metrics(sink)
        if self._is_evaluation_due():
            self._run_evaluation(sink)

    def _check_stop_at(self, episodes: Episodes) -> None:
        state, target, window = self.state, self.schedule.stop_at, self.schedule.stop_window
        if target is not None:
            state.last_returns = [*state.last_returns, *episodes.returns.tolist()][-window:]
            mean = math.fsum(state.last_returns) / window
            if len(state.last_returns) == window and mean >= target:
                state.reached_return = mean

    def _log_metrics(self, sink: Sink) -> None:
        self._lap("other")
        self._flush_episodes(sink)
        state, values = self.state, self.agent.collect_metrics()
        if state.window_episodes:
            state.recent_return = state.window_return / state.window_episodes
            self._return_history.append(state.recent_return)
            length = state.window_length / state.window_episodes
            values = {"episode/return": state.recent_return, "episode/length": length, **values}
            state.window_episodes, state.window_return, state.window_length = 0, 0.0, 0
        self._latest_metrics |= values
        sink.log_scalars(state.steps, state.episodes, values)
        if self._warmup_end and (speed := self.throughput.compute_steps_per_second(state.steps)):
            fractions = {
                f"time/{phase}": fraction
                for phase, fraction in self.throughput.compute_phase_fractions().items()
            }
            sink.log_timings(state.steps, {"speed/steps_per_s": speed, **fractions})
        state.next_log = (self.budget_spent // self.schedule.log_every + 1) * self.schedule.log_every
        self._lap("logging")

    def _flush_episodes(self, sink: Sink) -> None:
        """Send the pending episodes in one batch: these array operations can outlast an iteration."""
        if not self._pending_episodes:
            return
        starts, batches = zip(*self._pending_episodes, strict=True)
        self._pending_episodes.clear()
        joined = Episodes(*map(np.concatenate, zip(*batches, strict=True)))
        offsets = np.repeat(starts, [len(batch.steps) for batch in batches])
        sink.log_episodes(joined._replace(steps=joined.steps + offsets))
        state = self.state
        state.longest_episode = max(state.longest_episode, int(joined.lengths.max()))
        state.window_episodes += len(joined.steps)
        state.window_length += int(joined.lengths.sum())
        # A sequential sum, so that rounding does not depend on the timing of the flushes.
        state.window_return = float(np.append(state.window_return, joined.returns).cumsum()[-1])

    def _is_evaluation_due(self) -> bool:
        schedule, state = self.schedule, self.state
        if not schedule.eval_episodes:
            return False
        if self._has_training_ended:
            return self.score is None or self.score.steps < state.steps
        return self.budget_spent >= state.last_eval_point + schedule.eval_every

    def _is_evaluation_within_budget(self) -> bool:
        schedule, state = self.schedule, self.state
        expected_steps = (
            self._count_policies() * schedule.eval_episodes * state.steps / max(state.episodes, 1)
        )
        return (
            schedule.max_eval_fraction is None
            or state.eval_steps + expected_steps <= schedule.max_eval_fraction * state.steps
        )

    def _count_policies(self) -> int:
        """Return how many policies an evaluation plays: on a task that can drift, the best one too."""
        return 2 if self._evaluator.can_drift and self.score else 1

    def _run_evaluation(self, sink: Sink) -> None:
        is_within_budget = self._has_training_ended or self._is_evaluation_within_budget()
        if is_within_budget:
            if self._should_stop():
                return
            self._lap("other")
            check_weights(self.agent)
            self._flush_episodes(sink)
            try:
                is_complete = self._evaluate_and_save_best(sink)
            except EvaluationSkippedError as cause:
                is_complete = True
                if not self.state.has_skipped_evaluation:
                    sink.report_note(str(cause))
                self.state.has_skipped_evaluation = True
            self._lap("evaluation")
            if not is_complete:
                return
        self.state.last_eval_point = self.budget_spent - self.budget_spent % self.schedule.eval_every
        if is_within_budget and self._evaluator.can_drift and not self._has_training_ended:
            self._save_checkpoint(
                sink
            )  # `best.pt` refers to logged actions, which a resume must not discard.

    def _evaluate_and_save_best(self, sink: Sink) -> bool:
        """Evaluate the policy and keep the best one. Return False, with no change, if it is stopped."""
        state, actor = self.state, self.agent.actor
        if not (results := self._play_episodes(actor)).is_complete:
            return False
        score = self._create_score(results)
        best_model, best_score = None, sink.get_best_score()
        if self._evaluator.can_drift and (best := sink.load_best()):
            best_model, earlier_score = best
            if not (best_results := self._play_episodes(self._evaluator.load_actor(best_model))).is_complete:
                return False
            best_score = replace(self._create_score(best_results), steps=earlier_score.steps)
        state.eval_steps += self._count_policies() * results.steps
        if results.note and not state.has_cut_evaluation:
            state.has_cut_evaluation = True
            sink.report_note(results.note)
        self.score = score
        sink.log_scalars(state.steps, state.episodes, {f"eval/{score.mode}": score.mean})
        if best_score is None or score.mean >= best_score.mean:
            sink.save_best(actor.state_dict(), score)
        elif best_model is not None:
            sink.save_best(best_model, best_score)
        return True

    def _play_episodes(self, actor: Actor) -> EvaluatedEpisodes:
        step_limit = self.schedule.compute_evaluation_step_limit(self.state.steps, self.state.longest_episode)
        return self._evaluator.evaluate(actor, step_limit, self._has_training_ended)

    def _create_score(self, results: EvaluatedEpisodes) -> Score:
        if not math.isfinite(mean := float(results.returns.mean())):
            raise DivergedError(f"The mean return of an evaluation is {mean}. Check the rewards.")
        schedule = self.schedule
        return Score(mean, len(results.returns), schedule.eval_greedy, schedule.eval_seed, self.state.steps)

    def _report_progress(self, sink: Sink) -> None:
        self._lap("other")
        self._flush_episodes(sink)
        sink.report_progress(self.get_progress())
        self._lap("logging")

    def _save_checkpoint(self, sink: Sink) -> None:
        self._flush_episodes(sink)
        self._lap("logging")
        check_weights(self.agent)
        sink.save_checkpoint()
        self._lap("checkpoint")
