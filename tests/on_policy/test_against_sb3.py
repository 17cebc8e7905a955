"""Given the same weights and rollout, one update equals that of Stable-Baselines3."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from hpo_cli.factory.context import RunContext

# Above Table 1's, so that a step is far larger than rounding and PPO's clipping is active.
LEARNING_RATES = {"ppo": 1e-2, "a2c": 0.1}
# Adam divides by the gradient's size, which magnifies the rounding of units that are barely active.
# A2C's step differs by 5e-5 between PyTorch's own CPU and GPU.
RELATIVE_TOLERANCES = {"ppo": 5e-4, "a2c": 1e-4}


class PaperTorso(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 128)
        self.conv, self.linear = nn.Conv2d(space.shape[2], 16, 3), nn.Linear(1024, 128)

    def forward(self, frames):
        return self.linear(self.conv(frames.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1).flatten(1)).relu()


class VecEnvAdapter(VecEnv):
    """Exposes a `VectorEnv` to Stable-Baselines3."""

    def __init__(self, envs):
        self.envs = envs
        super().__init__(envs.n_envs, gym.spaces.Box(0, 1, envs.spaces.shape, bool), gym.spaces.Discrete(6))

    def reset(self):
        return self.envs.observe()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        rewards, terminated, truncated, next_observations, *_ = self.envs.step(self.actions)
        infos = [
            {"TimeLimit.truncated": is_truncated, "terminal_observation": frame}
            for is_truncated, frame in zip(truncated, next_observations, strict=True)
        ]
        return self.envs.observe(), rewards, terminated | truncated, infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def create_reference_model(name, envs):
    policy = {"features_extractor_class": PaperTorso, "net_arch": []}
    if name == "a2c":
        policy |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        return A2C(
            "MlpPolicy",
            VecEnvAdapter(envs),
            learning_rate=LEARNING_RATES[name],
            policy_kwargs=policy,
            device="cpu",
            ent_coef=0.01,
        )
    schedule = {"n_steps": 128, "batch_size": 512, "n_epochs": 4}
    linear_schedules = {
        "learning_rate": lambda remaining: LEARNING_RATES[name] * remaining,
        "clip_range": lambda remaining: 0.1 * remaining,
    }
    return PPO(
        "MlpPolicy",
        VecEnvAdapter(envs),
        policy_kwargs=policy,
        device="cpu",
        ent_coef=0.01,
        **schedule,
        **linear_schedules,
    )


def to_sb3_names(model):
    reference = {}
    for kind in ("weight", "bias"):
        reference[f"features_extractor.conv.{kind}"] = model[f"torso.conv.{kind}"]
        reference[f"features_extractor.linear.{kind}"] = model[f"torso.linear.0.{kind}"]
        reference[f"action_net.{kind}"], reference[f"value_net.{kind}"] = model[f"heads.{kind}"].split(6)
    return reference


@pytest.mark.parametrize("backend", ["compiled", "plain"])
@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_minatar_update_matches_sb3(name, backend, settings_for, tmp_path, monkeypatch):
    overrides = (
        f"agent.learning_rate={LEARNING_RATES[name]}",
        "agent.ent_coef=0.01",
        "env.max_episode_steps=9",
    )
    settings = settings_for(f"agent={name}", f"backend={backend}", *overrides)
    agent, agent_copy = (RunContext(settings, tmp_path).create_agent() for _ in range(2))
    agent.run_iteration(0.9)  # so that biases are not zero and the games have started
    agent.optimizer.load_state_dict(agent_copy.optimizer.state_dict())
    agent_copy.load_state_dict(copy.deepcopy(agent.state_dict()))
    before = to_sb3_names(agent.state_dict()["model"])
    agent.run_iteration(0.9)
    after = to_sb3_names(agent.state_dict()["model"])
    rollout = agent._metrics.latest_update.rollout
    assert rollout.truncated.any() and rollout.terminated.any()

    model = create_reference_model(name, agent_copy.envs)
    model.policy.load_state_dict(before, strict=False)
    model.set_logger(Logger(None, []))
    _, callback = model._setup_learn(1)
    actions = iter(torch.tensor(rollout.actions.T))

    def replay_actions(observations):
        step_actions = next(actions)
        return step_actions, *model.policy.evaluate_actions(observations, step_actions)[:2]

    monkeypatch.setattr(model.policy, "forward", replay_actions)
    monkeypatch.setattr(np.random, "permutation", agent_copy._shuffle_rng.permutation)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    model._current_progress_remaining = 0.1
    model.train()

    if name == "ppo":
        assert model.logger.name_to_value["train/clip_fraction"] > 0
    for key, reference in model.policy.named_parameters():
        step_norm = (reference - before[key]).norm()
        rounding = torch.finfo(torch.float32).eps * reference.norm()
        assert step_norm > 100 * rounding, key
        assert (reference - after[key]).norm() <= RELATIVE_TOLERANCES[name] * step_norm + rounding, key
