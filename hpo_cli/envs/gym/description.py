"""What a policy needs to know about its environment, so that it can be loaded without creating one."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation
from pydantic import TypeAdapter

from hpo_cli.envs.gym.actions import to_flat_tuple
from hpo_cli.envs.gym.adapters import implements_protocol
from hpo_cli.envs.gym.env_state import Assignment, index_layers
from hpo_cli.envs.gym.layers import list_layers
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.envs.gym.wrappers import find_outer_normalizer
from hpo_cli.protocols import State

_LAYOUT = TypeAdapter(Layout)


@dataclass(frozen=True)
class EnvDescription:
    kinds: tuple[str, ...]
    notes: tuple[str, ...]
    layout: Layout  # with the moments of a NormalizeObservation wrapper that the policy stands in for
    needs_env: bool  # a wrapper's state shapes the observations, and `layout` does not hold it
    has_table: bool

    def to_state(self) -> State:
        return vars(self) | {"layout": _LAYOUT.dump_json(self.layout).decode()}

    @classmethod
    def from_state(cls, state: State) -> EnvDescription:
        layout = _LAYOUT.validate_json(state["layout"])
        return cls(
            tuple(state["kinds"]), tuple(state["notes"]), layout, state["needs_env"], state["has_table"]
        )

    def with_wrappers(self, env: gymnasium.Env, statistics: list[Assignment]) -> EnvDescription:
        """Return a description that accounts for the wrappers of `env`, given their pooled `statistics`."""
        normalizer = find_outer_normalizer(env)
        needs_env = self.needs_env or any(
            implements_protocol(layer) and isinstance(layer, gymnasium.ObservationWrapper)
            for layer in list_layers(env)
        )
        if needs_env or not normalizer:
            is_normalized = any(isinstance(layer, NormalizeObservation) for layer in list_layers(env))
            return replace(self, needs_env=needs_env or is_normalized)
        moments = {path[1]: value for key, path, value in statistics if index_layers(env)[key] is normalizer}
        (part,) = self.layout.observations.parts
        mean, std = (
            to_flat_tuple(np.broadcast_to(array, part.shape))
            for array in (moments["mean"], np.sqrt(moments["var"] + normalizer.epsilon))
        )
        observations = replace(self.layout.observations, parts=(replace(part, mean=mean, std=std),))
        return replace(self, layout=replace(self.layout, observations=observations))

    @property
    def env_layout(self) -> Layout:
        """The layout for observations that have already passed through the wrappers."""
        parts = tuple(replace(part, mean=(), std=()) for part in self.layout.observations.parts)
        return replace(self.layout, observations=replace(self.layout.observations, parts=parts))
