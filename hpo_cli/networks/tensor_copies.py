"""Conversion of tensors for checkpoints."""

import torch
from torch import Tensor

from hpo_cli.protocols import State


def copy_to_cpu(tensors: dict[str, Tensor]) -> State:
    """Return contiguous CPU copies, so that a checkpoint depends on neither the device nor the backend."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
