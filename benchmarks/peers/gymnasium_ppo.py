"""Time a Gymnasium environment by itself, or under PPO of Stable-Baselines3 or SBX, on their networks."""

import argparse
import json
import sys
from importlib import import_module
from time import perf_counter

import gymnasium as gym
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize


def make_env(env_id: str) -> gym.Env:
    return gym.make(env_id, disable_env_checker=True)


def measure_env_speed(env_id: str, steps: int) -> float:
    """Return steps/s with presampled random actions: an upper bound for a trainer on one core."""
    with make_env(env_id) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        convert_action = int if isinstance(env.action_space, gym.spaces.Discrete) else lambda action: action
        actions = [convert_action(env.action_space.sample()) for _ in range(steps)]
        start = perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):  # terminated or truncated
                env.reset()
        return steps / (perf_counter() - start)


def measure_ppo_speed(
    library: str, env_id: str, steps: int, n_envs: int, n_steps: int, batch_size: int, n_epochs: int
) -> float:
    """Return steps/s. As in hpo, inputs and rewards are normalized, and the first iteration is excluded."""
    torch.set_num_threads(1)
    if env_id.startswith("ALE/"):
        games = make_atari_env(f"ale_py:{env_id}", n_envs, env_kwargs={"frameskip": 1})
        policy, envs = "CnnPolicy", VecFrameStack(games, 4)
    else:
        policy, envs = "MlpPolicy", VecNormalize(VecMonitor(DummyVecEnv([lambda: make_env(env_id)] * n_envs)))
    schedule = {"n_steps": n_steps, "batch_size": batch_size, "n_epochs": n_epochs}
    model = import_module(library).PPO(policy, envs, **schedule, device="cpu")
    warm_up = model.learn(1 + (library == "sbx") * n_envs * n_steps).num_timesteps  # JAX compiles in two.
    start = perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    speed = (model.num_timesteps - warm_up) / (perf_counter() - start)
    envs.close()
    return speed


def run_benchmark(arguments: list[str]) -> dict:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    parser.add_argument("--ppo", type=int, nargs=4, metavar=("N_ENVS", "N_STEPS", "BATCH_SIZE", "N_EPOCHS"))
    parser.add_argument("--library", choices=["stable_baselines3", "sbx"], default="stable_baselines3")
    args = parser.parse_args(arguments)
    speed = (
        measure_ppo_speed(args.library, args.env, args.steps, *args.ppo)
        if args.ppo
        else measure_env_speed(args.env, args.steps)
    )
    return {**vars(args), "steps_per_s": speed}


if __name__ == "__main__":
    print(json.dumps(run_benchmark(sys.argv[1:])))
