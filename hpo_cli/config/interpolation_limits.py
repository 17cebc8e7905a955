"""Limits on the work of resolving `${...}`, which nested references make exponential in a file's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from omegaconf.grammar_visitor import GrammarVisitor

from hpo_cli.errors import UsageError

MAX_INTERPOLATIONS, MAX_EXPANDED_CHARACTERS = 1_000, 1_000_000


@contextmanager
def limit_interpolations() -> Iterator[None]:
    """Raise `UsageError` as soon as this thread exceeds a limit in the block. The caller holds a lock.

    Lookups are counted as OmegaConf makes them, since a resolver or a computed key hides its target.
    """
    visit, thread_id = GrammarVisitor.visitInterpolation, get_ident()
    lookup_count = character_count = 0

    def check_counts() -> None:
        if lookup_count > MAX_INTERPOLATIONS or character_count > MAX_EXPANDED_CHARACTERS:
            raise UsageError(
                f"The config's ${{...}} interpolations expand to more than {MAX_INTERPOLATIONS:,} lookups or"
                f" {MAX_EXPANDED_CHARACTERS:,} characters, the limits for a run. Nest fewer of them."
            )

    def visit_and_count(visitor: GrammarVisitor, context: Any) -> Any:
        nonlocal lookup_count, character_count
        if get_ident() != thread_id:
            return visit(visitor, context)
        lookup_count += 1
        check_counts()
        value = visit(visitor, context)
        character_count += len(str(value))
        check_counts()
        return value

    GrammarVisitor.visitInterpolation = visit_and_count  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        GrammarVisitor.visitInterpolation = visit  # type: ignore[method-assign]
        check_counts()  # OmegaConf wraps or suppresses an error raised during a lookup.
