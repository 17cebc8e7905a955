"""Hinge Policy Optimization in one file, with nothing from `hpo_cli`: `python examples/hpo_one_file.py`.

This is the paper's default variant on CartPole: the ratio classifier, the adaptive margin, and weights of
`abs(advantage)`. A test shows that `update` changes a network exactly as `hpo train` does.

If you know PPO, three things are new:

1. The critic has a Q for each action, so the advantage `Q - V` is known for the actions not taken too.
2. The policy loss is a hinge on the advantage's sign. With a constant margin it has PPO-clip's gradient.
3. The margin adapts: it is limited by the probability mass of the actions with negative advantage.
"""

from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

ENV_ID = "CartPole-v1"
TOTAL_STEPS = 100_000
N_ENVS, N_STEPS = 8, 64  # a rollout is N_STEPS steps of each of N_ENVS environments
BATCH_SIZE, N_EPOCHS = 256, 10
LEARNING_RATE = 1e-3  # decays linearly to 0
GAMMA, GAE_LAMBDA = 0.98, 0.8
ALPHA = 0.5  # the fraction of the negative-advantage probability mass that the margin requires to move
VF_COEF, MAX_GRAD_NORM = 0.8, 0.5


class Network(nn.Module):
    """A shared torso, a policy head and a Q head."""

    def __init__(self, n_inputs: int, n_actions: int) -> None:
        super().__init__()
        self.torso = nn.Sequential(nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.policy, self.q = nn.Linear(64, n_actions), nn.Linear(64, n_actions)
        gains = {self.torso[0]: 2**0.5, self.torso[2]: 2**0.5, self.policy: 0.01, self.q: 1.0}
        for layer, gain in gains.items():
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities and Q, both `[..., action]`."""
        features = self.torso(observations)
        return self.policy(features).log_softmax(-1), self.q(features)


class RolloutBuffer(NamedTuple):
    """Every tensor is `[env, step, ...]`."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    next_observations: Tensor  # before any reset


@torch.no_grad()
def collect_rollout(network: Network, envs: list[gymnasium.Env], observations: np.ndarray) -> RolloutBuffer:
    """Take `N_STEPS` steps in each environment, starting from `observations`, which is updated in place."""
    steps: list[list[tuple]] = [[] for _ in envs]
    for _ in range(N_STEPS):
        log_probs, _ = network(torch.tensor(observations))
        actions = torch.multinomial(log_probs.exp(), 1)[:, 0].tolist()
        for index, (env, action) in enumerate(zip(envs, actions, strict=True)):
            next_observation, reward, terminated, truncated, _ = env.step(action)
            steps[index].append(
                (observations[index].copy(), action, reward, terminated, truncated, next_observation)
            )
            observations[index] = env.reset()[0] if terminated or truncated else next_observation
    fields = (
        [[step[field] for step in env_steps] for env_steps in steps]
        for field in range(len(RolloutBuffer._fields))
    )
    return RolloutBuffer(*(torch.tensor(np.array(field)) for field in fields))


def compute_lambda_returns(rollout: RolloutBuffer, values: Tensor, next_values: Tensor) -> Tensor:
    """Return the regression targets of Q. `returns - values` is the generalised advantage estimate."""
    returns, next_advantage = torch.zeros_like(values), torch.zeros(len(values))
    for step in reversed(range(values.shape[1])):
        # After a truncation the next step is another episode's, and after a termination nothing follows.
        future = next_values[:, step] + GAE_LAMBDA * next_advantage * ~rollout.truncated[:, step]
        returns[:, step] = rollout.rewards[:, step] + GAMMA * future * ~rollout.terminated[:, step]
        next_advantage = returns[:, step] - values[:, step]
    return returns


def compute_adaptive_margin(probabilities: Tensor, advantages: Tensor) -> Tensor:
    """Equation 13. Positive actions can gain only the probability that negative actions lose."""
    positive_mass = (probabilities * (advantages > 0)).sum(-1)
    negative_mass = (probabilities * (advantages < 0)).sum(-1)
    return torch.where(positive_mass > 0, ALPHA * (negative_mass / positive_mass).clamp(max=1), 0)


def gather_actions(by_action: Tensor, actions: Tensor) -> Tensor:
    """Select the entries of `actions` from the last axis of `by_action`."""
    return by_action.gather(-1, actions[..., None])[..., 0]


def update(
    network: Network, optimizer: torch.optim.Optimizer, rollout: RolloutBuffer, rng: np.random.Generator
) -> None:
    # The quantities that are constant during the update, from the network that collected the rollout.
    with torch.no_grad():
        log_probs, q = network(rollout.observations)
        values = (log_probs.exp() * q).sum(-1)
        next_log_probs, next_q = network(rollout.next_observations)
        returns = compute_lambda_returns(rollout, values, (next_log_probs.exp() * next_q).sum(-1)).flatten()

        all_advantages = q - values[..., None]
        advantages = gather_actions(all_advantages, rollout.actions).flatten()
        labels, weights = advantages.sign(), advantages.abs()
        margins = compute_adaptive_margin(log_probs.exp(), all_advantages).flatten()
        log_old = gather_actions(log_probs, rollout.actions).flatten()
    observations, actions = rollout.observations.flatten(0, 1), rollout.actions.flatten()

    for _ in range(N_EPOCHS):
        for indices in torch.tensor(rng.permutation(len(actions))).split(BATCH_SIZE):
            log_probs, q = network(observations[indices])
            # The classifier's score: how far the action's probability has moved.
            scores = (gather_actions(log_probs, actions[indices]) - log_old[indices]).exp() - 1
            # Equation 12. A sample has a gradient until `label * score` exceeds the margin.
            policy_loss = (weights[indices] * (margins[indices] - labels[indices] * scores).relu()).mean()
            value_loss = (gather_actions(q, actions[indices]) - returns[indices]).square().mean()

            optimizer.zero_grad()
            (policy_loss + VF_COEF * value_loss).backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRAD_NORM)
            optimizer.step()


def main(total_steps: int = TOTAL_STEPS, seed: int = 0) -> None:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    envs = [gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(ENV_ID), 5) for _ in range(N_ENVS)]
    observations = np.array([env.reset(seed=seed * N_ENVS + index)[0] for index, env in enumerate(envs)])
    network = Network(observations.shape[1], int(envs[0].action_space.n))
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, eps=1e-5)

    for iteration, steps in enumerate(range(0, total_steps, N_ENVS * N_STEPS)):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - steps / total_steps)
        update(network, optimizer, collect_rollout(network, envs, observations), rng)
        if iteration % 20 == 0:
            recent = [episode_return for env in envs for episode_return in env.return_queue]
            print(f"{steps:7,} steps: mean return {np.mean(recent):.0f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
