"""Splitting a rollout into shuffled minibatches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor


class MinibatchLoader:
    """Shuffles sample indices with `rng`, and gathers the returns and targets of each minibatch."""

    def __init__(self, batch_size: int, rng: np.random.Generator) -> None:
        self._batch_size, self._rng = batch_size, rng
        # By field index and size. On a small network, allocating tensors takes longer than filling these.
        self._buffers: dict[tuple[int, int], tuple[np.ndarray, Tensor]] = {}

    def iterate_epoch(self, returns: Tensor, targets: Any) -> Iterator[tuple[np.ndarray, Tensor, Any]]:
        """Yield `(indices, returns[indices], targets[indices])`. The next item overwrites the tensors.

        Args:
            returns: `[sample]`.
            targets: A named tuple of `[sample]` tensors, and of scalars, which are passed through.
        """
        fields = [x.numpy() if isinstance(x, Tensor) and x.is_cpu else x for x in (returns, *targets)]
        size, sample_count = self._batch_size, returns.numel()
        order = self._rng.permutation(sample_count) if size < sample_count else np.arange(sample_count)
        for start in range(0, sample_count, size):
            indices = order[start : start + size]
            indices.sort()  # the compiled network is faster on consecutive frames
            values = [self._gather_field(index, field, indices) for index, field in enumerate(fields)]
            yield indices, values[0], targets._make(values[1:])

    def _gather_field(self, field_index: int, field: Any, indices: np.ndarray) -> Any:
        if not isinstance(field, np.ndarray):
            return field[torch.from_numpy(indices)] if isinstance(field, Tensor) else field
        if (key := (field_index, len(indices))) not in self._buffers:
            self._buffers[key] = (array := field[indices]), torch.from_numpy(array)
        array, tensor = self._buffers[key]
        field.take(indices, 0, array, "clip")
        return tensor
