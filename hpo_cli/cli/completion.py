"""Bash completion for `hpo train` and `hpo rerun`. As in Hydra, `-sc install=bash` installs it."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from hpo_cli.errors import UsageError

# Bash splits words at `=` and replaces only the last piece, so the query prints only that piece.
_BASH_SCRIPT = """\
_hpo_complete() {
    mapfile -t COMPREPLY < <(HPO_LINE="${COMP_LINE:0:COMP_POINT}" HPO_PIECE="$2" "$1" train -sc query=bash)
    [[ ${#COMPREPLY[@]} == 1 && $COMPREPLY == *[=.] ]] && compopt -o nospace
    return 0
}
complete -o default -F _hpo_complete hpo"""


def print_completion(arguments: Sequence[str], command_names: Sequence[str]) -> None:
    """Print the shell code or the candidates that the `arguments` after `-sc` request."""
    match arguments:
        case ["install=bash"]:
            print(_BASH_SCRIPT)
        case ["uninstall=bash"]:
            print("complete -r hpo; unset -f _hpo_complete")
        case ["query=bash"]:
            *words, current_word = os.environ.get("HPO_LINE", "").split(" ")
            previous_words = [word for word in words[1:] if word]
            prefix_length = len(current_word) - len(os.environ.get("HPO_PIECE", current_word))
            candidates = _list_candidates(previous_words, current_word) if previous_words else command_names
            for candidate in sorted(set(candidates)):
                if candidate.startswith(current_word):
                    print(candidate[prefix_length:])
        case _:
            raise UsageError('Tab completion supports only bash: eval "$(hpo train -sc install=bash)"')


def _list_candidates(previous_words: list[str], current_word: str) -> Iterator[str]:
    """Yield the overrides that may follow `previous_words`. If there are none, bash completes file names."""
    expects_path = previous_words == ["rerun"] or previous_words[-1].startswith(("-c", "--c"))
    if previous_words[0] not in ("train", "rerun") or expects_path:
        return
    from hpo_cli.config import files
    from hpo_cli.config.schema import FIELDS, GROUPS, OPTIONS, SEARCH_KEYS, list_options_with_key
    from hpo_cli.utils.formatting import parse_path

    config_directories = [
        parse_path(path) for flag, path in pairwise(previous_words) if flag in ("-cd", "--config-dir")
    ]
    key, equals, values = current_word.partition("=")
    if equals:
        prefix = f"{key}={values[: values.rfind(',') + 1]}"  # Keep the earlier values of a sweep.
        field = FIELDS.get(key.lstrip("+"))
        names = [
            *files.list_options(key.lstrip("+") or "?", config_directories),
            *_list_literal_values(field.annotation if field else None),
        ]
        yield from (prefix + name for name in names)
        return
    overrides = dict(word.split("=", 1) for word in previous_words if "=" in word)
    yield from (f"{group}=" for group in (*GROUPS, *SEARCH_KEYS, "+experiment"))
    for name in FIELDS:
        group, dot, leaf = name.partition(".")
        options = set(overrides.get(group, "").split(",")) & set(OPTIONS.get(group, ()))
        if not (dot and leaf == "name") and (not options or options & set(list_options_with_key(name))):
            yield f"{group}." if dot and "." not in current_word else f"{name}="


def _list_literal_values(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    if annotation is bool:
        return ["true", "false"]
    return [value for argument in get_args(annotation) for value in _list_literal_values(argument)]
