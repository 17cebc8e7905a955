"""The digest that hpo 0.3.0 gave a Python function, needed to recognize the runs that it stored.

It must stay bit-compatible. It ignores most objects, so it is never used for a new run.
"""

import dis
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from hpo_cli.utils.source_files import compute_digest, compute_source_digests

_SCALARS = (bool, int, float, str, bytes, type(None), np.generic)


def compute_format1_digest(factory: Callable[..., Any]) -> str:
    """Return 8 hex digits for the bytecode of `factory`, its plain values and the files that it imports."""
    modules: set[str] = set()
    parts = list(_serialize_value(factory, modules, set(), with_data=True))
    return compute_digest(repr((parts, compute_source_digests(modules))).encode())[:8]


def is_format1_env_id(env_id: str, prefix: str, factory: Callable[..., Any]) -> bool:
    """Return whether `env_id` is the `env.id` that hpo 0.3.0 gave to `train(env=factory)`."""
    return env_id == f"{prefix}_{compute_format1_digest(factory)}-v0"


def _serialize_value(value: Any, modules: set[str], visited: set[int], with_data: bool) -> Iterator[str]:
    """Yield the code and plain data that `value` references, and add imported modules to `modules`."""
    if isinstance(value, _SCALARS):
        yield repr(value)
    elif isinstance(value, tuple) or (with_data and isinstance(value, list | dict)):
        if id(value) not in visited:
            for item in sum(value.items(), ()) if isinstance(value, dict) else value:
                yield from _serialize_value(item, modules, visited | {id(value)}, with_data)
    elif isinstance(value, np.ndarray) and with_data and value.dtype != object:
        yield compute_digest(value.tobytes())
    elif isinstance(value, partial):
        yield from _serialize_value((value.func, value.args, value.keywords), modules, visited, with_data)
    elif isinstance(value, MethodType):
        yield from _serialize_value(
            (value.__func__, getattr(value.__self__, "__dict__", None)), modules, visited, with_data
        )
    elif isinstance(value, ModuleType):
        modules.add(value.__name__)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _serialize_value(value.co_consts, modules, visited, False)
    elif isinstance(value, FunctionType | type) and id(value) not in visited:
        visited.add(id(value))
        yield value.__qualname__
        if _is_importable(value):
            modules.add(value.__module__)
        elif isinstance(value, type):
            members = tuple(member for name, member in vars(value).items() if name != "__firstlineno__")
            yield from _serialize_value((value.__bases__, members), modules, visited, False)
        else:
            yield from _serialize_value(_list_references(value), modules, visited, with_data)
    elif callable(value) and not isinstance(value, FunctionType | type):
        yield from _serialize_value(
            (type(value), getattr(value, "__dict__", None)), modules, visited, with_data
        )


def _is_importable(value: FunctionType | type) -> bool:
    has_file = hasattr(sys.modules.get(value.__module__), "__file__") or value.__module__ == "builtins"
    return has_file and value.__module__ != "__main__" and "<" not in value.__qualname__


def _list_references(function: FunctionType) -> tuple[Any, ...]:
    global_values = [function.__globals__.get(name) for name in _list_global_names(function.__code__)]
    # The cell of a name that is imported only for a type checker stays empty.
    closure_values = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    return (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        *global_values,
        *closure_values,
    )


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _list_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _list_global_names(instruction.argval)
