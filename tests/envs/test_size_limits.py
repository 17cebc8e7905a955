"""Oversized spaces are rejected before they are allocated."""

from types import SimpleNamespace

import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from hpo_cli.envs.gym.size_limits import check_space_sizes
from hpo_cli.errors import UsageError

VECTOR = Box(0, 1, (25_000,))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "frame_count", "message"),
    [
        (VECTOR, Discrete(10**6 + 1), 1, "1,000,001 actions, and the limit is 1,000,000"),
        (VECTOR, MultiBinary(10**9), 1, "1,000,000,000 actions"),
        (VECTOR, MultiDiscrete([2**62] * 4), 1, "actions, and the limit"),
        (VECTOR, Discrete(2), 801, "20,025,000 values .801 stacked frames"),
        (Dict(parts=Tuple([Discrete(10**8), VECTOR])), Discrete(2), 1, "100,025,000 values"),
    ],
)
def test_oversized_space_raises_usage_error(observation_space, action_space, frame_count, message):
    env = SimpleNamespace(observation_space=observation_space, action_space=action_space)
    with pytest.raises(UsageError, match=message):
        check_space_sizes(env, frame_count)


def test_spaces_at_the_limits_are_accepted():
    env = SimpleNamespace(observation_space=Dict(vector=VECTOR, text=Text(9)), action_space=Discrete(10**6))
    assert check_space_sizes(env, 800) is None
