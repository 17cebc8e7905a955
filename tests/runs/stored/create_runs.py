"""Creates the interrupted runs that every later version must open: `python create_runs.py DIRECTORY`.

Run it here once for each new format, and keep the older directories. If a change makes those fail to open,
users' runs fail too: fix the change, and leave the directories as they are.
"""

import json
import sys
from pathlib import Path

import numpy as np

from hpo_cli import train

ROLLOUT = "agent.n_envs=2 agent.n_steps=16 agent.batch_size=32 agent.learning_rate=0.01 steps=320"
CARTPOLE = "env.id=CartPole-v1 agent.hidden=[4]"
CARTPOLE_OBSERVATION = [0.02, -0.3, 0.05, 0.4]
RUNS = {
    "hpo": (
        f"env=breakout agent.hidden=[1] {ROLLOUT}",
        np.eye(100, 4, dtype=bool).reshape(10, 10, 4).tolist(),
    ),
    "normalized": (f"agent=ppo {CARTPOLE} env.wrappers=NormalizeObservation {ROLLOUT}", CARTPOLE_OBSERVATION),
    "wrapper": (f"{CARTPOLE} env.wrappers=stored_envs.Centered {ROLLOUT}", CARTPOLE_OBSERVATION),
    "rainbow": (
        f"agent=rainbow {CARTPOLE} agent.atoms=3 agent.replay_size=64 agent.warmup_steps=40"
        " agent.batch_size=4 steps=400",
        CARTPOLE_OBSERVATION,
    ),
}


def create_run(run_directory, overrides, observation):
    run = train(
        *overrides, "eval.episodes=2", folder=run_directory, callback=lambda point: point["step"] < 150
    )
    assert run.summary.status == "interrupted"
    if "wrapper" in run_directory.name:
        run.policy.make_env()
    expected = {"observation": observation, "probabilities": run.policy.probabilities(observation).tolist()}
    (run_directory / "expected.json").write_text(json.dumps(expected))
    summary = run.summary.model_copy(update={"host": ""})
    (run_directory / "summary.json").write_text(summary.model_dump_json(indent=2))


if __name__ == "__main__":
    for name, (overrides, observation) in RUNS.items():
        create_run(Path(sys.argv[1], name), overrides.split(), observation)
