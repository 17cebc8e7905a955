"""A digest of hpo's own training code, which comments, docstrings and blank lines do not change."""

import io
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from hpo_cli.utils.source_files import compute_digest

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# These start runs or read them. An edit to one cannot change what a run with given settings learns.
_NON_TRAINING_PACKAGES = ("cli", "conf", "config", "experiments", "inference", "reports", "runs", "sweeps")


@cache  # a process keeps the code that it has imported
def compute_package_digest(package_directory: Path = _PACKAGE_DIRECTORY) -> str:
    """Return a digest of the statements in the training modules under `package_directory`."""
    sources = [
        path.read_text(encoding="utf-8")
        for path in sorted(package_directory.rglob("*.py"))
        if path.relative_to(package_directory).parts[0] not in _NON_TRAINING_PACKAGES
    ]
    # Tokenizing takes 0.4 s, so the result is cached beside the bytecode, under a digest of the raw text.
    cache_path = package_directory / "__pycache__" / "training-code.digest"
    cache_key = compute_digest("\0".join(sources).encode())
    with suppress(OSError, ValueError):
        cached_key, cached_digest = cache_path.read_text().split()
        if cached_key == cache_key and len(cached_digest) == len(cache_key):
            return cached_digest
    package_digest = compute_digest(
        "".join(line for source in sources for line in _iterate_statements(source)).encode()
    )
    with suppress(OSError):
        cache_path.parent.mkdir(exist_ok=True)
        cache_path.write_text(f"{cache_key} {package_digest}")
    return package_digest


def _iterate_statements(source: str) -> Iterator[str]:
    """Yield each logical line as its indentation level and tokens. Tokenizing is faster than parsing."""
    tokens: list[str] = []
    level, has_code = 0, False
    for kind, text, *_ in tokenize.generate_tokens(io.StringIO(source).readline):
        if kind == tokenize.NEWLINE:
            if has_code:  # a line of only strings is a docstring
                yield f"{level} {' '.join(tokens)}\n"
            tokens, has_code = [], False
        elif kind in (tokenize.INDENT, tokenize.DEDENT):
            level += 1 if kind == tokenize.INDENT else -1
        elif kind not in (tokenize.COMMENT, tokenize.NL):
            tokens.append(text)
            has_code = has_code or kind != tokenize.STRING
