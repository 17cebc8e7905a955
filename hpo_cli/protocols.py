"""The protocols and data types that the layers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import nn

# Nested dicts and lists of arrays, tensors, numbers and strings. A checkpoint loads arrays as
# tensors, so restore them with `array[...] = saved`.
State = dict[str, Any]


class Stateful(Protocol):
    """An object whose `state_dict()` contains all state required for a bit-exact resume."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class ImageOrder(NamedTuple):
    """An image's layout in the environment. `transpose(axes)` puts its height and width first."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]


class Spaces(NamedTuple):
    """The observation space and the action space, after conversion for the agent.

    | `kind` | One observation |
    |---|---|
    | `discrete` | An int64 below `shape[0]` |
    | `vector` | `shape[0]` floats |
    | `image` | `[height, width, channel]` of bools, floats, or bytes that are scaled to [0, 1] |
    | `mixed` | `shape[0]` floats: each of `images`, flattened, and then a vector |

    | `action_kind` | One action | `n_actions` |
    |---|---|---|
    | `discrete` | An int64, counted from 0 | The number of actions |
    | `multi_discrete` | An int64 for each of `choices`, counted from 0 | The sum of `choices` |
    | `continuous` | Float32, which the environment clips to [-1, 1] and scales to its bounds | Its size |
    """

    kind: Literal["discrete", "vector", "image", "mixed"]
    shape: tuple[int, ...]
    n_actions: int
    action_kind: Literal["discrete", "multi_discrete", "continuous"] = "discrete"
    choices: tuple[int, ...] = ()
    masked: bool = False  # whether the environment provides action masks
    images: tuple[tuple[int, int, int], ...] = ()
    # For `network=custom`: the environment's own shape of an array that was flattened or transposed.
    original_shape: tuple[int, ...] | None = None
    channels_first: bool = False
    image_orders: tuple[ImageOrder, ...] = ()  # for `network=custom`: the original layout of each of `images`
    # Of an image or a vector. Floats are float64 where float32 would round the environment's values.
    dtype: str = "float32"
    standardize_bytes: bool = False  # for a small uint8 image, which often holds codes far below 255

    @property
    def image_shapes(self) -> tuple[tuple[int, ...], ...]:
        return (self.shape,) if self.kind == "image" else self.images

    @property
    def vector_size(self) -> int:
        """The number of observation elements that belong to no image."""
        return self.shape[0] - sum(map(prod, self.images)) if self.kind in ("vector", "mixed") else 0


class Step(NamedTuple):
    """One step of a `VectorEnv`, as `[env, ...]` arrays. `truncated` is never set where `terminated` is."""

    rewards: np.ndarray  # float64
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: np.ndarray  # after the action and before any reset
    next_masks: np.ndarray | None = None  # the legal actions at `next_observations`, if `spaces.masked`
    # The rewards that episode returns sum, if a wrapper has normalized or clipped `rewards`.
    raw_rewards: np.ndarray | None = None


class VectorEnv(Stateful, Protocol):
    """A batch of independently seeded sub-environments. Each resets in the step that ends its episode."""

    spaces: Spaces
    n_envs: int
    # The sub-environments that `load_state_dict` reset, because it could not restore their episode.
    restarted: np.ndarray

    def observe(self) -> np.ndarray:
        """Return the current observations, `[n_envs, ...]`. Later steps do not modify this array."""

    def get_action_masks(self) -> np.ndarray | None:
        """Return the legal actions, `bool[n_envs, n_actions]`, if `spaces.masked`. Steps do not modify it."""

    def step(self, actions: np.ndarray) -> Step: ...

    def close(self) -> None: ...

    def render(self) -> np.ndarray:
        """Return an image of the first sub-environment, `uint8[height, width, 3]`."""


class Episodes(NamedTuple):
    """Finished episodes in the order in which they ended, as `[episode]` arrays."""

    steps: np.ndarray  # steps of all sub-environments, from the start of the call to the episode's end
    envs: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    truncated: np.ndarray


class Iteration(NamedTuple):
    steps: int
    episodes: Episodes
    converged: bool = False  # ends the run before its budget is spent


class Labels(NamedTuple):
    """The sign of the advantage that an iteration trained on, for some (observation, action) pairs."""

    observations: np.ndarray
    actions: np.ndarray
    signs: np.ndarray


@dataclass(frozen=True)
class FinalReport:
    """An agent's additions to the results of a finished run."""

    summary: Mapping[str, Any] = field(default_factory=dict)  # added to summary.json
    texts: Mapping[str, str] = field(default_factory=dict)  # preformatted, by TensorBoard tag
    notes: tuple[str, ...] = ()  # messages for the user


class EpisodeRunner(Protocol):
    def run_steps(self, steps: int) -> Episodes:
        """Advance every sub-environment by `steps` without learning, and return the finished episodes."""


class Actor(Stateful, Protocol):
    """A policy without its training state. Its `state_dict` is its weights, by layer."""

    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Return action probabilities, `[batch, n_actions]`. Each of `spaces.choices` sums to 1."""

    def create_initial_state(self, n_envs: int) -> np.ndarray | None:
        """Return the `[env, ...]` state at the start of an episode, or None for a stateless actor."""

    def act(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        rng_states: np.ndarray | None,
        state: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return an action for each observation.

        Args:
            observations: `[env, ...]`.
            masks: `[env, action]`, True for legal actions, or None.
            rng_states: `[env]` random streams, advanced in place, or None for greedy actions.
            state: From `create_initial_state`, and updated in place. The caller restores the initial value
                of a sub-environment when its episode ends.
        """

    def create_episode_runner(
        self, envs: VectorEnv, seed: np.random.SeedSequence, greedy: bool
    ) -> EpisodeRunner:
        """Return a runner that plays `envs` with this policy."""

    def create_greedy_module(self) -> nn.Module:
        """Return the greedy policy as a module on tensors of `(observations, masks)`, for export."""


class Agent(Stateful, Protocol):
    """A learning algorithm with its environments. Its state has the actor's under "model".

    Logging and evaluation never affect what it learns.
    """

    envs: VectorEnv
    actor: Actor

    def run_iteration(self, progress: float) -> Iteration:
        """Collect a batch of steps and learn. `progress`, the fraction of the budget spent, is in [0, 1)."""

    def collect_metrics(self) -> dict[str, float]:
        """Return the metrics of the iterations since the last call, by TensorBoard tag."""

    def get_labels(self) -> Labels | None:
        """Return the latest iteration's labels on discrete observations, or None if there are none."""

    def create_final_report(self) -> FinalReport: ...

    def load_model(self, state: State) -> None:
        """Load the weights from an agent's `state_dict`, and ignore its other entries."""
