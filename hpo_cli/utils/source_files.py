"""Static discovery of the source files that a user module imports, without executing them."""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

# Gymnasium's `entry_point="module:Class"` is an import too.
_ENTRY_POINT = re.compile(r"([\w.]+):[\w.-]+")


def compute_digest(content: bytes) -> str:
    """Return a hash of `content` that is the same for LF and CRLF line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def find_local_sources(modules: Iterable[str]) -> dict[str, Path]:
    """Return the source file of `modules` and their transitive imports, by module. Omit libraries."""
    files: dict[str, Path] = {}
    pending, seen = list(modules), set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        for module, path in _list_executed_files(name):
            if module not in files:
                files[module] = path
                package = module if path.stem == "__init__" else module.rpartition(".")[0]
                pending += _parse_imports(path.read_bytes(), package)
    return files


def compute_source_digests(modules: Iterable[str]) -> dict[str, str]:
    """Return the digest of each file of `find_local_sources(modules)`, by portable file name."""
    files = sorted(find_local_sources(modules).items())
    return dict(describe_source(module, path) for module, path in files)


def describe_source(module: str, path: Path) -> tuple[str, str]:
    """Return the portable name of `module`'s source file `path`, and its digest."""
    return _get_portable_name(module, path), compute_digest(path.read_bytes())


def _get_portable_name(module: str, path: Path) -> str:
    """Return a name such as `envs/shop.py`, which is independent of the project's location."""
    return "/".join([*module.split(".")[: None if path.stem == "__init__" else -1], path.name])


def _list_executed_files(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the modules and files that importing `name` runs: for `a.b`, `a/__init__.py` and `a/b.py`."""
    first, *rest = name.split(".")
    if first in ("", "__main__", "hpo_cli"):
        return
    module, spec = first, _find_top_level_spec(first)
    while spec:
        if spec.has_location and spec.origin:
            if is_library(Path(spec.origin)) or not Path(spec.origin).is_file():
                return
            yield module, Path(spec.origin)
        if not rest or not spec.submodule_search_locations:
            return
        part = rest.pop(0)
        module, spec = f"{module}.{part}", PathFinder.find_spec(part, list(spec.submodule_search_locations))


def _find_top_level_spec(name: str) -> ModuleSpec | None:
    """Find the module as `import_user_module` does, searching the working directory first."""
    spec = PathFinder.find_spec(name, [str(Path.cwd()), *sys.path])
    if spec and spec.has_location:
        return spec
    try:
        return find_spec(name) or spec  # An editable install has its own finder.
    except ValueError:  # The module was created in memory.
        return None


def is_library(path: Path) -> bool:
    """Return True if `path` is in the standard library or in a site directory of any environment."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(_get_stdlib_directory())


@cache
def _get_stdlib_directory() -> str:
    return sysconfig.get_path("stdlib")


@lru_cache(maxsize=1024)
def _parse_imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return every dotted name that `source` may import, including names that are not modules."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # An extension module, or an error that the import will report.
        return ()
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = package.rsplit(".", level - 1)[0] if level else ""
                base = ".".join(filter(None, [parent, module]))
                names += [f"{base}.{alias.name}" for alias in aliases]
            case ast.Constant(value=str(text)) if entry_point := _ENTRY_POINT.fullmatch(text):
                names.append(entry_point[1])
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                names.append(module)
    return tuple(names)
