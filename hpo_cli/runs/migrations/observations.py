"""Migration of the observation layout and statistics in a checkpoint."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hpo_cli.protocols import State
from hpo_cli.settings.envs import GymSettings

if TYPE_CHECKING:
    import gymnasium

    from hpo_cli.envs.gym.spaces import Layout

# The values of the fields that format 2 added to `ObservationLayout`, under which format 1 was trained.
_FORMAT1_FIELDS: dict[str, Any] = {
    "float_dtype": "float32",
    "restores_image_order": False,
    "standardizes_small_images": False,
}
# Format 1 mapped any change of a constant input to the clip limit, and format 2 ignores an input whose
# variance is 0. This variance is positive, but vanishes in every sum that the standardizer computes.
_NEGLIGIBLE_VARIANCE = 1e-200


def migrate_observations(checkpoint: State) -> None:
    """Convert the observation layout and statistics to format 2 in place."""
    if stored_layout := checkpoint.get("env", {}).get("layout"):
        layout = json.loads(stored_layout)
        layout["observations"] |= _FORMAT1_FIELDS
        checkpoint["env"]["layout"] = json.dumps(layout)
    for weights in (checkpoint["model"], checkpoint.get("agent", {}).get("target", {})):
        for name, tensor in weights.items():
            if name.startswith("torso.standardizers.") and name.endswith(".variance"):
                weights[name] = tensor.clamp(min=_NEGLIGIBLE_VARIANCE)


def read_format1_layout(env: gymnasium.Env, info: Any, settings: GymSettings) -> Layout:
    """Build the layout that hpo 0.2.1 used and did not store: each array by its shape, and no masks."""
    from hpo_cli.envs.gym.actions import build_action_layout
    from hpo_cli.envs.gym.spaces import Layout, build_observation_layout, build_part, iterate_leaves

    space = env.observation_space
    parts = [build_part(path, leaf) for path, leaf in iterate_leaves(space)]
    observations = replace(build_observation_layout(space, parts), **_FORMAT1_FIELDS)
    return Layout(observations, build_action_layout(env.action_space))
