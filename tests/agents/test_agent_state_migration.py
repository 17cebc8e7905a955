"""The agent's state as hpo 0.2.1 and 0.3.0 stored it."""

import numpy as np
import pytest
import torch

from hpo_cli.agents.reward_offset import RewardOffset, is_dominant_offset
from hpo_cli.runs.migrations.agent_state import migrate_agent_state


def create_checkpoint(offset, **agent_keys):
    agent = {"optimizer": {}, "tally": {"lengths": torch.tensor([3])}, **agent_keys}
    return {"model": {"reward_scale.offset": torch.tensor(offset)}, "steps": 10**9, "agent": agent}


@pytest.mark.parametrize(("stored_offset", "expected"), [(0.0, [101, 99]), (100.0, [1, -1])])
def test_migrated_run_keeps_its_reward_offset(stored_offset, expected):
    checkpoint = create_checkpoint(stored_offset)
    migrate_agent_state(checkpoint)
    offset, ended = RewardOffset(1, 0.9, is_dominant_offset), np.zeros((1, 2), bool)
    offset.load_state_dict(checkpoint["agent"]["reward_normalizer"]["offset"])
    np.testing.assert_allclose(offset.update(np.array([[101.0, 99.0]]), ended, ended), [expected])
    assert checkpoint["model"] == {}


def test_stored_values_take_precedence_over_defaults():
    sums = {"policy/kl": [0.5, 2]}
    checkpoint = create_checkpoint(0.0, sharpness=4.0, discounted=torch.tensor([2.5]), monitor={"sums": sums})
    migrate_agent_state(checkpoint)
    agent = checkpoint["agent"]
    assert (agent["sharpness"], agent["monitor"]) == (4.0, {"sums": sums})
    assert agent["reward_normalizer"]["discounted_sums"].tolist() == [2.5]


def test_best_checkpoint_migrates_without_agent():
    checkpoint = {"model": {"reward_scale.offset": torch.tensor(1.0)}}
    migrate_agent_state(checkpoint)
    assert checkpoint == {"model": {}}
