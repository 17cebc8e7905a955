"""HPO, PPO and A2C: one agent with three policy losses. Start with `agent.py`, then read `hpo.py`."""
