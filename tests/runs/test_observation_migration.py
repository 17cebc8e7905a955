"""Format 1 policies read observations as they did when they were trained."""

import json

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from pydantic import TypeAdapter

from hpo_cli.envs.gym.spaces import Layout, build_layout, check_layout_fits
from hpo_cli.networks.normalization import Standardizer
from hpo_cli.runs.migrations.observations import migrate_observations, read_format1_layout


def build_env(space):
    env = gymnasium.Env()
    env.observation_space, env.action_space = space, Discrete(2)
    return env


def test_stored_layout_keeps_format1_conversion():
    adapter = TypeAdapter(Layout)
    layout = build_layout(build_env(Dict(camera=Box(0, 255, (3, 4, 5), np.uint8), x=Box(0, 1, (1,), float))))
    stored = adapter.dump_python(layout, mode="json")
    stored["observations"] = {key: stored["observations"][key] for key in ("kind", "parts", "mask_path")}
    checkpoint = {"model": {}, "env": {"layout": json.dumps(stored)}}
    migrate_observations(checkpoint)
    migrated = adapter.validate_json(checkpoint["env"]["layout"])
    assert migrated.spaces == layout.spaces._replace(dtype="float32", image_orders=()) != layout.spaces


def test_constant_input_keeps_format1_scale():
    standardizer, inputs = Standardizer(2), torch.tensor([[1.0, 5], [3, 5], [3, 5.001]])
    standardizer.update(inputs[:2])
    prefix = "torso.standardizers.0."
    model, target = (standardizer.state_dict(prefix=prefix) for _ in range(2))
    migrate_observations({"model": model, "agent": {"target": target}})
    for weights in (model, target):
        migrated = Standardizer(2)
        migrated.load_state_dict({name.removeprefix(prefix): value for name, value in weights.items()})
        assert migrated(inputs).tolist() == [[-1, 0], [1, 0], [1, 10]]


def test_missing_layout_is_read_by_shape():
    env = gymnasium.wrappers.FrameStackObservation(build_env(Box(-9, 9, (4,), np.float64)), 3)
    layout = read_format1_layout(env, {}, None)
    assert (layout.spaces.kind, layout.spaces.shape, layout.spaces.dtype) == ("image", (3, 4, 1), "float32")
    check_layout_fits(layout, env, masks=False)
