"""Each sub-environment's actions since its last snapshot."""

import numpy as np

_MIN_CAPACITY = 256


class ActionBuffer:
    """All sub-environments share one array `[step, env, ...]`, so that a step is a single store."""

    def __init__(self, n_envs: int, shape: tuple[int, ...], dtype: type) -> None:
        self._rows: np.ndarray = np.empty((_MIN_CAPACITY, n_envs, *shape), dtype)
        self._starts, self._end = [0] * n_envs, 0

    def append(self, actions: np.ndarray) -> None:
        if self._end == len(self._rows):
            first = min(self._starts)
            kept = self._rows[first:]
            spare = np.empty((max(len(kept), _MIN_CAPACITY), *kept.shape[1:]), kept.dtype)
            self._rows = np.concatenate([kept, spare])
            self._starts, self._end = [start - first for start in self._starts], len(kept)
        self._rows[self._end] = actions
        self._end += 1

    def clear(self, env_index: int) -> None:
        self._starts[env_index] = self._end

    def get_actions(self, env_index: int) -> np.ndarray:
        return self._rows[self._starts[env_index] : self._end, env_index].copy()

    def set_actions(self, sequences: list[np.ndarray]) -> None:
        """Replace the contents with one sequence of actions for each sub-environment."""
        self._end = max(map(len, sequences))
        self._rows = np.empty((self._end + _MIN_CAPACITY, *self._rows.shape[1:]), self._rows.dtype)
        self._starts = [self._end - len(actions) for actions in sequences]
        for env_index, actions in enumerate(sequences):
            self._rows[self._starts[env_index] : self._end, env_index] = actions
