"""Instances of a Gymnasium environment, stepped one after another in this process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import copy
from operator import call
from typing import Any, NoReturn

import gymnasium
import numpy as np

from hpo_cli.envs.gym.action_buffer import ActionBuffer
from hpo_cli.envs.gym.adapters import StateMode
from hpo_cli.envs.gym.observations import SpaceMismatchError
from hpo_cli.envs.gym.seeding import preserve_global_generators
from hpo_cli.envs.gym.spaces import Layout, build_layout
from hpo_cli.envs.gym.step_validation import MaskReader, convert_observations, convert_rewards
from hpo_cli.envs.gym.sub_env import SubEnv
from hpo_cli.errors import UsageError
from hpo_cli.protocols import State, Step
from hpo_cli.utils.safe_pickle import deserialize, serialize


def generate_env_seeds(seed: np.random.SeedSequence, n_envs: int) -> list[int]:
    """Return a 32-bit seed for each sub-environment, since some simulators accept no more."""
    return seed.generate_state(n_envs).tolist()


class GymVectorEnv:
    """A `VectorEnv`. Its own `state_dict` is exact unless `mode` is `REPLAY` (see `replay.py`)."""

    step_limit: int | None = (
        None  # a limit on episodes that evaluation added, and the environment does not have
    )

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        n_envs: int,
        seed: np.random.SeedSequence,
        layout: Layout | None = None,
        env_indices: range | None = None,
    ) -> None:
        """Create the sub-environments `env_indices` (default: all `n_envs`) and start their episodes."""
        env_indices = env_indices or range(n_envs)
        seeds = generate_env_seeds(seed, n_envs)[env_indices.start : env_indices.stop]
        self._first_index, self.step_count = env_indices.start, 0
        self._instances: list[gymnasium.Env] = []  # those that `close` closes
        self._close_callbacks = ExitStack()
        try:
            sub_envs = []
            for _ in env_indices:
                self._instances.append(env := make())
                sub_envs.append(SubEnv(env))
            self.start(sub_envs, seeds, layout)
        except BaseException:
            self.close()
            raise

    def start(
        self, sub_envs: list[SubEnv], seeds: Sequence[int], layout: Layout | None, is_first: bool = True
    ) -> None:
        """Step `sub_envs` from now on, beginning a new episode in each from its entry of `seeds`."""
        is_known = all(sub_env.mode is StateMode.KNOWN for sub_env in sub_envs)
        self._isolate: Callable[[], AbstractContextManager[None]] = (
            nullcontext if is_known else preserve_global_generators
        )
        with self._isolate():
            resets = [sub_env.start(seed, is_first) for sub_env, seed in zip(sub_envs, seeds, strict=True)]
        self._bind_sub_envs(sub_envs, layout or build_layout(sub_envs[0].env, resets[0][1]))
        self._observations, self._masks = self._read_resets(range(self.n_envs), resets)

    def share_first(self) -> GymVectorEnv:
        """Return a `GymVectorEnv` of the first sub-environment alone, in mid-episode. It does not own it."""
        first = copy(self)
        first._instances, first._close_callbacks = [], ExitStack()
        first._bind_sub_envs(self.sub_envs[:1], self.layout)
        first._observations, first._masks = (
            self._observations[:1],
            None if self._masks is None else self._masks[:1],
        )
        first._episode_starts = self._episode_starts[:1]
        return first

    def detach_first(self) -> GymVectorEnv:
        """Return `share_first()` as the owner of its instance, and close the other sub-environments."""
        first = self.share_first()
        first._instances.append(self._instances.pop(0))
        self.close()
        return first

    def _bind_sub_envs(self, sub_envs: list[SubEnv], layout: Layout) -> None:
        self.sub_envs, self.n_envs, self.mode = sub_envs, len(sub_envs), sub_envs[0].mode
        self.restarted = np.zeros(self.n_envs, bool)
        self.layout, self.spaces, actions = layout, layout.spaces, layout.actions
        self._step_functions = [sub_env.step for sub_env in sub_envs]
        self._meters = [sub_env.reward_meter for sub_env in sub_envs if sub_env.reward_meter]
        self._mask_readers = [MaskReader(sub_env.env, layout) for sub_env in sub_envs if layout.masks]
        shape = () if actions.kind == "discrete" else (len(actions.counts or actions.low),)
        self._actions = ActionBuffer(
            self.n_envs, shape, np.float32 if actions.kind == "continuous" else np.int64
        )
        self._returns = np.zeros(self.n_envs)  # since the last snapshot
        self._episode_starts = [self.step_count] * self.n_envs

    def observe(self) -> np.ndarray:
        return self._observations

    def get_action_masks(self) -> np.ndarray | None:
        return self._masks

    def get_episode_length(self, env_index: int) -> int:
        """Return the number of steps so far in the running episode of one sub-environment."""
        return self.step_count - self._episode_starts[env_index]

    def step(self, actions: np.ndarray, autoreset: bool = True) -> Step:
        # New arrays at each step: callers keep the old ones, and an environment may reuse its own.
        self.step_count += 1
        self._actions.append(actions)
        with self._isolate():
            results = list(
                map(call, self._step_functions, self.layout.actions.split_batch(actions), strict=True)
            )
            observations, env_rewards, terminated, truncated, infos = zip(*results, strict=True)
            masks = None
            if self._mask_readers:
                masks = list(
                    map(call, self._mask_readers, observations, infos, terminated, truncated, strict=True)
                )
            metered = [meter.pop_total() for meter in self._meters] if self._meters else None
            try:
                rewards = convert_rewards(env_rewards)
                next_observations, next_masks = convert_observations(self.layout, observations, masks)
                raw_rewards = convert_rewards(metered) if metered else None
            except SpaceMismatchError as mismatch:
                reward_columns = [metered or env_rewards, env_rewards]
                self._raise_invalid(mismatch, range(self.n_envs), observations, masks, reward_columns)
            self._returns += rewards
            self._observations, self._masks = next_observations, next_masks
            is_terminated, is_truncated = np.zeros(self.n_envs, bool), np.zeros(self.n_envs, bool)
            if any(terminated) or any(truncated):
                ended = [index for index in range(self.n_envs) if terminated[index] or truncated[index]]
                for index in ended:
                    (is_terminated if terminated[index] else is_truncated)[index] = True
                if autoreset:
                    self._reset_sub_envs(ended)
        return Step(rewards, is_terminated, is_truncated, next_observations, next_masks, raw_rewards)

    def call_on_close(self, function: Callable[..., object], *arguments: Any) -> None:
        self._close_callbacks.callback(function, *arguments)

    def close(self) -> None:
        with self._close_callbacks as stack:
            while self._instances:
                stack.callback(self._instances.pop(0).close)

    def render(self) -> np.ndarray:
        try:
            frame = self.sub_envs[0].env.render()
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise UsageError(f"Rendering this environment needs another package: {error}") from error
        except Exception as error:
            raise UsageError(
                f"The environment's render() failed ({type(error).__name__}: {error}). Without a display,"
                " MuJoCo needs EGL or OSMesa: install one, and set MUJOCO_GL=egl or MUJOCO_GL=osmesa."
            ) from error
        if not isinstance(frame, np.ndarray) or frame.shape[2:] != (3,):
            raise UsageError("The environment's render() must return an array of [height, width, RGB].")
        return frame.astype(np.uint8)

    def state_dict(self) -> State:
        """Return `{"step_count": int, "records": [one dict for each sub-environment]}`."""
        with self._isolate():
            records = [self._create_record(index) for index in range(self.n_envs)]
        return {"step_count": self.step_count, "records": records}

    def load_state_dict(self, state: State) -> None:
        """Restore each sub-environment. One that fails its check is reset and marked in `restarted`."""
        if "records" not in state:  # The run has been playing a transition table.
            self.restarted[:] = True
            return
        records, self.step_count = state["records"], state["step_count"]
        self._actions.set_actions([np.asarray(record["actions"]) for record in records])
        self._returns = np.array([record["return"] for record in records])
        self._episode_starts = [self.step_count - record["episode_length"] for record in records]
        self._observations = self._observations.copy()
        self._masks = None if self._masks is None else self._masks.copy()
        with self._isolate():
            for index, record in enumerate(records):
                self.sub_envs[index].start(record["seed"])
            for index, record in enumerate(records):
                restore = self._load_record if record["mid_episode"] else self._replay_record
                self.restarted[index] = not restore(index, record)
            if self.restarted.any():
                self._reset_sub_envs(np.flatnonzero(self.restarted).tolist(), force_snapshot=True)

    def _create_record(self, index: int) -> State:
        sub_env = self.sub_envs[index]
        mid_episode = sub_env.mode is StateMode.ENV_PROTOCOL
        return {
            "seed": sub_env.seed,
            "mid_episode": mid_episode,
            "snapshot": serialize(
                sub_env.take_snapshot(mid_episode=True) if mid_episode else sub_env.snapshot
            ),
            "actions": self._actions.get_actions(index),
            "return": float(self._returns[index]),
            "episode_length": self.get_episode_length(index),
            "observation": np.array(self._observations[index]),
            "mask": None if self._masks is None else self._masks[index].copy(),
        }

    def _load_record(self, index: int, record: State) -> bool:
        self.sub_envs[index].restore_snapshot(deserialize(record["snapshot"]))
        self._observations[index] = np.asarray(record["observation"])
        if self._masks is not None:
            self._masks[index] = np.asarray(record["mask"])
        return self.mode is StateMode.ENV_PROTOCOL

    def _replay_record(self, index: int, record: State) -> bool:
        """Replay the actions since the snapshot, and return True if that ends where the record did."""
        sub_env, total_reward, episode_length = self.sub_envs[index], 0.0, 0
        observation, info = sub_env.restart_from_snapshot(deserialize(record["snapshot"]))
        for action in self.layout.actions.split_batch(self._actions.get_actions(index)):
            if self._mask_readers and not self._is_legal(index, action, observation, info):
                return False
            observation, reward, terminated, truncated, info = sub_env.step(action)
            total_reward += np.asarray(reward, np.float64).item()
            episode_length += 1
            if sub_env.reward_meter:
                sub_env.reward_meter.pop_total()
            if terminated or truncated:
                (observation, info), episode_length = sub_env.reset(), 0
        self._store_resets([index], [(observation, info)])
        if (total_reward, episode_length) != (record["return"], record["episode_length"]):
            return False
        expected = np.asarray(record["observation"])
        return np.array_equal(np.asarray(self._observations[index], expected.dtype), expected)

    def _is_legal(self, index: int, action: Any, observation: Any, info: Any) -> bool:
        actions, mask = self.layout.actions, np.asarray(self._mask_readers[index](observation, info))
        return bool(mask[np.ravel(action) - actions.starts + actions.offsets].all())

    def _reset_sub_envs(self, indices: list[int], force_snapshot: bool = False) -> None:
        self._observations = self._observations.copy()  # The step's next_observations must not change.
        self._masks = None if self._masks is None else self._masks.copy()
        resets = []
        for index in indices:
            if self.sub_envs[index].update_snapshot(force_snapshot):
                self._actions.clear(index)
                self._returns[index] = 0
            resets.append(self.sub_envs[index].reset())
            self._episode_starts[index] = self.step_count
        self._store_resets(indices, resets)

    def _store_resets(self, indices: list[int], resets: list[Any]) -> None:
        observations, masks = self._read_resets(indices, resets)
        for row, index in enumerate(indices):
            self._observations[index] = observations[row]
        if self._masks is not None:
            self._masks[indices] = masks

    def _read_resets(self, indices: Sequence[int], resets: list[Any]) -> tuple[np.ndarray, Any]:
        observations, masks = [reset[0] for reset in resets], None
        if self._mask_readers:
            masks = [self._mask_readers[index](*reset) for index, reset in zip(indices, resets, strict=True)]
        try:
            return convert_observations(self.layout, observations, masks)
        except SpaceMismatchError as mismatch:
            self._raise_invalid(mismatch, indices, observations, masks, [])

    def _raise_invalid(
        self,
        mismatch: SpaceMismatchError,
        indices: Sequence[int],
        observations: Any,
        masks: Any,
        reward_columns: Any,
    ) -> NoReturn:
        """Raise a `UsageError` that names the sub-environment because of which a batch failed its check."""
        subject = "The sub-environments"
        for row, index in enumerate(indices):
            try:
                for column in reward_columns:
                    convert_rewards([column[row]])
                convert_observations(self.layout, [observations[row]], masks and [masks[row]])
            except SpaceMismatchError as row_mismatch:
                mismatch, subject = row_mismatch, f"Sub-environment {self._first_index + index}"
                subject += (
                    f" (step {self.get_episode_length(index)} of its episode)" if reward_columns else ""
                )
                break
        event = "its step" if reward_columns else "the reset after its step"
        event = f"{event} {self.step_count:,}" if self.step_count else "its first reset"
        raise UsageError(f"{subject}, at {event}: {mismatch}. Fix the environment or its space.") from None
