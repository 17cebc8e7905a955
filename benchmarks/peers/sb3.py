"""Train Stable-Baselines3 with our network and settings, and print its speed and score as a JSON line.

taskset -c 0 python benchmarks/peers/sb3.py --env breakout --schedule hpo --steps 20000
"""

import argparse
import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from torch import nn

# Table 1. Stable-Baselines3 has no HPO, so it runs PPO on that schedule: the same arithmetic.
SCHEDULES = {
    "hpo": {"n_steps": 64, "batch_size": 256, "n_epochs": 10, "vf_coef": 0.8},
    "ppo": {"n_steps": 128, "batch_size": 512, "n_epochs": 4, "vf_coef": 0.5},
}


class Torso(BaseFeaturesExtractor):
    """One torso under both heads, where Stable-Baselines3's default has two."""

    def __init__(self, space: gym.Space, hidden: list[int]) -> None:
        super().__init__(space, hidden[-1])
        self.images = len(space.shape) == 3
        layers = [nn.Conv2d(space.shape[2], 16, 3), nn.ReLU()] if self.images else []
        layers.append(nn.Flatten())
        inputs = 1024 if self.images else gym.spaces.flatdim(space)
        for width in hidden:
            layers += [nn.Linear(inputs, width), nn.ReLU()]
            inputs = width
        self.layers = nn.Sequential(*layers)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2) if self.images else observations)


class Gridworld(gym.Env):
    """The paper's 4 x 4 gridworld."""

    observation_space = gym.spaces.Discrete(16)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(1, 16))
        return self.cell, {}

    def step(self, action: int) -> tuple:
        down, right = ((-1, 0), (1, 0), (0, 1), (0, -1))[action]
        self.cell = 4 * min(max(self.cell // 4 + down, 0), 3) + min(max(self.cell % 4 + right, 0), 3)
        return self.cell, 1.0 if self.np_random.random() < 0.5 else -1.2, self.cell == 0, False, {}


def make_env(name: str) -> gym.Env:
    if name == "gridworld":
        return gym.wrappers.TimeLimit(Gridworld(), 512)
    if name in gym.registry:
        return gym.make(name)
    from minatar.gym import BaseEnv

    return BaseEnv(name)


def run_benchmark(arguments: list[str]) -> dict:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="breakout", help="a MinAtar game, gridworld or a Gymnasium id")
    parser.add_argument("--schedule", choices=[*SCHEDULES, "a2c"], default="hpo")
    parser.add_argument("--hidden", type=int, nargs="+", default=[128])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    torch.set_num_threads(1)

    n_envs = 16 if args.schedule == "a2c" else 8
    envs = VecMonitor(DummyVecEnv([lambda: make_env(args.env)] * n_envs))
    policy = {"features_extractor_class": Torso, "features_extractor_kwargs": {"hidden": args.hidden}}
    policy["net_arch"] = []
    common_kwargs = {"seed": args.seed, "device": "cpu", "ent_coef": 0.0, "policy_kwargs": policy}
    if args.schedule == "a2c":
        policy |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        model = A2C("MlpPolicy", envs, **common_kwargs)
    else:
        linear_schedules = {
            "learning_rate": lambda progress_remaining: 2.5e-4 * max(progress_remaining, 0),
            "clip_range": lambda progress_remaining: 0.1 * max(progress_remaining, 0),
        }
        model = PPO("MlpPolicy", envs, **linear_schedules, **SCHEDULES[args.schedule], **common_kwargs)

    final_returns = []

    def record_episodes(step: dict, _: dict) -> bool:
        if model.num_timesteps > 0.9 * args.steps:
            final_returns.extend(info["episode"]["r"] for info in step["infos"] if "episode" in info)
        return True

    start = time.perf_counter()
    model.learn(args.steps, callback=record_episodes)
    speed = model.num_timesteps / (time.perf_counter() - start)
    final_return = float(np.mean(final_returns)) if final_returns else None
    return {**vars(args), "steps_per_s": speed, "final_return": final_return}


if __name__ == "__main__":
    print(json.dumps(run_benchmark(sys.argv[1:])))
