"""PyTorch's process-wide settings for a run on the CPU or a GPU, restored when the run ends."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from hpo_cli.errors import UsageError

_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"
# Only `fp32_precision` is used: the older `allow_tf32` raises once a program has set it.
_CPU_OPERATIONS: list[Any] = [getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv", "rnn")]
_CUDA_OPERATIONS: list[Any] = [
    torch.backends.cuda.matmul,
    *(getattr(torch.backends.cudnn, name) for name in ("conv", "rnn")),
]
_NONDETERMINISTIC = " does not have a deterministic implementation"


@contextmanager
def configure_torch() -> Iterator[None]:
    """Apply the settings under which a seed gives the same bits in any program, and restore the caller's."""
    thread_count, dtype = torch.get_num_threads(), torch.get_default_dtype()
    flushes_denormals = sys.float_info.min / 2 == 0  # torch has no getter, but the flag is the processor's
    deterministic, warn_only = _get_determinism_flags()
    workspace = os.environ.get(_CUBLAS)
    precisions = [(operation, operation.fp32_precision) for operation in _CPU_OPERATIONS + _CUDA_OPERATIONS]
    use_one_thread()
    torch.set_default_dtype(torch.float32)
    _use_full_precision(_CPU_OPERATIONS)
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(flushes_denormals)
        torch.set_default_dtype(dtype)
        for operation, precision in precisions:
            # "none" inherits from the backend. Try it first, so that an inherited value stays inherited.
            for value in ("none", precision):
                if operation.fp32_precision != precision:
                    operation.fp32_precision = value
        if _get_determinism_flags() != (deterministic, warn_only):  # the setter takes a second to import
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        if workspace is None:
            os.environ.pop(_CUBLAS, None)


def use_one_thread() -> None:
    """Use one thread, since the networks are small, and flush denormals, which are many times slower."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def use_cuda() -> None:
    """Select deterministic algorithms and full float32 precision, which are not CUDA's defaults."""
    os.environ.setdefault(_CUBLAS, ":4096:8")
    torch.use_deterministic_algorithms(True)
    _use_full_precision(_CUDA_OPERATIONS)


def allow_nondeterministic_operations(module: nn.Module, inputs: Tensor) -> str | None:
    """Relax strict determinism if a training step of `module` on `inputs` is impossible under it.

    Returns:
        The name of the first operation without a deterministic implementation, or None.
    """
    try:
        if (outputs := module.train()(inputs)).requires_grad:
            outputs.sum().backward()
    except RuntimeError as error:
        operation, separator, _ = str(error).partition(_NONDETERMINISTIC)
        if not separator:
            raise
        torch.use_deterministic_algorithms(True, warn_only=True)
        warnings.filterwarnings("ignore", re.escape(operation + separator))  # the caller reports it
        return operation
    return None


def require_cuda(hint: str) -> None:
    """Raise a `UsageError` that ends with `hint` if no CUDA device is available."""
    if not torch.cuda.is_available():
        raise UsageError(f"device=cuda, but PyTorch finds no CUDA device here. {hint}")


def _use_full_precision(operations: list[Any]) -> None:
    for operation in operations:
        if operation.fp32_precision not in ("none", "ieee"):
            operation.fp32_precision = "ieee"


def _get_determinism_flags() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
