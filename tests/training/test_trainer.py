"""The training loop and evaluation, with a fake agent whose episode get_length are fixed."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.protocols import Iteration, Spaces
from hpo_cli.training.evaluation import evaluate_policy, spawn_evaluation_seeds
from hpo_cli.training.evaluator import Evaluator
from hpo_cli.training.schedule import TrainingSchedule
from hpo_cli.training.trainer import Trainer
from hpo_cli.utils.confidence_intervals import compute_mean_interval
from hpo_cli.utils.timing import Stopwatch

SCHEDULE = TrainingSchedule(
    budget=1000,
    in_episodes=False,
    log_every=100,
    eval_every=500,
    max_eval_fraction=None,
    eval_episodes=4,
    eval_greedy=False,
    eval_seed=0,
    checkpoint_seconds=3600,
)


class FakeEpisodeRunner:
    """The reward is 1 per step. Sub-environment `i` has episodes of `get_length(i)` steps."""

    def __init__(self, n_envs, get_length):
        self.n_envs, self.get_length = n_envs, get_length
        self.remaining_steps = np.array([get_length(env) for env in range(n_envs)])
        self.statistics = EpisodeStatistics(n_envs)

    def run_steps(self, steps):
        ends = np.zeros((self.n_envs, steps), bool)
        for step in range(steps):
            self.remaining_steps -= 1
            for env in np.flatnonzero(self.remaining_steps == 0):
                ends[env, step], self.remaining_steps[env] = True, self.get_length(env)
        return self.statistics.add(np.ones(ends.shape), ends, np.zeros_like(ends))


class FakeAgent:
    """Takes 7 steps per iteration in each of 2 sub-environments."""

    def __init__(self, get_length=lambda env: 3, converges_after=None):
        self.get_length, self.converges_after = get_length, converges_after
        self.runner, self.progress = FakeEpisodeRunner(2, get_length), []

    def run_iteration(self, progress):
        self.progress.append(progress)
        return Iteration(14, self.runner.run_steps(7), len(self.progress) == self.converges_after)

    def collect_metrics(self):
        return {"iterations": len(self.progress), "policy/entropy": 0.5, "exact/value_gap": 0.25}

    @property
    def actor(self):
        return self

    envs = SimpleNamespace(
        spaces=Spaces("discrete", (1,), 1), observe=lambda: None, get_action_masks=lambda: None
    )

    def state_dict(self):
        return {"weight": np.ones(1)}

    def probabilities(self, observations, masks):
        return np.ones((2, 1))

    def create_episode_runner(self, envs, seed, greedy):
        return FakeEpisodeRunner(envs.n_envs, self.get_length)


class RecordingSink:
    def __init__(self):
        self.episode_end_steps, self.points, self.scores, self.checkpoint_count = [], {}, [], 0

    def log_episodes(self, episodes):
        self.episode_end_steps += episodes.steps.tolist()

    def log_scalars(self, steps, episodes, values):
        for tag, value in values.items():
            self.points.setdefault(tag, []).append((steps, value))

    log_timings = staticmethod(lambda steps, values: None)
    report_progress = staticmethod(lambda progress: None)

    def get_best_score(self):
        return None

    def save_best(self, model, score):
        self.scores.append(score)

    def save_checkpoint(self):
        self.checkpoint_count += 1


def open_fake_envs(n_envs, seed):
    return SimpleNamespace(n_envs=n_envs, close=lambda: None)


def create_trainer(agent, should_stop=lambda: False, **overrides):
    def list_openers(n_envs, seed, step_limit, is_final):
        return [lambda: open_fake_envs(n_envs, seed)]

    schedule = replace(SCHEDULE, **overrides)
    envs = SimpleNamespace(can_drift=False, list_evaluation_openers=list_openers)
    return Trainer(agent, schedule, Evaluator(envs, None, schedule, should_stop), Stopwatch(), should_stop)


def run_trainer(agent, should_stop=lambda: False, **overrides):
    trainer, sink = create_trainer(agent, should_stop, **overrides), RecordingSink()
    trainer.run(sink)
    return trainer, sink


def test_trainer_logs_at_start_log_points_and_end():
    _, sink = run_trainer(FakeAgent(), budget=350)
    assert sink.points["iterations"] == [(0, 0), (14, 1), (112, 8), (210, 15), (308, 22), (350, 25)]


def test_episode_steps_count_from_run_start():
    _, sink = run_trainer(FakeAgent(), budget=28)
    assert sink.episode_end_steps == [6, 6, 12, 12, 18, 18, 24, 24]


def test_progress_stays_below_one_in_partial_last_iteration():
    agent = FakeAgent()
    trainer, _ = run_trainer(agent, budget=100)
    assert agent.progress == [steps / 100 for steps in range(0, 100, 14)]
    assert (trainer.state.steps, trainer.get_progress().fraction) == (112, 1)


def test_episode_budget_determines_progress_and_end():
    agent = FakeAgent(lambda env: 7)
    trainer, _ = run_trainer(agent, budget=10, in_episodes=True)
    assert agent.progress == [0, 0.2, 0.4, 0.6, 0.8]
    assert (trainer.state.episodes, trainer.state.steps) == (10, 70)


def test_convergence_ends_run_with_log_point_and_score():
    trainer, sink = run_trainer(FakeAgent(converges_after=3))
    assert trainer.finished
    assert sink.points["iterations"][-1] == (42, 3)
    assert [score.steps for score in sink.scores] == [42]


def test_progress_carries_return_history_and_latest_metrics():
    trainer, sink = run_trainer(FakeAgent(), budget=350)
    progress = pickle.loads(pickle.dumps(trainer.get_progress()))
    assert progress.return_history == tuple(value for _, value in sink.points["episode/return"]) == (3,) * 5
    assert (progress.entropy, progress.value_gap, progress.score) == (0.5, 0.25, sink.scores[-1])


def test_checkpoint_interval_determines_checkpoint_count():
    assert run_trainer(FakeAgent(), budget=140)[1].checkpoint_count == 1
    assert run_trainer(FakeAgent(), budget=140, checkpoint_seconds=0)[1].checkpoint_count == 10


def test_automatic_evaluation_is_skipped_above_step_fraction():
    _, explicit = run_trainer(FakeAgent(), budget=14_000, eval_every=140)
    _, automatic = run_trainer(FakeAgent(), budget=14_000, eval_every=140, max_eval_fraction=0.05)
    assert len(explicit.scores) == 100
    # An evaluation is estimated at 4 x 3 steps and takes 2 x 32. Each step requires 20 training steps.
    assert [score.steps for score in automatic.scores[:3]] == [280, 1540, 2940]
    assert automatic.scores[-1].steps == 14_000


def test_interrupted_evaluation_runs_after_resume():
    agent = FakeAgent()
    first, sink = run_trainer(agent, should_stop=lambda: len(agent.progress) == 10, budget=140)
    assert not first.finished and not sink.scores

    second = create_trainer(agent, budget=140)
    second.load_state_dict(first.state_dict())
    second.run(sink)
    assert second.finished and len(agent.progress) == 10
    assert [(score.steps, score.mean) for score in sink.scores] == [(140, 3)]


def test_evaluation_is_not_biased_toward_short_episodes():
    agent = FakeAgent(lambda env: 100 if env % 2 else 1)
    assert evaluate_policy(agent, open_fake_envs, 100, 0, False).returns.mean() == 50.5


@pytest.mark.parametrize("episodes", [1, 2, 7, 1100])
def test_evaluation_plays_requested_episode_count(episodes):
    assert evaluate_policy(FakeAgent(), open_fake_envs, episodes, 0, False).returns.tolist() == [3] * episodes


def test_evaluation_seeds_differ_from_training_seeds():
    training = np.random.SeedSequence(0).spawn(4)
    seeds = [*training, *(child for seed in training for child in seed.spawn(4)), *spawn_evaluation_seeds(0)]
    assert len({seed.generate_state(1, np.uint64)[0] for seed in seeds}) == len(seeds)


def test_mean_interval_matches_student_t():
    returns = np.array([1.0, 4.0, 2.0, 9.0, 3.0])
    assert compute_mean_interval(returns)[1:3] == pytest.approx(
        stats.ttest_1samp(returns, 0).confidence_interval()
    )
    assert np.isnan(compute_mean_interval(returns[:1]).low)
