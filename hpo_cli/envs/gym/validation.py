"""Checks on a Gymnasium environment before a run depends on it.

The few steps taken here can reject an environment. They never decide how it is saved, evaluated or read.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from hpo_cli.envs.gym.actions import ActionLayout
from hpo_cli.envs.gym.masks import MASK_KEY
from hpo_cli.envs.gym.observations import SpaceMismatchError
from hpo_cli.envs.gym.spaces import Layout
from hpo_cli.envs.gym.step_validation import MaskReader, convert_observations
from hpo_cli.envs.gym.sub_env import SubEnv
from hpo_cli.errors import UsageError

TRIAL_STEPS = 16
_OLD_API = (
    "The environment follows the old Gym API: {}. Gymnasium's is reset(self, *, seed=None, options=None),"
    " which returns (observation, info), and step(self, action), which returns (observation, reward,"
    " terminated, truncated, info). See https://gymnasium.farama.org/introduction/migration_guide."
)


def check_first_reset(sub_env: SubEnv) -> tuple[Any, dict]:
    """Reset with seed 0 and return the observation and the info, or raise `UsageError`."""
    try:
        with _detect_old_api():
            result = sub_env.start(0)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"The environment's reset failed: {type(error).__name__}: {error}") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UsageError(_OLD_API.format("its reset does not return (observation, info)"))
    return result


def check_first_steps(sub_env: SubEnv, reset: Any, layout: Layout, expects_masks: bool) -> list[np.ndarray]:
    """Take `TRIAL_STEPS` random actions after `reset`, and return the observations as an agent gets them.

    An error in a step only ends the trial: training reports it with the sub-environment and the step.
    """
    (observation, info), trace = reset, []
    reader, generator = MaskReader(sub_env.env, layout) if layout.masks else None, np.random.default_rng(0)
    for step_index in range(TRIAL_STEPS + 1):
        try:
            batch, masks = convert_observations(
                layout, [observation], [reader(observation, info)] if reader else None
            )
        except SpaceMismatchError as mismatch:
            if step_index:
                break
            raise UsageError(
                f"At the environment's first reset, {mismatch}. {_suggest_fix(mismatch)}"
            ) from None
        trace.append(batch)
        action = layout.actions.split_batch(sample_actions(layout.actions, masks, generator))[0]
        if step_index == TRIAL_STEPS or not (result := _try_step(sub_env, action)):
            break
        observation, info, step_info = result
        if expects_masks and not layout.masks and isinstance(step_info, dict) and MASK_KEY in step_info:
            raise UsageError(
                "The environment's step gives info['action_mask'], but its reset does not. Give it there too,"
                " or ignore it with env.masks=false."
            )
    return trace


def compare_instances(first: SubEnv, second: SubEnv, layout: Layout, first_trace: list[np.ndarray]) -> bool:
    """Return True if `second` repeats the trial of `first`. Raises `UsageError` if they are one object."""
    if second.env.unwrapped is first.env.unwrapped:
        raise UsageError(
            "The environment's entry point returns the same object each time, so all sub-environments would"
            " be one. Register the class, or a function that creates a new instance on each call."
        )
    second_trace = check_first_steps(second, check_first_reset(second), layout, expects_masks=False)
    return data_equivalence(first_trace, second_trace, exact=True)


def sample_actions(
    actions: ActionLayout, masks: np.ndarray | None, generator: np.random.Generator
) -> np.ndarray:
    """Return a batch of one uniformly random legal action, as an agent would give it."""
    if actions.kind == "continuous":
        return generator.uniform(-1, 1, (1, actions.n_actions)).astype(np.float32)
    scores = generator.random(actions.n_actions) + (0 if masks is None else masks[0])
    choices = np.array([part.argmax() for part in np.split(scores, actions.offsets[1:])])
    return choices if actions.kind == "discrete" else choices[None]


def _try_step(sub_env: SubEnv, action: Any) -> tuple[Any, Any, Any] | None:
    try:
        with _detect_old_api():
            observation, _, terminated, truncated, info = sub_env.step(action)
        return *(sub_env.reset() if terminated or truncated else (observation, info)), info
    except UsageError:
        raise
    except Exception, SystemExit:
        return None


def _suggest_fix(mismatch: SpaceMismatchError) -> str:
    if "action mask" in str(mismatch):
        return "Fix the mask, or ignore it with env.masks=false."
    return "Fix the environment or its observation_space; a wrapper that changes observations sets its own."


@contextmanager
def _detect_old_api() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AssertionError) as error:
        if re.search(r"\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise UsageError(_OLD_API.format("its reset does not take seed and options")) from error
        if "expected 5, got 4" in str(error):
            raise UsageError(_OLD_API.format("its step returns four values")) from error
        raise
