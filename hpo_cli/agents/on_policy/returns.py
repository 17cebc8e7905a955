"""The values and returns of a rollout, according to the network that collected it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.jit.decorators import kernel
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.distributions import Categorical
from hpo_cli.objectives.hinge import PerActionEstimates
from hpo_cli.settings.agents.on_policy import OnPolicySettings


class Estimates(NamedTuple):
    """Tensors of shape `[sample]`, in the order of `RolloutBuffer.flatten()`."""

    log_old: Tensor  # the log-probability of the action taken
    values: Tensor  # V of the state. With a Q head it is `sum pi * Q`.
    critic: Tensor  # the critic's prediction of the return: Q of the action taken, or V
    returns: Tensor  # lambda-returns, so that `returns - values` is the generalised advantage estimate (GAE)
    per_action: PerActionEstimates | None  # with a Q head: each action's log-probability and `Q - V`

    def to(self, device: str) -> Estimates:
        """Move the tensors from the CPU to `device`."""
        if device == "cpu":
            return self
        *tensors, per_action = self
        per_action = per_action and PerActionEstimates._make(tensor.to(device) for tensor in per_action)
        return Estimates._make([*(tensor.to(device) for tensor in tensors), per_action])


def compute_estimates(rollout: RolloutBuffer, network: ActorCritic, settings: OnPolicySettings) -> Estimates:
    """Compute values and lambda-returns from the network outputs that `rollout` has stored."""
    shape, sample_count = rollout.rewards.shape, rollout.rewards.size
    # The outputs of all samples, followed by those of the next observations that the returns bootstrap from.
    bootstrap_mask = rollout.compute_bootstrap_mask()
    outputs, next_outputs = rollout.outputs.reshape(sample_count, -1), rollout.next_outputs[bootstrap_mask]
    all_outputs = torch.from_numpy(np.asfortranarray(np.concatenate([outputs, next_outputs])))
    actions = torch.from_numpy(rollout.flatten().actions)

    if network.has_q:
        policy = network.create_distribution(all_outputs)
        assert isinstance(policy, Categorical)
        q = network.compute_q_values(all_outputs, policy)
        all_values = (policy.log_probs.exp() * q).sum(1)
        per_action = PerActionEstimates(
            policy.log_probs[:sample_count], q[:sample_count] - all_values[:sample_count, None]
        )
        log_old, critic = policy.log_prob(actions), q.gather(1, actions[:, None]).squeeze(1)
    else:
        all_values, per_action = all_outputs[:, -1], None
        log_old = network.create_distribution(all_outputs[:sample_count]).log_prob(actions)
        critic = all_values[:sample_count]

    values = all_values[:sample_count]
    next_values = all_values.numpy()[1 : sample_count + 1].reshape(shape).copy()
    next_values[bootstrap_mask] = all_values.numpy()[sample_count:]
    baselines = (critic if settings.traces_q else values).numpy().reshape(shape)
    returns = np.empty(shape, np.float32)
    fill_lambda_returns(
        rollout.rewards,
        rollout.terminated,
        rollout.truncated,
        next_values,
        baselines,
        settings.gamma,
        settings.gae_lambda,
        returns,
    )
    return Estimates(log_old, values, critic, torch.from_numpy(returns.ravel()), per_action)


@kernel
def fill_lambda_returns(
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    next_values: np.ndarray,
    baselines: np.ndarray,
    gamma: float,
    gae_lambda: float,
    returns: np.ndarray,
) -> None:
    """Fill `returns` with `G = r + gamma * (V' + lambda * (G' - baseline'))`, where ' marks the next step.

    All arrays are `[env, step]`. The baseline is V, or Q of the action taken, which reduces variance.
    """
    for env in range(len(rewards)):
        next_advantage = 0.0
        for step in range(rewards.shape[1] - 1, -1, -1):
            if terminated[env, step]:
                future = 0.0
            elif truncated[env, step]:
                future = next_values[env, step]
            else:
                future = next_values[env, step] + gae_lambda * next_advantage
            returns[env, step] = rewards[env, step] + gamma * future
            next_advantage = returns[env, step] - baselines[env, step]
