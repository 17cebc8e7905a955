"""When a run logs, evaluates and ends. Intervals are in the budget's unit, not in wall-clock time."""

from dataclasses import dataclass

from hpo_cli.settings.run import RunSettings

# These default intervals keep logging near 1% of the run time of the fastest agents.
_STEPS_PER_LOG_POINT = 20_000
_EPISODES_PER_LOG_POINT = 1_000
_MIN_LOG_POINTS, _MAX_LOG_POINTS = 20, 500
_EVALUATION_COUNT = 10
# An automatic evaluation is skipped if evaluation steps would exceed this fraction of the training steps.
_MAX_EVALUATION_FRACTION = 0.05
_MIN_EVALUATION_STEP_LIMIT = 1_000
_STOP_WINDOW = 100


@dataclass(frozen=True)
class TrainingSchedule:
    budget: int
    in_episodes: bool  # the budget and both intervals count episodes instead of steps
    log_every: int
    eval_every: int
    max_eval_fraction: float | None  # of the training steps; None never skips an evaluation
    eval_episodes: int
    eval_greedy: bool
    eval_seed: int
    checkpoint_seconds: float
    stop_at: float | None = None
    stop_window: int = _STOP_WINDOW  # how many of the latest episodes must reach `stop_at` on average

    def compute_evaluation_step_limit(self, training_steps: int, longest_episode: int) -> int:
        """Return the length at which evaluation truncates an episode of an environment without a time limit.

        It bounds a non-terminating episode by `_MAX_EVALUATION_FRACTION` of the budget, but is at least ten
        times `longest_episode`, the length of the longest training episode.
        """
        budget_steps = training_steps if self.in_episodes else self.budget
        return max(
            int(_MAX_EVALUATION_FRACTION * budget_steps), 10 * longest_episode, _MIN_EVALUATION_STEP_LIMIT
        )


def create_schedule(settings: RunSettings) -> TrainingSchedule:
    """Return the schedule of a run, with each automatic interval resolved."""
    in_episodes = settings.episodes is not None
    budget = settings.episodes or settings.steps
    assert budget is not None
    log_point_count = budget // (_EPISODES_PER_LOG_POINT if in_episodes else _STEPS_PER_LOG_POINT)
    log_point_count = min(max(log_point_count, _MIN_LOG_POINTS), _MAX_LOG_POINTS)
    log_every = 1 if settings.agent.logs_every_iteration else max(budget // log_point_count, 1)
    return TrainingSchedule(
        budget=budget,
        in_episodes=in_episodes,
        log_every=settings.log.every or log_every,
        eval_every=settings.eval.every or max(budget // _EVALUATION_COUNT, 1),
        max_eval_fraction=None if settings.eval.every else _MAX_EVALUATION_FRACTION,
        eval_episodes=settings.eval.episodes,
        eval_greedy=settings.eval.greedy,
        eval_seed=settings.seed,
        checkpoint_seconds=settings.checkpoint.seconds,
        stop_at=settings.stop_at,
        # With very many environments, the first hundred episodes to end would be only the shortest ones.
        stop_window=max(_STOP_WINDOW, 2 * settings.agent.n_envs),
    )
