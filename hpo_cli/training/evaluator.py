"""Evaluation during a run: opening its environments, and loading an earlier policy to compare with."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property

from hpo_cli.envs.source import EnvSource
from hpo_cli.errors import UsageError, WorkerError
from hpo_cli.protocols import Actor, State
from hpo_cli.training.evaluation import (
    EvaluatedEpisodes,
    count_evaluation_envs,
    play_episodes,
    spawn_evaluation_seeds,
)
from hpo_cli.training.schedule import TrainingSchedule


class EvaluationSkippedError(Exception):
    """No environment in the current training state can be opened without affecting training."""


class Evaluator:
    """Evaluates policies on the episodes that `schedule.eval_seed` determines."""

    def __init__(
        self,
        envs: EnvSource,
        create_actor: Callable[[], Actor],
        schedule: TrainingSchedule,
        should_stop: Callable[[], bool],
    ) -> None:
        self._envs = envs
        self._create_actor = create_actor
        self._schedule = schedule
        self._should_stop = should_stop

    @cached_property
    def can_drift(self) -> bool:
        """Whether scores from different steps may be from different tasks."""
        return self._envs.can_drift

    def evaluate(self, actor: Actor, step_limit: int, is_final: bool) -> EvaluatedEpisodes:
        """Play the run's evaluation episodes, or raise `EvaluationSkippedError`.

        Args:
            actor: The policy.
            step_limit: The maximum episode length, if the environment has no time limit.
            is_final: Whether training has ended.
        """
        schedule, cause = self._schedule, "Only one instance can be open"
        n_envs = count_evaluation_envs(schedule.eval_episodes)
        env_seed = spawn_evaluation_seeds(schedule.eval_seed)[0]
        openers = list(self._envs.list_evaluation_openers(n_envs, env_seed, step_limit, is_final=is_final))
        for open_envs in openers:
            try:
                with closing(open_envs()) as envs:
                    return play_episodes(
                        actor,
                        envs,
                        schedule.eval_episodes,
                        schedule.eval_seed,
                        schedule.eval_greedy,
                        self._should_stop,
                    )
            except (WorkerError, UsageError) as error:
                if open_envs is openers[-1] and (is_final or not self.can_drift):
                    raise
                cause = str(error).splitlines()[0].rstrip(".")
        raise EvaluationSkippedError(
            "An evaluation before the last is skipped if the environment cannot be copied in the state that"
            f" training has reached. {cause}. To allow that, give it state_dict() and load_state_dict(state)."
        )

    def load_actor(self, model: State) -> Actor:
        """Return a second actor with the weights `model`. The next call overwrites them."""
        self._second_actor.load_state_dict(model)
        return self._second_actor

    @cached_property
    def _second_actor(self) -> Actor:
        return self._create_actor()
