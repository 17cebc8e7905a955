"""The warning for a run whose rewards cannot distinguish actions."""

import numpy as np

from hpo_cli.protocols import State


class RewardSignalMonitor:
    """Tracks whether any return could depend on the actions. It does not affect learning."""

    def __init__(self) -> None:
        self._has_signal = False
        self._first_reward: float | None = None

    def update(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Inspect `[env, step]` arrays. A constant nonzero reward is a signal once an episode terminates."""
        if self._has_signal:
            return
        if self._first_reward is None:
            self._first_reward = float(rewards.flat[0])
        has_varied = (rewards != self._first_reward).any()
        self._has_signal = bool(has_varied or (self._first_reward != 0 and terminated.any()))

    def list_warnings(self, exploration_setting: str) -> tuple[str, ...]:
        """Return the warning, if it applies. `exploration_setting` is the agent's own override to suggest."""
        if self._has_signal or self._first_reward is None:
            return ()
        cause = (
            f"The reward was {self._first_reward:g} at every training step and no episode terminated"
            if self._first_reward
            else "The agent never earned a reward: it was 0 at every training step"
        )
        remedies = "a shaped reward or easier initial states, a larger env.max_episode_steps, more steps"
        return (
            f"{cause}, so there was nothing to learn from. Check that the environment can return another "
            f"reward. Then try {remedies}, or {exploration_setting}.",
        )

    def state_dict(self) -> State:
        return {"has_signal": self._has_signal, "first_reward": self._first_reward}

    def load_state_dict(self, state: State) -> None:
        self._has_signal, self._first_reward = state["has_signal"], state["first_reward"]
