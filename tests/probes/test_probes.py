"""Tiny tasks that every agent must solve. In each, one kind of bug makes another action appear optimal."""

from typing import NamedTuple

import numpy as np
import pytest

from hpo_cli.factory.context import RunContext

END = -1


class Probe(NamedTuple):
    outcomes: list  # [state][action] (reward, next state)
    optimal_actions: dict  # by state, where the action matters
    starts: tuple = (0,)
    gamma: float = 0.9
    time_limit: int = 100


def create_corridor(length, reward):
    """Return states 1 to `length`, whose actions are equivalent and whose last step gives `reward`."""
    return [[(0, state + 1)] * 2 for state in range(1, length)] + [[(reward, END)] * 2]


PROBES = {
    "the gradient's sign": Probe([[(-1, END), (1, END)]], {0: 1}),
    "rewards below zero": Probe([[(-2, END), (-1, END)]], {0: 1}),
    "actions paired with their observations": Probe(
        [[(1, END), (0, END)], [(0, END), (1, END)]], {0: 0, 1: 1}, starts=(0, 1)
    ),
    "credit from beyond a rollout or a return": Probe([[(0.5, END), (0, 1)], *create_corridor(5, 3)], {0: 1}),
    # Waiting is worth 4 * 0.5 ** 3; with one discount missing it would be worth 1.
    "the discount": Probe([[(0, 1), (0.8, END)], *create_corridor(3, 4)], {0: 1}, gamma=0.5),
    # If value leaked in from the next episode, the shorter one would be rewarded more often.
    "no value after termination": Probe([[(1, END), (0, 1)], *create_corridor(2, 2)], {0: 1}),
    "value after truncation": Probe([[(1.2, END), (1, 0)]], {0: 1}, time_limit=1),
    # After the reset both actions lead to the same starts, and only the 0.2 would count.
    "value of the state next_state, not of the reset": Probe(
        [[(0.2, 1), (0, 2)], [(-1, END)] * 2, [(1, END)] * 2], {0: 1}, starts=(0, 1, 2), time_limit=1
    ),
}

ON_POLICY = ["agent.n_envs=32", "agent.n_steps=4", "agent.batch_size=128", "agent.ent_coef=0.01"]
AGENTS = {
    "hpo": ([*ON_POLICY, "agent.n_epochs=2", "agent.learning_rate=0.01"], 8000),
    "ppo": ([*ON_POLICY, "agent.n_epochs=2", "agent.learning_rate=0.01"], 8000),
    "a2c": ([*ON_POLICY, "agent.learning_rate=0.1"], 16000),
    "rainbow": (
        [
            *["agent.n_envs=4", "agent.update_every=1", "agent.warmup_steps=0", "agent.target_every=40"],
            *["agent.learning_rate=0.01", "agent.epsilon=0.3", "agent.v_min=-10", "agent.v_max=10"],
        ],
        600,
    ),
}


def save_mdp(probe, path):
    states = len(probe.outcomes) + 1  # the last is END
    transitions, rewards = np.zeros((states, 2, states)), np.zeros((states, 2))
    transitions[END, :, END] = 1
    for state, outcomes in enumerate(probe.outcomes):
        for action, (reward, next_state) in enumerate(outcomes):
            transitions[state, action, next_state], rewards[state, action] = 1, reward
    start = np.bincount(probe.starts, minlength=states) / len(probe.starts)
    np.savez(
        path, transitions=transitions, rewards=rewards, start=start, terminal=np.arange(states) == states - 1
    )


@pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)
@pytest.mark.parametrize("name", AGENTS)
def test_agent_solves_probe(name, probe, settings_for, tmp_path):
    save_mdp(probe, tmp_path / "mdp.npz")
    overrides, steps = AGENTS[name]
    task = ["env=mdp", f"env.path={tmp_path / 'mdp.npz'}", f"env.max_episode_steps={probe.time_limit}"]
    settings = settings_for(
        *task, f"agent={name}", f"agent.gamma={probe.gamma}", "agent.hidden=[32]", *overrides
    )
    agent = RunContext(settings, tmp_path).create_agent()
    while steps > 0:
        steps -= agent.run_iteration(0.0).steps
    probabilities = agent.actor.probabilities(np.array(list(probe.optimal_actions)))
    assert (probabilities[range(len(probabilities)), list(probe.optimal_actions.values())] > 0.8).all(), (
        probabilities
    )
