"""Migration of the agent's training state in a checkpoint."""

import math

import torch

from hpo_cli.protocols import State

OFFSET_BUFFER = "reward_scale.offset"


def migrate_agent_state(checkpoint: State) -> None:
    """Convert the agent's training state to format 2 in place."""
    offset = float(checkpoint["model"].pop(OFFSET_BUFFER, 0.0))
    if not (agent := checkpoint.get("agent")):  # best.pt has only the model
        return
    step_count = checkpoint["steps"]
    # The earlier rewards are unknown, so the run cannot claim that it never had any.
    agent["reward_signal"] = {"has_signal": step_count > 0, "first_reward": None}
    if "optimizer" not in agent:  # the tabular agent
        return
    _migrate_reward_normalizer(agent, offset, step_count)
    if "replay" in agent:
        agent["target"].pop(OFFSET_BUFFER, None)
        agent["support_scale"] = {"factor": 1.0, "target_factor": 1.0}
        _migrate_replay(agent["replay"])
    else:
        agent.setdefault("noise", {})
        agent.setdefault("sharpness", 1.0)
        agent["monitor"] = {"sums": agent.get("monitor", {}).get("sums", {})}
        # The test for improvement has no data on the earlier steps, so the whole check starts again.
        agent["entropy_collapse"] = {
            "entropies": [],
            "first_returns": [],
            "last_returns": [],
            "product_sums": [0.0, 0.0],
        }


def _migrate_reward_normalizer(agent: State, offset: float, step_count: int) -> None:
    """Keep the decision of format 1 on whether to remove an offset, since the critic was fitted to it."""
    episode_steps = agent["tally"]["lengths"]
    statistics = {"count": step_count, "mean": offset, "absolute_sum": 0.0, "square_sum": 0.0}
    if step_count:
        statistics["square_sum"] = math.inf  # no offset dominates an infinite spread
    agent["reward_normalizer"] = {
        "discounted_sums": agent.pop("discounted", torch.zeros(len(episode_steps), dtype=torch.float64)),
        "offset": {
            "is_active": offset != 0,
            "statistics": statistics,
            "episode_steps": episode_steps.clone(),
            "visit_counts": torch.zeros(0, dtype=torch.int64),
            "termination_probabilities": torch.zeros(0, dtype=torch.float64),
        },
    }


def _migrate_replay(replay: State) -> None:
    """Make each stored observation one frame. Loading splits an image into shared planes."""
    ring = replay["ring"]
    observations, next_observations = ring.pop("observations"), ring.pop("reached")
    slot_count = len(observations)
    slots = torch.arange(slot_count, dtype=torch.int32)
    replay["observations"] = {
        "frames": torch.cat([observations, next_observations]),
        "frame_indices": torch.stack([slots, slots + slot_count], 1)[:, :, None],
        "suffixes": torch.zeros((slot_count, 2, 0), dtype=torch.uint8),
    }
    ring["episode_steps"] = torch.zeros(slot_count, dtype=torch.int64)  # read only to remove an offset
