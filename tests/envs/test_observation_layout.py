"""How observations, masks and wrapper arguments are read from Gymnasium's spaces."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from hpo_cli.envs.gym.actions import build_action_layout
from hpo_cli.envs.gym.masks import convert_masks
from hpo_cli.envs.gym.observations import SpaceMismatchError
from hpo_cli.envs.gym.spaces import build_layout, check_layout_fits, describe_layout
from hpo_cli.envs.gym.step_validation import MaskReader
from hpo_cli.envs.gym.wrappers import apply_wrapper, convert_list_arguments
from hpo_cli.errors import UsageError


class SpaceEnv(gymnasium.Env):
    def __init__(self, observation_space, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or Discrete(2)


@pytest.mark.parametrize(
    ("space", "expected_kind"),
    [
        (Box(-np.inf, np.inf, (8, 4)), "vector"),
        (Box(-1, 1, (5, 5)), "vector"),
        (Box(0, 1e7, (60, 40)), "vector"),
        (Box(0, 10_000, (12, 5), np.int32), "vector"),
        (Box(0, 255, (30, 5), np.uint8), "vector"),
        (Box(-np.inf, np.inf, (3, 20, 6)), "vector"),
        (Box(-1, 1, (6, 7), np.int8), "image"),
        (MultiBinary((5, 5)), "image"),
        (Box(0, 255, (28, 28), np.uint8), "image"),
        (Box(0, 255, (5, 5, 3), np.uint8), "image"),
        (Box(0, 1, (9, 9, 2)), "image"),
        (Box(0, 1, (40, 40)), "image"),
        (Box(0, np.inf, (48, 64, 1)), "image"),
    ],
    ids=str,
)
def test_array_is_image_only_if_space_declares_it(space, expected_kind):
    env = SpaceEnv(space)
    assert build_layout(env).spaces.kind == expected_kind
    assert build_layout(wrappers.FrameStackObservation(env, 4)).spaces.kind == expected_kind
    for observation_type in ("vector", "image"):
        assert build_layout(env, observation_type=observation_type).spaces.kind == observation_type


def test_normalize_observation_wrapper_keeps_image():
    env = wrappers.NormalizeObservation(SpaceEnv(Box(0, 255, (40, 40), np.uint8)))
    assert build_layout(wrappers.FrameStackObservation(env, 2)).spaces.shape == (40, 40, 2)


def test_image_type_without_image_axes_raises_usage_error():
    with pytest.raises(UsageError, match="observation_type=image needs"):
        build_layout(SpaceEnv(Box(0, 1, (9,))), observation_type="image")


def test_description_names_all_parts():
    space = Dict(book=Box(0, np.inf, (10, 4)), camera=Box(0, 255, (3, 8, 9), np.uint8), gear=Discrete(5))
    description = describe_layout(build_layout(SpaceEnv(space)))
    assert "['camera'] as an image of 8 x 9 with 3 channels, divided by 255" in description
    assert "['book'] as a vector of 40 numbers (from 10 x 4)" in description
    assert "['gear'] as a one-hot vector of 5" in description


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (Box(-180, 180, (1,), np.float64), np.array([51.50000001])),
        (Box(0, 2**62, (1,), np.int64), np.array([1_700_000_000_001])),
        (Box(0, 2**31 - 1, (1,), np.int32), np.int32([2**24 + 1])),
        (Box(0, np.inf, (1,), np.float32), np.array([3e9 + 0.5])),
    ],
    ids=str,
)
def test_wide_values_are_converted_exactly(space, observation):
    env, nested = SpaceEnv(Dict(flags=MultiBinary((3, 3)), value=space)), {"value": observation}
    nested["flags"] = np.eye(3, dtype=np.int8)
    layout = build_layout(env, observation=nested)
    converted = layout.observations.convert([nested])
    assert (converted[0, -1].item(), converted.dtype) == (observation.item(), layout.spaces.dtype)


def test_narrow_values_stay_float32():
    space = Dict(count=Box(0, 1000, (2,), np.int64), frame=Box(0, 1, (4, 4, 3), np.float64))
    assert build_layout(SpaceEnv(space)).spaces.dtype == "float32"


@pytest.mark.parametrize(
    "changed_space",
    [
        Dict(gear=Discrete(4), speed=Box(0, 1, (2,))),
        Dict(gear=Discrete(3), speed=Box(0, 1, (3,))),
        Dict(gear=Discrete(3)),
        Dict(gear=Discrete(3), speed=Box(0, 1, (2,)), fuel=Box(0, 1, (1,))),
        Dict(gear=Discrete(3), speed=Box(0, 1, (2,)), action_mask=MultiBinary(2)),
    ],
)
def test_stored_layout_fits_only_the_same_shapes_and_counts(changed_space):
    layout = build_layout(SpaceEnv(Dict(gear=Discrete(3), speed=Box(0, 1, (2,)))))
    check_layout_fits(layout, SpaceEnv(Dict(gear=Discrete(3), speed=Box(-5, 5, (2,), np.float64))))
    with pytest.raises(UsageError, match="not those that this run was trained on"):
        check_layout_fits(layout, SpaceEnv(changed_space))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("FlattenObservation", {}), ("TimeAwareObservation", {}), ("FilterObservation", {"filter_keys": ["x"]})],
)
def test_wrapper_that_hides_mask_raises_usage_error(name, arguments):
    inner = wrappers.TimeLimit(SpaceEnv(Dict(x=Box(0, 1, (2,)), action_mask=MultiBinary(2))), 5)
    env = apply_wrapper(inner, name, arguments)
    with pytest.raises(UsageError, match=f"{name} hides"):
        build_layout(env)
    assert build_layout(env, masks=False).masks is None
    assert build_layout(env, {"action_mask": [1, 0]}).masks == "info"


@pytest.mark.parametrize("mask", [[[0, 1, 1], [1, 0]], [np.int8([0, 1, 1]), np.int8([1, 0])]])
def test_list_of_masks_is_concatenated(mask):
    env = SpaceEnv(Discrete(2), MultiDiscrete([3, 2]))
    layout = build_layout(env, {"action_mask": mask})
    for row in (mask, MaskReader(env, layout)(0, {"action_mask": mask})):
        assert convert_masks([row], layout.actions).tolist() == [[False, True, True, True, False]]


def test_mask_error_gives_expected_lengths():
    with pytest.raises(SpaceMismatchError, match=r"4 flags, one mask for each choice, of lengths \[2, 2\]"):
        convert_masks([[1, 0]], build_action_layout(MultiBinary(2)))


def test_gymnasium_wrappers_accept_lists():
    env = SpaceEnv(Box(0, 1, (6,)), Box(-1, 1, (2,)))
    assert apply_wrapper(env, "ReshapeObservation", {"shape": [2, 3]}).observation_space.shape == (2, 3)
    rescaled = apply_wrapper(env, "RescaleAction", {"min_action": [0, 1], "max_action": [2, 5]})
    assert rescaled.action(np.float32([2, 1])).tolist() == [1, -1]


def test_lists_are_converted_only_as_annotated():
    class Base:
        def __init__(self, size: tuple[int, int], weights: np.ndarray, cells: list[tuple], unannotated): ...

    class Derived(Base):
        def __init__(self, **kwargs): ...

    arguments = {name: [1, 2] for name in ("size", "weights", "cells", "unannotated")}
    converted = convert_list_arguments(Derived, arguments)
    assert [type(value) for value in converted.values()] == [tuple, np.ndarray, list, list]


@pytest.mark.parametrize(
    ("calls", "expected_sum"),
    [
        ([("ViewSizeWrapper", {"agent_view_size": 5})], 1 + 5 * 5 * 3),
        ([("OneHotPartialObsWrapper", {})], 1 + 7 * 7 * 3),
        ([("ViewSizeWrapper", {"agent_view_size": 3}), ("OneHotPartialObsWrapper", {})], 1 + 3 * 3 * 3),
        ([("DictObservationSpaceWrapper", {"max_words_in_mission": 20})], 1 + 7 * 7 * 3 + 20),
    ],
)
def test_minigrid_wrappers_give_one_hot_codes(calls, expected_sum):
    pytest.importorskip("minigrid")
    env = gymnasium.make("MiniGrid-Empty-6x6-v0")
    for name, arguments in calls:
        env = apply_wrapper(env, f"minigrid.wrappers.{name}", arguments)
    layout = build_layout(env)
    converted = layout.observations.convert([env.reset(seed=0)[0]])
    assert (layout.spaces.kind, converted.sum(), converted.max()) == ("vector", expected_sum, 1)
    assert ("mission text" in describe_layout(layout)) == ("DictObservation" not in calls[0][0])
    check_layout_fits(layout, env)
