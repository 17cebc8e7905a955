"""The network of HPO, PPO and A2C: a shared torso, a policy head and a critic head."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from hpo_cli.networks.distributions import (
    MASKED_LOGIT,
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
)
from hpo_cli.networks.reward_scale import RewardScale
from hpo_cli.networks.torso import BaseTorso, Torso

# The critic gives the state's value V, each action's value Q, or Q as `V + A - sum pi * A`.
Critic = Literal["v", "q", "dueling"]

INITIAL_LOG_STD = -0.5


class Prediction(NamedTuple):
    """The network's differentiable outputs on a minibatch, from which losses are computed."""

    log_prob: Tensor  # [batch], of the action taken
    value: Tensor  # [batch], Q of the action taken, or V
    entropy: Tensor  # [batch]
    logits: Tensor  # [batch, action], or the means of continuous actions


class ActorCritic(nn.Module):
    """With `normalize_rewards`, the reward scale is a submodule, so that it is saved with the weights."""

    def __init__(self, torso: BaseTorso, critic: Critic, normalize_rewards: bool = False) -> None:
        super().__init__()
        self.torso, self.spaces = torso, torso.spaces
        self.has_q, self.has_v = critic != "v", critic != "q"
        n_actions = self.spaces.n_actions
        # All the heads are one layer. Its outputs are the logits, then Q or A for each action, then V.
        self.heads = nn.Linear(torso.width, n_actions * (1 + self.has_q) + self.has_v)
        if self.spaces.action_kind == "continuous":
            self.log_std = nn.Parameter(torch.full((n_actions,), INITIAL_LOG_STD))
        self.reward_scale = RewardScale() if normalize_rewards else None

    def initialize_weights(self, generator: torch.Generator) -> None:
        """Initialise the weights orthogonally, as is usual for PPO, except those of a custom torso."""
        for layer in self.torso.modules() if isinstance(self.torso, Torso) else ():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, 2**0.5, generator)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.heads.bias)
        # The policy's small gain makes it nearly uniform at the start.
        for index, head in enumerate(self.heads.weight.data.split(self.spaces.n_actions)):
            nn.init.orthogonal_(head, 1.0 if index else 0.01, generator)

    def forward(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        """Map `[batch, ...]` observations to `[batch, output]`. `masks` is True for legal actions."""
        outputs = self.heads(self.torso(observations))
        if masks is None:
            return outputs
        logits, values = outputs.tensor_split([self.spaces.n_actions], 1)
        return torch.cat([logits.where(masks, MASKED_LOGIT), values], 1)

    def create_distribution(self, outputs: Tensor) -> Distribution:
        """Return the action distribution that the `[batch, output]` outputs parameterise."""
        logits = outputs[:, : self.spaces.n_actions]
        if self.spaces.action_kind == "continuous":
            return Gaussian(logits, self.log_std.to(outputs.device))
        if self.spaces.action_kind == "multi_discrete":
            return MultiCategorical(logits, self.spaces.choices)
        return Categorical(logits)

    @torch.no_grad()
    def scale_logits(self, factor: float) -> None:
        """Multiply the weights and biases of the policy head by `factor`."""
        for parameter in self.heads.parameters():
            parameter[: self.spaces.n_actions] *= factor

    def compute_q_values(self, outputs: Tensor, policy: Distribution) -> Tensor:
        """Return Q as `[batch, action]`. This requires `has_q`."""
        assert isinstance(policy, Categorical)
        q = outputs[:, self.spaces.n_actions : 2 * self.spaces.n_actions]
        if not self.has_v:
            return q
        return outputs[:, -1:] + q - (policy.log_probs.detach().exp() * q).sum(1, keepdim=True)

    def predict(self, outputs: Tensor, actions: Tensor) -> Prediction:
        """Evaluate the `[batch, ...]` actions under the `[batch, output]` outputs."""
        policy = self.create_distribution(outputs)
        value = self.compute_q_values(outputs, policy).gather(1, actions[:, None]) if self.has_q else outputs
        logits = outputs[:, : self.spaces.n_actions]
        return Prediction(policy.log_prob(actions), value[:, -1], policy.entropy(), logits)
