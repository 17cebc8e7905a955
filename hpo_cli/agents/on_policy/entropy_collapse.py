"""The warning for a policy that stopped exploring without having improved. It does not affect learning."""

import math
from collections import deque

import numpy as np
import torch

from hpo_cli.agents.on_policy.returns import Estimates
from hpo_cli.agents.on_policy.rollouts import RolloutBuffer
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.protocols import Episodes, State

RETURN_WINDOW = 50  # episodes compared at the start and at the end of a run
COLLAPSE_FACTOR = 20  # on the entropy of discrete actions, or on the standard deviation of continuous ones
MIN_Z_SCORE = 5  # high, since the test is repeated after every rollout


class EntropyCollapseMonitor:
    """Detects improvement in two ways: higher returns, and a test that is valid if the task changes.

    Under a curriculum the returns of an optimal policy can fall. So the test compares the sampled actions
    within each rollout: `log pi(a) + entropy` has mean 0 in every state, and its product with the advantage
    has a positive mean only if the actions that the policy prefers are better than those that it avoids.
    """

    def __init__(self, network: ActorCritic) -> None:
        self._network = network
        self._entropies: list[float] = []  # the first and the latest that were logged
        self._first_returns: list[float] = []
        self._last_returns: deque[float] = deque(maxlen=RETURN_WINDOW)
        self._product_sum = self._product_square_sum = 0.0

    def add_episodes(self, episodes: Episodes) -> None:
        """Record the returns of finished episodes."""
        returns = episodes.returns.tolist()
        self._first_returns += returns[: RETURN_WINDOW - len(self._first_returns)]
        self._last_returns.extend(returns)

    def add_entropy(self, entropy: float) -> None:
        """Record the policy's mean entropy at a log point."""
        self._entropies = [*self._entropies[:1], entropy]

    def add_rollout(self, rollout: RolloutBuffer, estimates: Estimates) -> None:
        """Add a rollout to the test, unless it has passed. Call this before the policy is updated."""
        if self._prefers_better_actions():
            return
        with torch.inference_mode():
            outputs = torch.from_numpy(rollout.outputs.reshape(rollout.rewards.size, -1))
            entropies = self._network.create_distribution(outputs).entropy().numpy()
        log_old, returns, values = (
            tensor.numpy(force=True) for tensor in (estimates.log_old, estimates.returns, estimates.values)
        )
        advantages = returns.astype(np.float64) - values
        if 0 < (scale := math.sqrt(np.square(advantages).mean())) < math.inf:
            products = (log_old + entropies) * advantages / scale
            self._product_sum += float(products.sum())
            self._product_square_sum += float(np.square(products).sum())

    def list_warnings(self) -> tuple[str, ...]:
        """Return the warning if the entropy has collapsed and neither check shows an improvement."""
        first, last = np.array(self._first_returns), np.array(self._last_returns)
        if len(self._entropies) < 2 or len(first) < RETURN_WINDOW or self._prefers_better_actions():
            return ()
        spaces, (before, after) = self._network.spaces, self._entropies
        if spaces.action_kind == "continuous":
            has_collapsed = after < before - spaces.n_actions * math.log(COLLAPSE_FACTOR)
        else:
            has_collapsed = after < before / COLLAPSE_FACTOR
        if not has_collapsed or last.mean() > first.mean() + first.std() / 2:
            return ()
        return (
            f"The policy's entropy collapsed from {before:.2g} to {after:.2g} without progress: the last "
            f"episodes returned {last.mean():.4g} and the first {first.mean():.4g}. "
            "Try a higher agent.ent_coef or a lower agent.learning_rate.",
        )

    def state_dict(self) -> State:
        return {
            "entropies": list(self._entropies),
            "first_returns": list(self._first_returns),
            "last_returns": list(self._last_returns),
            "product_sums": [self._product_sum, self._product_square_sum],
        }

    def load_state_dict(self, state: State) -> None:
        self._entropies, self._first_returns = list(state["entropies"]), list(state["first_returns"])
        self._last_returns = deque(state["last_returns"], RETURN_WINDOW)
        self._product_sum, self._product_square_sum = state["product_sums"]

    def _prefers_better_actions(self) -> bool:
        return self._product_sum > MIN_Z_SCORE * math.sqrt(self._product_square_sum)
