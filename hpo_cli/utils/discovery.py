"""Discovery of the classes that a package's modules define, so that a new module needs no registration."""

from importlib import import_module
from pkgutil import iter_modules


def find_subclasses[Base](package_name: str, base: type[Base]) -> list[type[Base]]:
    """Import every module of the package `package_name`, and return the subclasses of `base` it defines."""
    modules = [
        import_module(f"{package_name}.{info.name}")
        for info in iter_modules(import_module(package_name).__path__)
    ]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, base) and value.__module__ == module.__name__
    ]
