from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml

from hpo_cli.agents.exact_evaluation import ExactEvaluationWrapper
from hpo_cli.agents.tabular.agent import TabularAgent
from hpo_cli.envs.finite.mdp import Outcomes, make_mdp
from hpo_cli.envs.finite.vector_env import FiniteVectorEnv
from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.hinge import Objective
from hpo_cli.objectives.margins import AdaptiveMargin, ConstantMargin
from hpo_cli.objectives.weights import advantage_weight, unit_weight
from hpo_cli.settings.agents.tabular import TabularSettings
from hpo_cli.utils.timing import Stopwatch

DEFAULTS = yaml.safe_load((Path(__file__).parents[2] / "conf/agent/tabular.yaml").read_text())


class DenseMdp(NamedTuple):
    """A dense MDP with textbook algorithms: the reference for the sparse implementation."""

    transitions: np.ndarray
    rewards: np.ndarray

    def to_sparse(self):
        n_states, n_actions = self.rewards.shape
        states, actions, successors = np.nonzero(self.transitions)
        outcomes = Outcomes(
            states * n_actions + actions,
            self.transitions[states, actions, successors],
            successors,
            self.rewards[states, actions],
            np.zeros(len(states), bool),
        )
        return make_mdp(outcomes, np.full(n_states, 1 / n_states), n_actions)

    def evaluate_policy(self, policy, gamma):
        chain = np.einsum("sa,sat->st", policy, self.transitions)
        return np.linalg.solve(np.eye(len(chain)) - gamma * chain, (policy * self.rewards).sum(1))

    def run_value_iteration(self, gamma):
        values = np.zeros(len(self.rewards))
        for _ in range(int(np.log(1e-13) / np.log(gamma))):
            values = (self.rewards + gamma * (self.transitions @ values)).max(1)
        return values


@pytest.fixture
def dense_mdp():
    return DenseMdp


@pytest.fixture
def make_random_mdp():
    """Return a factory of MDPs with many ties: few successors, integer rewards and a duplicated action."""

    def make_dense_mdp(seed, scale=1.0, n_states=8, n_actions=4):
        rng = np.random.default_rng(seed)
        transitions = np.zeros((n_states, n_actions, n_states))
        for row in transitions.reshape(-1, n_states):
            np.add.at(row, rng.integers(n_states, size=3), 1 / 3)
        rewards = scale * rng.integers(-2, 3, (n_states, n_actions))
        transitions[:, -1], rewards[:, -1] = transitions[:, 0], rewards[:, 0]
        return DenseMdp(transitions, rewards)

    return make_dense_mdp


@pytest.fixture
def make_tabular_agent():
    def make_agent(mdp, classifier="ratio", variant="wae", seed=0, parts=None, **overrides):
        settings = TabularSettings(**DEFAULTS | overrides)
        objective = Objective(
            CLASSIFIERS.get(classifier, classifier),
            AdaptiveMargin(0.5) if variant.endswith("ae") else ConstantMargin(0.1),
            advantage_weight if variant.startswith("w") else unit_weight,
        )
        objective = replace(objective, **parts or {})
        env_seed, agent_seed = np.random.SeedSequence(seed).spawn(2)
        envs = FiniteVectorEnv(mdp, settings.n_envs, env_seed, 512)
        agent = TabularAgent(settings, objective, envs, agent_seed, stopwatch=Stopwatch())
        return ExactEvaluationWrapper(agent, mdp, settings.gamma)

    return make_agent


@pytest.fixture
def solve_tabular(make_tabular_agent):
    """Return a function that trains a tabular agent until it converges and returns its values."""

    def solve_mdp(*args, **kwargs):
        agent = make_tabular_agent(*args, **kwargs)
        assert any(agent.run_iteration(0).converged for _ in range(300))
        return np.array(agent.create_final_report().summary["values"])

    return solve_mdp


@pytest.fixture
def gridworld_optimum():
    return lambda size: -10 * (1 - 0.99 ** np.indices((size, size)).sum(0).ravel())
