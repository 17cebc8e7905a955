"""The state that an actor carries from step to step, in the collector and in both episode runners."""

import gymnasium
import numpy as np
import pytest

from hpo_cli.agents.actors import DiscreteActor
from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.envs.gym.vector_env import GymVectorEnv
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.torso import Torso

INITIAL_COUNT = 1
EPISODE_LENGTHS = (3, 4)  # by sub-environment, so that the episodes end at different steps


class CountingTask(gymnasium.Env):
    """Gives reward 1 if the action is the number of the step. The observation is constant."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(8)

    def __init__(self, truncates):
        self.truncates, self.episode_length = truncates, 1

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        is_done = self.step_count == self.episode_length
        reward = float(action == self.step_count)
        return np.zeros(1, np.float32), reward, is_done and not self.truncates, is_done and self.truncates, {}


def advance_count(state):
    """Return the current `[env]` counts, and increment them in place."""
    counts = state[:, 0].copy()
    state += 1
    return counts


class CountingPolicy(NeuralPolicy):
    def create_initial_state(self, n_envs):
        return np.full((n_envs, 1), INITIAL_COUNT)

    def sample_actions(self, observations, masks, rng_states, state):
        counts = advance_count(state)
        return np.float32(counts[:, None]), counts


class CountingActor(DiscreteActor):
    create_initial_state = CountingPolicy.create_initial_state

    def act(self, observations, masks, rng_states, state=None):
        return advance_count(state)


def create_envs(truncates):
    instances = []

    def create_env():
        instances.append(CountingTask(truncates))
        return instances[-1]

    envs = GymVectorEnv(create_env, len(EPISODE_LENGTHS), np.random.SeedSequence(0))
    for instance, length in zip(instances, EPISODE_LENGTHS, strict=True):
        instance.episode_length = length
    return envs


def create_policy(envs):
    return CountingPolicy(ActorCritic(Torso(envs.spaces, None, [4]), "v"))


@pytest.mark.parametrize("truncates", [False, True])
def test_collector_carries_state_across_rollouts_and_resets_it_with_episode(truncates):
    envs = create_envs(truncates)
    collector = create_policy(envs).create_collector(envs, None)
    first, second = collector.collect(5), collector.collect(2)
    assert first.actions.tolist() == [[1, 2, 3, 1, 2], [1, 2, 3, 4, 1]]
    assert second.actions.tolist() == [[3, 1], [2, 3]]


def test_bootstrap_outputs_use_state_from_before_reset():
    envs = create_envs(truncates=True)
    rollout = create_policy(envs).create_collector(envs, None).collect(5)
    assert rollout.next_outputs[rollout.compute_bootstrap_mask()].ravel().tolist() == [4, 3, 5, 2]


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("create_actor", [create_policy, lambda envs: CountingActor()])
def test_episode_runner_carries_state_and_resets_it_with_episode(create_actor, truncates):
    envs = create_envs(truncates)
    runner = create_actor(envs).create_episode_runner(envs, np.random.SeedSequence(0), greedy=True)
    returns = [runner.run_steps(steps).returns.tolist() for steps in (2, 3, 3)]
    assert returns == [[], [3, 4], [3, 4]]
