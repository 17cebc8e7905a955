"""Pickling restricted to plain data, so that loading a stored value runs no code."""

import io
import pickle
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

_ALLOWED_NAMES = {
    "builtins": {"bool", "bytearray", "complex", "dict", "float", "frozenset", "int", "list", "range", "set"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "timedelta", "timezone"},
    "gymnasium.wrappers.utils": {"RunningMeanStd"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "numpy.random._mt19937": {"MT19937"},
    "numpy.random._pcg64": {"PCG64"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor", "__randomstate_ctor"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
    "random": {"Random"},
    __name__: {"convert_to_tensor"},
}


def serialize(value: Any) -> np.ndarray:
    """Return `value` as `uint8[byte_count]`. Raises `pickle.PicklingError` unless it is plain data."""
    _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def deserialize(content: Any) -> Any:
    """Return a copy of the value that `serialize` turned into `content`, an array or a tensor."""
    return _Unpickler(io.BytesIO(np.asarray(content).tobytes())).load()


def convert_to_tensor(array: np.ndarray) -> Any:
    """Rebuild a tensor. PyTorch's own reducer calls an unrestricted `torch.load`."""
    import torch

    return torch.tensor(array)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return convert_to_tensor, (value.numpy(force=True),)
        is_global = isinstance(value, type | FunctionType | BuiltinFunctionType)
        if is_global and value.__qualname__ not in _ALLOWED_NAMES.get(value.__module__, ()):
            raise pickle.PicklingError(f"{value.__module__}.{value.__qualname__} is not plain data")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED_NAMES.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return super().find_class(module, name)
