"""Score Stable-Baselines3's PPO with its defaults, and print a row of results/sb3_defaults.csv.

    python -m benchmarks.peers.sb3_scores Acrobot-v1 200000 0

The score is our `final_return`: the mean of the training episodes that end in the last tenth of the steps.
"""

import argparse

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.monitor import Monitor


def make_env(env_id: str) -> gym.Env:
    if not env_id.startswith("MiniGrid"):
        return gym.make(env_id)
    from minigrid.wrappers import ImgObsWrapper

    return gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make(env_id)))  # SB3 rejects the mission text.


def compute_final_return(env_id: str, steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    with Monitor(make_env(env_id)) as env:
        model = stable_baselines3.PPO("MlpPolicy", env, seed=seed, device="cpu")
        model.learn(steps)
        is_final = np.cumsum(env.get_episode_lengths()) > 0.9 * model.num_timesteps
        return float(np.array(env.get_episode_rewards())[is_final].mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    parser.add_argument("seed", type=int)
    args = parser.parse_args()
    score = compute_final_return(args.env, args.steps, args.seed)
    print(args.env, args.steps, args.seed, f"{score:.6g}", stable_baselines3.__version__, sep=",")
