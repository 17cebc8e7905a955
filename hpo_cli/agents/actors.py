"""Code that all actors share: per-episode state, an episode runner, and a base for discrete actions."""

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.agents.episodes import EpisodeStatistics
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.networks.sampling import sample_categorical
from hpo_cli.protocols import Actor, EpisodeRunner, Episodes, State, Step, VectorEnv


class ActorState:
    """The `[env, ...]` array that an actor carries from step to step, or None for a stateless actor."""

    def __init__(self, initial_state: np.ndarray | None) -> None:
        self._initial_state = initial_state
        self.current = None if initial_state is None else initial_state.copy()

    def copy_current(self) -> np.ndarray | None:
        """Return a copy, for a forward pass that must not advance the state."""
        return None if self.current is None else self.current.copy()

    def reset_finished(self, step: Step) -> None:
        """Restore the initial state of the environments whose episode ended at `step`."""
        if self.current is not None and self._initial_state is not None:
            is_done = step.terminated | step.truncated
            self.current[is_done] = self._initial_state[is_done]


class StepwiseEpisodeRunner:
    """An `EpisodeRunner` that calls `actor.act` once per step."""

    def __init__(self, actor: Actor, envs: VectorEnv, seed: np.random.SeedSequence, greedy: bool) -> None:
        self._actor, self._envs = actor, envs
        self._rng_states = None if greedy else create_rng_states(seed, envs.n_envs)
        self._actor_state = ActorState(actor.create_initial_state(envs.n_envs))
        self._statistics = EpisodeStatistics(envs.n_envs)

    def run_steps(self, steps: int) -> Episodes:
        envs, actor_state = self._envs, self._actor_state
        rewards = np.empty((envs.n_envs, steps))
        terminated, truncated = np.empty((2, envs.n_envs, steps), bool)
        for index in range(steps):
            actions = self._actor.act(
                envs.observe(), envs.get_action_masks(), self._rng_states, actor_state.current
            )
            step = envs.step(actions)
            actor_state.reset_finished(step)
            rewards[:, index] = step.rewards if step.raw_rewards is None else step.raw_rewards
            terminated[:, index], truncated[:, index] = step.terminated, step.truncated
        return self._statistics.add(rewards, terminated, truncated)


class DiscreteActor:
    """A base for `Actor`s with discrete actions. A subclass implements the first three methods."""

    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        raise NotImplementedError

    def state_dict(self) -> State:
        raise NotImplementedError

    def load_state_dict(self, state: State) -> None:
        raise NotImplementedError

    def create_initial_state(self, n_envs: int) -> np.ndarray | None:
        return None

    def act(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None = None,
    ) -> np.ndarray:
        probabilities = self.probabilities(observations, masks)
        actions = probabilities.argmax(1)
        if rng_states is not None:
            sample_categorical(probabilities, rng_states, actions)
        return actions

    def create_episode_runner(
        self, envs: VectorEnv, seed: np.random.SeedSequence, greedy: bool
    ) -> EpisodeRunner:
        return StepwiseEpisodeRunner(self, envs, seed, greedy)

    def create_greedy_module(self) -> nn.Module:
        """Return a lookup table. This requires that `state_dict()` is one `[state, action]` tensor."""
        (table,) = self.state_dict().values()
        return _GreedyTable(torch.from_numpy(self.probabilities(np.arange(len(table)))))


class _GreedyTable(nn.Module):
    table: Tensor  # [state, action] probabilities

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table)

    def forward(self, states: Tensor, masks: Tensor | None) -> Tensor:
        probabilities = self.table[states]
        return (probabilities if masks is None else probabilities.where(masks, -1)).argmax(1)
