"""Import of user modules named in the settings, and their reload after an edit."""

import importlib
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from hpo_cli.errors import UsageError
from hpo_cli.utils.source_files import compute_source_digests, describe_source, find_local_sources
from hpo_cli.utils.stale_modules import is_module_stale, remove_stale_bytecode

_appended_paths: list[str] = []
_imported_digests: dict[str, dict[str, str]] = {}  # of each module's files, at import time
_imported_specs: dict[str, object] = {}  # An import or a reload by the caller replaces `__spec__`.


def import_user_module(name: str, key: str) -> ModuleType:
    """Import the module that the setting `key` names, searching the working directory first."""
    working_directory = str(Path.cwd())
    _append_to_path(working_directory)
    sys.path.insert(0, working_directory)
    try:
        importlib.invalidate_caches()
        if name in _imported_digests and _is_shadowed(name):
            del _imported_digests[name]
            _unload_modules(find_local_sources([name]))
        if name not in _imported_digests:
            _unload_if_stale(name)
            _imported_digests[name] = compute_source_digests([name])
        module = importlib.import_module(name)
        _imported_specs[name] = module.__spec__
        return module
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"{key} names the module '{name}', which is neither in {working_directory} nor installed."
                " Run from the directory that contains it, and write its name with dots and without .py."
            ) from error
        raise UsageError(
            f"{key} names the module '{name}', and importing it failed: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path.remove(working_directory)


def _append_to_path(working_directory: str) -> None:
    """Support a user module's lazy imports. The entry is last on `sys.path`, so it shadows no library."""
    for previous_directory in _appended_paths:  # It would shadow the current directory's modules.
        with suppress(ValueError):
            sys.path.remove(previous_directory)
    _appended_paths[:] = [] if working_directory in sys.path else [working_directory]
    sys.path += _appended_paths


def unload_edited_modules() -> None:
    """Unload the user modules edited since their import, so that the next run executes what it records."""
    for name, digests in list(_imported_digests.items()):
        if digests != compute_source_digests([name]):
            del _imported_digests[name]
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if spec is None or spec is _imported_specs.get(name):
                _unload_modules(find_local_sources([name]))


def _is_shadowed(name: str) -> bool:
    """Return True if `name` now resolves to another file than the imported one, as in another project."""
    imported_path, path = (
        getattr(sys.modules.get(name), "__file__", None),
        find_local_sources([name]).get(name),
    )
    return bool(imported_path and path) and Path(str(imported_path)).resolve() != Path(str(path)).resolve()


def _unload_if_stale(name: str) -> None:
    """Unload a module that the caller imported before an edit, since the run records the current file."""
    sources = find_local_sources([name])
    verified = {item for digests in _imported_digests.values() for item in digests.items()}
    unverified = {
        module: path for module, path in sources.items() if describe_source(module, path) not in verified
    }
    if any(is_module_stale(module, path) for module, path in unverified.items()):
        _unload_modules(sources)
    for path in sources.values():
        remove_stale_bytecode(path)


def _unload_modules(sources: dict[str, Path]) -> None:
    for module, path in sources.items():
        sys.modules.pop(module, None)
        remove_stale_bytecode(path)


def load_function(path: str, key: str) -> Callable[..., Any]:
    """Import the function `path`, which the setting `key` gives as `module.function`."""
    module_name, _, name = path.rpartition(".")
    if not module_name or name == "py" or not path.replace(".", "_").replace("-", "_").isidentifier():
        raise UsageError(f"{key}={path} is not module.function. For `cube` in mine.py, write mine.cube.")
    module = import_user_module(module_name, key)
    if not callable(function := getattr(module, name, None)):
        defined_names = [
            name for name, value in vars(module).items() if getattr(value, "__module__", None) == module_name
        ]
        raise UsageError(
            f"{module_name} has no function '{name}'. It defines: {', '.join(defined_names) or 'nothing'}."
        )
    return function


def list_parameter_names(function: Callable[..., Any]) -> list[str]:
    """Return the parameter names without evaluating the annotations, which may use type-only imports."""
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)
