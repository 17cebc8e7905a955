"""Exact evaluation of any agent's policy on a finite MDP."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hpo_cli.envs.finite.mdp import Mdp, Outcomes
from hpo_cli.envs.finite.rendering import format_policy_arrows
from hpo_cli.envs.finite.values import get_shared_evaluator
from hpo_cli.protocols import Agent, FinalReport, Iteration, Labels, State


class ExactEvaluationWrapper:
    """An `Agent` wrapper that adds exact values to the metrics and the final report. Training is unchanged.

    `run_iteration` only records the current policy. The Bellman equations are solved on request.
    """

    def __init__(self, agent: Agent, mdp: Mdp, gamma: float) -> None:
        self.envs, self.actor = agent.envs, agent.actor
        self._agent = agent
        self._mdp = mdp
        self._evaluator = get_shared_evaluator(replace_illegal_actions(mdp), gamma)
        self._old_policy: np.ndarray | None = None

    def run_iteration(self, progress: float) -> Iteration:
        self._old_policy = self._compute_policy()
        return self._agent.run_iteration(progress)

    def collect_metrics(self) -> dict[str, float]:
        evaluator = self._evaluator
        old = None if self._old_policy is None else evaluator.evaluate(self._old_policy)
        new = evaluator.evaluate(self._compute_policy())
        exact = {
            "exact/value_gap": evaluator.compute_value_gap(new),
            "exact/l1": evaluator.compute_l1_distance(new),
        }
        if old is not None:
            exact["exact/worst_fall"] = max(0.0, float((old.values - new.values).max()))
            labels = self._agent.get_labels()
            if labels is not None and labels.signs.any():
                true_signs = np.sign(old.compute_advantages()[labels.observations, labels.actions])
                exact["exact/right_labels"] = float((labels.signs == true_signs)[labels.signs != 0].mean())
        return self._agent.collect_metrics() | exact

    def create_final_report(self) -> FinalReport:
        report = self._agent.create_final_report()
        final = self._evaluator.evaluate(self._compute_policy())
        summary = {
            "value_gap": self._evaluator.compute_value_gap(final),
            "l1": self._evaluator.compute_l1_distance(final),
            "values": final.values.tolist(),
        }
        grid = self._mdp.grid
        texts = {} if grid is None else {"exact/policy": format_policy_arrows(self._mdp, grid, final.policy)}
        return FinalReport({**report.summary, **summary}, {**report.texts, **texts}, report.notes)

    def get_labels(self) -> Labels | None:
        return self._agent.get_labels()

    def state_dict(self) -> State:
        return self._agent.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._old_policy = None
        self._agent.load_state_dict(state)

    def load_model(self, state: State) -> None:
        self._old_policy = None
        self._agent.load_model(state)

    def _compute_policy(self) -> np.ndarray:
        return normalize_policy(self.actor.probabilities(np.arange(self._mdp.n_states), self._mdp.masks))


@lru_cache(maxsize=1)  # `get_shared_evaluator` caches by the identity of the MDP
def replace_illegal_actions(mdp: Mdp) -> Mdp:
    """Give each illegal action the outcomes of the first legal one, so that it cannot raise the optimum."""
    if mdp.masks is None:
        return mdp
    pairs = np.arange(mdp.masks.size).reshape(mdp.masks.shape)
    substitutes = np.where(mdp.masks, pairs, pairs[:, :1] + mdp.masks.argmax(1, keepdims=True)).ravel()
    starts, ends = (np.searchsorted(mdp.outcomes.pairs, substitutes, side) for side in ("left", "right"))
    rows = np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
    outcomes = Outcomes(*(column[rows] for column in mdp.outcomes))
    return replace(mdp, outcomes=outcomes._replace(pairs=pairs.ravel().repeat(ends - starts)))


def normalize_policy(probabilities: np.ndarray) -> np.ndarray:
    """Return float64 rows that sum to 1. Float32 rounding errors would act as a change of the discount."""
    policy = np.ascontiguousarray(probabilities, np.float64)
    return policy / policy.sum(1, keepdims=True)
