"""Turns command-line arguments into validated jobs, in three steps.

1. `compose.compose_config`: Hydra composes the user's files and overrides.
2. `sweep.expand_sweep`: the swept overrides become one assignment per job.
3. `validate.validate_config`: each assignment is merged with the defaults and checked.

`plan.py` chains the three for Python callers. Nothing is imported here, so that tab completion stays fast.
"""
