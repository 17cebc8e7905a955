"""A hash, by value, of a Python function or class and of everything that it references.

Objects are serialized by the pickle protocol. The user's functions, classes and modules, which pickle would
save by name, are serialized as they are in memory, so the hash describes the code that runs.
"""

import dis
import hashlib
import inspect
import io
import logging
import os
import pickle
import random
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import gymnasium
import numpy as np

from hpo_cli.utils.content_hash import compute_content_hash
from hpo_cli.utils.redaction import (
    REDACTED,
    compute_private_digest,
    has_sensitive_name,
    is_secret,
    redact_secrets,
)
from hpo_cli.utils.source_files import compute_source_digests, find_local_sources, is_library
from hpo_cli.utils.stale_modules import is_module_stale

# Source positions, documentation and caches. Annotations may name what only a type checker imports.
_IGNORED_ATTRIBUTES = frozenset(
    [
        "__doc__",
        "__dict__",
        "__weakref__",
        "__firstlineno__",
        "__static_attributes__",
        "__slotnames__",
        "__annotations__",
        "__annotate__",
        "__annotate_func__",
        "__annotations_cache__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__abstractmethods__",
        "_abc_impl",
        "__orig_bases__",
        "__parameters__",
    ]
)
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF")
# Behind `from random import choice`. A run seeds them, so their state before it does not matter.
_GLOBAL_GENERATORS = (vars(random)["_inst"], vars(np.random.mtrand)["_rand"])
_MODULE_REFERENCE = re.compile(r"[\w.]+:[\w./-]+")  # `module:Class` or `module:Name-v0`
_DYNAMIC_LOOKUPS = ("globals", "eval", "exec")


class UnhashableError(Exception):
    """An object cannot be serialized, so it cannot be shown to equal another."""


def compute_object_hash(value: Any) -> str:
    """Return 8 hex digits that are equal, in any process, for objects with equal code and data.

    Raises:
        UnhashableError: If `value` references an object that pickle rejects, such as a socket or a lock.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return compute_private_digest(_HashingPickler().compute_hash(value))
    except Exception as error:  # a `__reduce__` may raise anything
        raise UnhashableError(redact_secrets(str(error))) from error


def is_user_module(name: str | None) -> bool:
    """Return whether `name` is a script, a notebook or a module of the user's, rather than a library."""
    if name and name.partition(".")[0] in ("hpo_cli", *sys.stdlib_module_names):
        return False
    path = getattr(sys.modules.get(name or ""), "__file__", None)
    if name == "__main__" or name not in sys.modules:
        return True
    return path is not None and not is_library(Path(path))


class _HashingPickler(pickle.Pickler):
    """Writes to a hash. `persistent_id` substitutes a canonical form wherever pickle's own would vary."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._indices: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused
        super().__init__(self, protocol=5)
        self.fast = True  # pickle's memo depends on string interning; `_indices` breaks cycles instead

    def write(self, data: Any) -> None:
        self._hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def compute_hash(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):
            return _describe_text(value) if type(value) is str else None
        if value is None or type(value) in (bool, int, float, bytes, tuple):
            return None
        if isinstance(value, np.dtype):
            return (b"dtype", repr(value).encode())
        if isinstance(value, PurePath):
            return (b"path", _encode_text(compute_content_hash(str(value)) or str(value)))
        if isinstance(value, CodeType):
            return _describe_code(value)
        if id(value) in self._indices:
            return (b"reference", self._indices[id(value)][0])
        self._indices[id(value)] = (len(self._indices), value)
        return _describe_object(value)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _describe_text(text: str) -> tuple[Any, ...] | None:
    """A string may name a data file, an environment variable, or an environment that the user registered."""
    module_name, _, name = text.rpartition(":")
    if module_name == "__main__":
        return (b"entry point", name, getattr(sys.modules[module_name], name, None))
    if _MODULE_REFERENCE.fullmatch(text) and find_local_sources([module_name]):
        return (b"entry point", _encode_text(text), _describe_import(module_name))
    if spec := gymnasium.registry.get(text):
        wrappers = spec.additional_wrappers
        return (
            b"registered",
            _encode_text(text),
            spec.entry_point,
            spec.kwargs,
            spec.max_episode_steps,
            wrappers,
        )
    if text in os.environ and not has_sensitive_name(text):
        return (b"variable", _encode_text(text), _encode_text(redact_secrets(os.environ[text])))
    if text.strip(".") and (content_hash := compute_content_hash(text)):
        return (b"path", _encode_text(content_hash))
    return None


def _describe_import(name: str) -> tuple[Any, ...]:
    """A module that is named but not referenced may not be imported yet, so its files stand for it."""
    sources = find_local_sources([name]).items()
    stale_modules = tuple(sys.modules[module] for module, path in sources if is_module_stale(module, path))
    return (repr(compute_source_digests([name])).encode(), stale_modules)


def _describe_object(value: Any) -> tuple[Any, ...] | None:
    match value:
        case FunctionType() if _is_user_function(value):
            references = tuple(_list_references(value))
            defaults = (value.__defaults__, value.__kwdefaults__)
            return (b"function", value.__code__, defaults, references, _list_attributes(value))
        case type() if is_user_module(value.__module__) or "<" in value.__qualname__:
            return (b"class", _encode_text(value.__qualname__), value.__bases__, _list_attributes(value))
        case FunctionType() | type():
            return (b"library object", _encode_text(f"{value.__module__}.{value.__qualname__}"))
        case ModuleType() if is_user_module(value.__name__):
            attributes = tuple(item for item in _list_attributes(value) if not item[0].startswith(b"__"))
            return (b"module", _encode_text(value.__name__), attributes)
        case ModuleType():
            return (b"library", _encode_text(value.__name__))
        case MethodType():
            return (b"method", value.__func__, value.__self__)
        case staticmethod() | classmethod():
            return (type(value), value.__func__)
        case property():
            return (b"property", value.fget, value.fset, value.fdel)
        case cached_property():
            return (b"cached property", value.func)
        case gymnasium.Space():  # training seeds and advances the generator of a class-level space
            return (type(value), tuple(item for item in _list_attributes(value) if item[0] != b"_np_random"))
        case MappingProxyType():
            return (b"mapping", tuple(value.items()))
        case set() | frozenset():  # iteration order depends on PYTHONHASHSEED
            return (type(value), tuple(sorted(_HashingPickler().compute_hash(item) for item in value)))
        case GetSetDescriptorType() | MemberDescriptorType() | logging.Logger():
            return (type(value),)
        case io.IOBase() if value in (sys.stdout, sys.stderr):
            return (b"standard stream",)
    if any(value is generator for generator in _GLOBAL_GENERATORS):
        return (type(value),)
    if hasattr(type(value), "cache_info"):  # functools.cache, which pickle would save by name
        return (b"cached function", value.__wrapped__)
    if isinstance(getattr(value, "py_func", None), FunctionType):  # Numba, whose pickle has a random id
        return (b"compiled function", value.py_func)
    if isinstance(value, gymnasium.utils.EzPickle) and hasattr(value, "_ezpickle_args"):
        raise TypeError(f"a {type(value).__name__} is pickled without its state")
    return None


def _is_user_function(function: FunctionType) -> bool:
    """A local function has no importable name. `functools.wraps` does not alter these two attributes."""
    return is_user_module(function.__globals__.get("__name__")) or "<" in function.__code__.co_qualname


def _describe_code(code: CodeType) -> tuple[Any, ...]:
    """Without the file name and line numbers, which change whenever a notebook's cell is run again."""
    names = repr((code.co_names, code.co_varnames, code.co_freevars, code.co_flags))
    arity = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    constants = code.co_consts[1:] if code.co_flags & inspect.CO_HAS_DOCSTRING else code.co_consts
    return (b"code", code.co_code, code.co_exceptiontable, _encode_text(names), arity, constants)


def _list_attributes(owner: Any) -> tuple[tuple[bytes, Any], ...]:
    items = sorted(vars(owner).items(), key=lambda item: item[0])
    return tuple(_describe_item(name, value) for name, value in items if name not in _IGNORED_ATTRIBUTES)


def _describe_item(name: str, value: Any) -> tuple[bytes, Any]:
    return (_encode_text(name), REDACTED if is_secret(name, value) else value)


def _list_references(function: FunctionType) -> Iterator[tuple[bytes, Any]]:
    """Yield the globals, closure variables and imported files that `function` reads.

    Of an object that is only read as `args.size`, only `size` counts, so `args.seed` does not split seeds.
    """
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    attributes: dict[str, set[str | None]] = defaultdict(set)  # None stands for any other use
    for instruction, following in _list_instruction_pairs(function.__code__):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            package = function.__globals__.get("__package__") or ""
            yield b"import", (_describe_import(name), _describe_import(f"{package}.{name}"))
        elif instruction.opname in _NAME_LOADS and (name in cells or "DEREF" not in instruction.opname):
            attributes[name].add(following.argval if following.opname == "LOAD_ATTR" else None)
    for name, used in attributes.items():
        try:
            value = cells[name].cell_contents if name in cells else function.__globals__[name]
        except ValueError, KeyError:  # a built-in, or a variable that is not assigned yet
            if name in _DYNAMIC_LOOKUPS and is_user_module(function.__module__):
                raise TypeError(f"{function.__qualname__} calls {name}()") from None
            continue
        is_library_module = isinstance(value, ModuleType) and not is_user_module(value.__name__)
        namespace = {} if isinstance(value, type) or is_library_module else getattr(value, "__dict__", {})
        if used <= namespace.keys():
            yield from (_describe_item(f"{name}.{key}", namespace[key]) for key in sorted(map(str, used)))
        else:
            yield _describe_item(name, value)


def _list_instruction_pairs(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    yield from pairwise(dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_instruction_pairs(constant)
