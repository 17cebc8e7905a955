"""A module's parameters and gradients as views of two flat buffers, in the layout that the kernels use."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.kernels.simd import LANES, round_up
from hpo_cli.networks.tensor_copies import copy_to_cpu
from hpo_cli.protocols import State


class Block(NamedTuple):
    """A segment of a flat buffer, with a view of it for each parameter name. The rest stays zero."""

    shape: tuple[int, ...]
    views: Mapping[str, Callable[[Tensor], Tensor]]


class FlatParameters:
    """Moves the parameters of `module` into `blocks`. Any other parameter gets a block of its own shape."""

    def __init__(self, module: nn.Module, blocks: Sequence[Block] = ()) -> None:
        self._parameters = dict(module.named_parameters())
        assigned = {name for block in blocks for name in block.views}
        if missing := assigned - set(self._parameters):
            raise KeyError(f"The kernels require parameter {min(missing)}, which the module does not have.")
        self._autograd_parameters = [
            parameter for name, parameter in self._parameters.items() if name not in assigned
        ]
        self._blocks = [*blocks] + [
            Block(tuple(parameter.shape), {name: lambda tensor: tensor})
            for name, parameter in self._parameters.items()
            if name not in assigned
        ]
        size = sum(round_up(prod(block.shape)) for block in self._blocks)
        self.values = torch.zeros(size // LANES, LANES)
        self.gradients = torch.zeros_like(self.values)
        values, gradients = self.get_named_views(self.values), self.get_named_views(self.gradients)
        for name, parameter in self._parameters.items():
            parameter.data = values[name].copy_(parameter.data)
            parameter.grad = gradients[name]

    def get_block_arrays(self, flat: Tensor) -> list[np.ndarray]:
        """Return one view per block of `flat`, a buffer with the layout of `values`."""
        return [segment.numpy() for segment in self._split_blocks(flat)]

    def get_named_views(self, flat: Tensor) -> dict[str, Tensor]:
        """Return one view of `flat` per parameter name."""
        segments = zip(self._blocks, self._split_blocks(flat), strict=True)
        views = {name: view(segment) for block, segment in segments for name, view in block.views.items()}
        return {name: views[name] for name in self._parameters}

    def export_buffer(self, flat: Tensor) -> State:
        """Return a copy of `flat` by parameter name, independent of the block layout."""
        return copy_to_cpu(self.get_named_views(flat))

    def load_buffer(self, flat: Tensor, state: State) -> None:
        """Copy a result of `export_buffer` into `flat`."""
        views = self.get_named_views(flat)
        for name, tensor in state.items():
            views[name].copy_(torch.as_tensor(tensor))

    def zero_grad(self) -> None:
        """Zero the gradients that autograd accumulates. The kernels overwrite all others."""
        for parameter in self._autograd_parameters:
            assert parameter.grad is not None
            parameter.grad.zero_()

    def _split_blocks(self, flat: Tensor) -> list[Tensor]:
        sizes = [prod(block.shape) for block in self._blocks]
        segments = zip(
            flat.view(-1).split([round_up(size) for size in sizes]), sizes, self._blocks, strict=True
        )
        return [segment[:size].view(block.shape) for segment, size, block in segments]
