"""Batched action distributions, one class for each kind of action space.

`sample` uses a separate random stream, `rng_states[env]`, for each sub-environment, so that its episodes do
not depend on the number of sub-environments.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hpo_cli.networks.sampling import add_gaussian_noise, sample_categorical

MASKED_LOGIT = -1e9  # a masked action's logit. It is finite, so that `0 * log 0` stays 0 in the entropy.


class Categorical:
    """A distribution over discrete actions, from `[batch, action]` logits."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits

    @cached_property
    def log_probs(self) -> Tensor:
        # The same as `log_softmax(1)`, which is several times slower where the actions are few.
        return self.logits.T.log_softmax(0).T

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(1, actions[:, None]).squeeze(1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(1)

    def log_barrier(self) -> Tensor:
        """Return `-mean(log pi)` over the legal actions.

        Like an entropy bonus, it favours the uniform policy. But the entropy's gradient vanishes with an
        action's probability and this one does not, so an action with probability near 0 is explored again.
        """
        legal = (self.logits.detach() > MASKED_LOGIT).float()
        return (self.log_probs * (-legal / legal.sum(1, keepdim=True))).sum(1)

    def mode(self) -> Tensor:
        return self.logits.argmax(1)

    def compute_probabilities(self) -> np.ndarray:
        return self.logits.softmax(1, torch.float64).numpy(force=True)

    def sample(self, rng_states: np.ndarray) -> np.ndarray:
        actions = np.empty(len(rng_states), np.int64)
        sample_categorical(self.compute_probabilities(), rng_states, actions)
        return actions


class MultiCategorical:
    """Independent categorical distributions of sizes `choices`, whose logits are concatenated."""

    def __init__(self, logits: Tensor, choices: Sequence[int]) -> None:
        self.parts = [Categorical(part) for part in logits.split(list(choices), 1)]

    def log_prob(self, actions: Tensor) -> Tensor:
        return torch.stack([part.log_prob(actions[:, index]) for index, part in enumerate(self.parts)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self.parts], 1)

    def compute_probabilities(self) -> np.ndarray:
        return np.concatenate([part.compute_probabilities() for part in self.parts], 1)

    def sample(self, rng_states: np.ndarray) -> np.ndarray:
        return np.stack([part.sample(rng_states) for part in self.parts], 1)


class Gaussian:
    """A diagonal Gaussian, from `[batch, action]` means and state-independent `[action]` `log_stds`."""

    def __init__(self, means: Tensor, log_stds: Tensor) -> None:
        self.means, self.log_stds = means, log_stds

    @cached_property
    def _log_normalizer(self) -> Tensor:
        return self.log_stds.sum() + len(self.log_stds) * math.log(2 * math.pi) / 2

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the `[batch]` log-densities."""
        z_scores = (actions - self.means) / self.log_stds.exp()
        return -0.5 * z_scores.square().sum(1) - self._log_normalizer

    def entropy(self) -> Tensor:
        return (self._log_normalizer + len(self.log_stds) / 2).expand(len(self.means))

    def mode(self) -> Tensor:
        return self.means

    def sample(self, rng_states: np.ndarray) -> np.ndarray:
        actions = self.means.numpy(force=True).copy()
        add_gaussian_noise(actions, self.log_stds.numpy(force=True), rng_states)
        return actions


Distribution = Categorical | MultiCategorical | Gaussian
