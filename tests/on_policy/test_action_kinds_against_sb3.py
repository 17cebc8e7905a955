"""Gaussian, multi-discrete and masked updates equal those of Stable-Baselines3 and sb3-contrib."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from toy_envs import echo

from hpo_cli.networks.normalization import RunningMoments

SPACES = {"box": Box(-1, 1, (2,)), "discrete": Discrete(4), "multi": MultiDiscrete([4, 3])}
HYPERPARAMETERS = {
    "n_steps": 32,
    "batch_size": 128,
    "n_epochs": 4,
    "learning_rate": 0.01,
    "ent_coef": 0.01,
    "gae_lambda": 0.9,
    "gamma": 0.99,
    "vf_coef": 0.5,
}


class Torso(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        self.linear, self.norm = nn.ModuleList([nn.Linear(4, 64), nn.Linear(64, 64)]), nn.LayerNorm(64)

    def forward(self, x):
        return self.norm(self.linear[1](self.linear[0](x).relu())).relu()


class VecEnvAdapter(VecEnv):
    """Exposes a `VectorEnv` to Stable-Baselines3, with observations standardised by fixed statistics."""

    def __init__(self, envs, actions, model):
        self.envs = envs
        self.mean, self.variance = (
            model[f"torso.standardizers.0.{key}"].numpy() for key in ("mean", "variance")
        )
        super().__init__(envs.n_envs, Box(-10, 10, (4,)), actions)

    def standardize(self, observations):
        return np.float32((observations - self.mean) / np.sqrt(self.variance))

    def reset(self):
        return self.standardize(self.envs.observe())

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        step = self.envs.step(self.actions)
        finals = zip(step.truncated, self.standardize(step.next_observations), strict=True)
        infos = [
            {"TimeLimit.truncated": is_truncated, "terminal_observation": final}
            for is_truncated, final in finals
        ]
        return self.reset(), step.rewards, step.terminated | step.truncated, infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    def env_method(self, name):
        return list(self.envs.get_action_masks())

    close = set_attr = env_is_wrapped = None


def to_sb3_names(model):
    reference = {key.replace("torso.", "features_extractor."): value for key, value in model.items()}
    for kind in ("weight", "bias"):
        reference[f"action_net.{kind}"], reference[f"value_net.{kind}"] = model[f"heads.{kind}"].tensor_split(
            [-1]
        )
    return reference


@pytest.mark.parametrize("backend", ["compiled", "plain"])
@pytest.mark.parametrize("name", ["ppo", "hpo"])
@pytest.mark.parametrize(
    ("action_kind", "mask"), [("box", None), ("multi", None), ("discrete", "info"), ("multi", "info")]
)
def test_update_matches_sb3(action_kind, mask, name, backend, agent_for, monkeypatch):
    """The hinge, with its advantages unscaled, has the gradient of PPO's loss without normalisation."""
    overrides = [
        *echo("vector", action_kind, mask),
        f"agent={name}",
        f"backend={backend}",
        "agent.normalize_rewards=false",
        "agent.max_kl=null",
    ]
    overrides += [f"agent.{key}={value}" for key, value in HYPERPARAMETERS.items()]
    overrides += ["agent.scale_advantages=false"] if name == "hpo" else []
    agent, agent_copy = agent_for(*overrides), agent_for(*overrides)
    initial_optimizer_state = agent.optimizer.state_dict()
    agent.run_iteration(0.9)  # for the statistics
    agent_copy.run_iteration(0.9)
    agent.optimizer.load_state_dict(initial_optimizer_state)
    before = agent.actor.state_dict()
    agent.run_iteration(0.0)
    after, rollout = to_sb3_names(agent.actor.state_dict()), agent._metrics.latest_update.rollout
    assert rollout.truncated.any() and rollout.terminated.any()

    options = {"features_extractor_class": Torso, "net_arch": []}
    model = (MaskablePPO if mask else PPO)(
        "MlpPolicy",
        VecEnvAdapter(agent_copy.envs, SPACES[action_kind], before),
        normalize_advantage=name == "ppo",
        policy_kwargs=options,
        device="cpu",
        **HYPERPARAMETERS,
    )
    model.policy.load_state_dict(before := to_sb3_names(before), strict=False)
    model.set_logger(Logger(None, []))
    _, callback = model._setup_learn(1)
    actions = iter(torch.tensor(rollout.actions).unbind(1))

    def replay_actions(observations, **masks):
        step_actions = next(actions)
        return step_actions, *model.policy.evaluate_actions(observations, step_actions, **masks)[:2]

    monkeypatch.setattr(model.policy, "forward", replay_actions)
    monkeypatch.setattr(np.random, "permutation", copy.deepcopy(agent_copy._shuffle_rng).permutation)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    model.train()

    for key, reference in model.policy.named_parameters():
        step_norm = (reference - before[key]).norm()
        assert step_norm > 0 and (reference - after[key]).norm() <= 5e-4 * step_norm, key


def test_running_moments_match_sb3():
    actual, reference, rng = (
        RunningMoments(3),
        RunningMeanStd(epsilon=0, shape=(3,)),
        np.random.default_rng(0),
    )
    for size in (1, 50, 7):
        batch = rng.normal([1e6, 0, -3], [1, 1e-5, 40], (size, 3))
        actual.update(torch.tensor(batch))
        reference.update(batch)
    np.testing.assert_allclose([actual.mean, actual.variance], [reference.mean, reference.var], rtol=1e-9)
