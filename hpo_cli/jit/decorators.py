"""Numba decorators that compile without allocation or reference counting.

Compiled code operates on buffers that its caller owns. It can index, slice and fill arrays, but must copy
them with a loop. It holds the GIL, which in the absence of reference counts prevents another thread from
freeing a buffer during a call.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

from hpo_cli.jit.cache import enable_disk_cache

CPU_NAME = numba.config.CPU_NAME or binding.get_host_cpu_name()
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE_IMPORT_PATTERN = re.compile(r"^from (hpo_cli\S*) import (\([^)]*|.*)", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is callable from Python, and cache it on disk."""
    # Numba tracks only the function's own file. A hash in the name also invalidates it for subroutines.
    function.__qualname__ += "_" + _compute_source_hash(function.__module__)
    compiled = numba.njit(**_OPTIONS)(function)
    enable_disk_cache(compiled)
    return compiled


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is callable only from compiled code."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine and force LLVM to inline it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@cache
def _compute_source_hash(module_name: str) -> str:
    """Hash the CPU name and the source of a module and of its transitive `hpo_cli` imports."""
    sources: dict[str, str] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name in sys.modules and name not in sources:
            sources[name] = Path(inspect.getfile(sys.modules[name])).read_text("utf-8")
            for package, names in _PACKAGE_IMPORT_PATTERN.findall(sources[name]):
                pending += [package, *(f"{package}.{member}" for member in re.findall(r"\w+", names))]
    return hashlib.sha256(repr((CPU_NAME, sorted(sources.items()))).encode()).hexdigest()[:12]
