"""Migration of a checkpoint file's contents."""

from hpo_cli.protocols import State
from hpo_cli.runs.layout import EPISODES, METRICS
from hpo_cli.runs.migrations.agent_state import migrate_agent_state
from hpo_cli.runs.migrations.env_state import migrate_env_state
from hpo_cli.runs.migrations.observations import migrate_observations


def migrate_checkpoint(checkpoint: State) -> None:
    """Convert a format 1 checkpoint (`latest.pt`, `best.pt` or `initial.pt`) to format 2 in place."""
    migrate_env_state(checkpoint)
    migrate_observations(checkpoint)
    migrate_agent_state(checkpoint)
    defaults: State = {
        "steps": 0,
        "untrained": None,
        "notes": [],
        "checksums": {EPISODES: None, METRICS: None},
    }
    checkpoint |= defaults | checkpoint
    if "trainer" in checkpoint:
        position = checkpoint["trainer"]["position"]
        position["longest_episode"] = position["steps"] // max(
            position["episodes"], 1
        )  # approximated by the mean
