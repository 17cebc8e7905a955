"""Finding the constants of an imported module that another part of the program has reassigned."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

_READING_METHODS = ("get", "items", "keys", "values", "copy", "index", "count")


def list_changed_constants(module: ModuleType, source_path: Path) -> dict[str, Any]:
    """Return each global or class attribute that differs from its literal in the source, by dotted name.

    A name that the module's own code modifies is state, not a constant, and is excluded.
    """
    try:
        tree = ast.parse(source_path.read_bytes())
    except SyntaxError, ValueError:  # a compiled module, or an error that importing it reports
        return {}
    modified_names, changed = set(_list_modified_names(tree)), {}
    scopes = [(module, "", tree.body)] + [
        (vars(module).get(node.name), f"{node.name}.", node.body)
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    ]
    for owner, prefix, statements in scopes:
        for name, literal in _collect_literals(statements).items():
            value = getattr(owner, "__dict__", {}).get(name, literal)
            # The class has replaced the literal, as with `__slots__` or an Enum.
            is_generated = hasattr(value, "__get__") or type(value) is owner
            if name not in modified_names and not is_generated and repr(value) != repr(literal):
                changed[prefix + name] = value
    return changed


def _collect_literals(statements: list[ast.stmt]) -> dict[str, Any]:
    """Return the names that `statements` assign exactly once, to a literal."""
    literals = {}
    stored = [
        node.id
        for statement in statements
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef)
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if stored.count(name) == 1:
                    with suppress(ValueError, TypeError):
                        literals[name] = ast.literal_eval(value)
    return literals


def _list_modified_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Global(names):
                yield from names
            case ast.Attribute(value, name, ast.Store()) if ast.unparse(value) != "self":
                yield name
            case ast.Subscript(ast.Name(name) | ast.Attribute(attr=name), _, ast.Store() | ast.Del()):
                yield name
            case ast.Call(ast.Attribute(ast.Name(name) | ast.Attribute(attr=name), method)):
                if method not in _READING_METHODS:
                    yield name
