"""Algorithm 1: compute the advantages, use their signs as labels, and move the policy by a margin."""

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.actors import DiscreteActor
from hpo_cli.agents.episodes import NO_EPISODES, EpisodeStatistics
from hpo_cli.agents.exact_evaluation import normalize_policy, replace_illegal_actions
from hpo_cli.agents.reward_signal import RewardSignalMonitor
from hpo_cli.agents.tabular.mirror_descent import LOG_FLOOR, Improvement, improve_policy
from hpo_cli.agents.tabular.returns import estimate_advantages
from hpo_cli.envs.finite.values import get_shared_evaluator
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.objectives.hinge import Objective
from hpo_cli.objectives.margins import MIN_LEGAL_LOG_PROB
from hpo_cli.protocols import Actor, FinalReport, Iteration, Labels, Spaces, State, VectorEnv
from hpo_cli.settings.agents.tabular import TabularSettings
from hpo_cli.utils.timing import Stopwatch

_ILLEGAL_LOGIT = -1e9  # gives probability 0, and is finite so that `0 * log 0` is 0


class TabularActor(DiscreteActor):
    """A table of log-probabilities, `[state, action]`, that starts as uniform over the legal actions."""

    def __init__(self, spaces: Spaces, masks: np.ndarray | None) -> None:
        shape = spaces.shape[0], spaces.n_actions
        self.legal = np.ones(shape, bool) if masks is None else masks
        self.log_policy = _masked_log_softmax(torch.zeros(shape, dtype=torch.float64), self.legal)

    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        rows = self.log_policy[torch.tensor(observations)]
        return (rows if masks is None else _masked_log_softmax(rows, masks)).exp().numpy()

    def state_dict(self) -> State:
        return {"log_policy": self.log_policy.clone()}

    def load_state_dict(self, state: State) -> None:
        self.log_policy = state["log_policy"].clone()
        if not np.array_equal(
            self.log_policy > MIN_LEGAL_LOG_PROB, self.legal
        ):  # trained with different masks
            self.log_policy = _masked_log_softmax(self.log_policy.clamp(min=LOG_FLOOR), self.legal)


def _masked_log_softmax(logits: Tensor, legal: np.ndarray) -> Tensor:
    return logits.where(torch.tensor(legal), _ILLEGAL_LOGIT).log_softmax(-1)


class TabularAgent:
    """An `Agent` that optimises `objective` on a `TabularActor`, with exact or sampled advantages."""

    def __init__(
        self,
        settings: TabularSettings,
        objective: Objective,
        envs: FiniteVectorEnv,
        seed: np.random.SeedSequence,
        *,
        stopwatch: Stopwatch,
    ) -> None:
        self.envs: VectorEnv = envs
        self._envs = envs
        self._settings = settings
        self._objective = objective
        self._stopwatch = stopwatch
        self._evaluator = get_shared_evaluator(replace_illegal_actions(envs.mdp), settings.gamma)
        self._table = TabularActor(envs.spaces, envs.mdp.masks)
        self.actor: Actor = self._table
        action_seed, flip_seed = seed.spawn(2)
        self._rng_states = create_rng_states(action_seed, envs.n_envs)
        self._flip_rng = np.random.default_rng(flip_seed)
        self._episode_statistics = EpisodeStatistics(envs.n_envs)
        self._signal_monitor = RewardSignalMonitor()
        self._cap_hit_count = 0
        self._latest_update: tuple[Tensor, Tensor, Improvement] | None = None

    def run_iteration(self, progress: float) -> Iteration:
        settings = self._settings
        if settings.advantages == "exact":
            self._update_policy(
                self._evaluator.evaluate(self._compute_policy()).compute_advantages(), progress
            )
            converged = self._compute_value_gap() <= self._compute_gap_tolerance()
            self._stopwatch.record_lap("advantages")
            return Iteration(1, NO_EPISODES, converged)

        policy = self._compute_policy()
        batch = self._envs.collect_trajectories(policy, settings.n_steps, self._rng_states)
        episodes = self._episode_statistics.add(batch.rewards, batch.terminated, batch.truncated)
        self._signal_monitor.update(batch.rewards, batch.terminated)
        self._stopwatch.record_lap("rollout")
        self._update_policy(estimate_advantages(batch, policy, settings.gamma), progress)
        return Iteration(batch.states.size, episodes)

    def _update_policy(self, advantages: np.ndarray, progress: float) -> None:
        settings = self._settings
        flipped = self._flip_rng.random(advantages.shape) < settings.flip
        advantage = torch.from_numpy(np.where(flipped, -advantages, advantages) * self._table.legal)
        self._stopwatch.record_lap("advantages")
        improvement = improve_policy(
            self._objective,
            self._table.log_policy,
            advantage,
            progress,
            zeta=settings.zeta,
            step_size=settings.step_size,
            max_steps=settings.solver_steps,
        )
        self._cap_hit_count += int(improvement.is_capped.sum())
        self._latest_update = advantage, self._table.log_policy, improvement
        self._table.log_policy = improvement.log_new
        self._stopwatch.record_lap("optimizer")

    def _compute_policy(self) -> np.ndarray:
        return normalize_policy(self._table.log_policy.exp().numpy())

    def _compute_value_gap(self) -> float:
        return self._evaluator.compute_value_gap(self._evaluator.evaluate(self._compute_policy()))

    def _compute_gap_tolerance(self) -> float:
        optimum = self._evaluator.optimum
        # If all optimal values are 0, the largest absolute Q sets the scale.
        return self._settings.tolerance * float(np.abs(optimum.values).max() or np.abs(optimum.q).max())

    def collect_metrics(self) -> dict[str, float]:
        if self._latest_update is None:
            return {}
        advantage, log_old, improvement = self._latest_update
        log_new = improvement.log_new
        is_nonterminal = self._envs.mdp.compute_nonterminal_mask()
        samples = {
            "loss/policy": improvement.loss,
            "policy/past_margin": improvement.margin_violation < 0,
            "hinge/active_share": improvement.margin_violation > 0,
            "hinge/mean_margin": improvement.margin,
            "hinge/positive_labels": advantage[advantage != 0] > 0,
            "policy/entropy": -(log_new.exp() * log_new).sum(-1)[is_nonterminal],
            "policy/kl": (log_old.exp() * (log_old - log_new)).sum(-1)[is_nonterminal],
            "solver/capped_share": improvement.is_capped[improvement.has_both_labels],
        }
        means = {tag: float(values.double().mean()) for tag, values in samples.items() if len(values)}
        return means | {"solver/steps": improvement.step_count}

    def get_labels(self) -> Labels | None:
        if self._latest_update is None:
            return None
        signs = self._latest_update[0].sign().numpy()
        states, actions = np.nonzero(signs)
        return Labels(states, actions, signs[states, actions])

    def create_final_report(self) -> FinalReport:
        summary = {"cap_hits": self._cap_hit_count, "objective_profile": self._objective.compute_profile()}
        if self._settings.advantages == "sampled":
            return FinalReport(summary, notes=self._signal_monitor.list_warnings("agent.advantages=exact"))
        gap, tolerance = self._compute_value_gap(), self._compute_gap_tolerance()
        converged = gap <= tolerance
        note = (
            f"Reached the optimum: the value gap is {gap:.2g}."
            if converged
            else f"Did not reach the optimum: the value gap is {gap:.2g} (tolerance {tolerance:.2g}). "
            "More steps may close it; that is proved only for ratio, log and root with the hinge, the "
            "adaptive margin and true labels."
        )
        return FinalReport(summary | {"converged": converged}, notes=(note,))

    def state_dict(self) -> State:
        return {
            "model": self._table.state_dict(),
            "envs": self._envs.state_dict(),
            "tally": self._episode_statistics.state_dict(),
            "reward_signal": self._signal_monitor.state_dict(),
            "streams": self._rng_states.copy(),
            "flips": self._flip_rng.bit_generator.state,
            "cap_hits": self._cap_hit_count,
        }

    def load_state_dict(self, state: State) -> None:
        self.load_model(state)
        self._envs.load_state_dict(state["envs"])
        self._episode_statistics.load_state_dict(state["tally"])
        self._signal_monitor.load_state_dict(state["reward_signal"])
        self._rng_states[...] = state["streams"]
        self._flip_rng.bit_generator.state = state["flips"]
        self._cap_hit_count = state["cap_hits"]

    def load_model(self, state: State) -> None:
        self._table.load_state_dict(state["model"])
        self._latest_update = None
