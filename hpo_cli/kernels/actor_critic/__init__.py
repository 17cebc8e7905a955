"""Kernels of the actor-critic network, for HPO, PPO and A2C."""
