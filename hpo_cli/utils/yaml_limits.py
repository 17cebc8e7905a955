"""Size limits for YAML files, whose aliases can expand a small file exponentially."""

from pathlib import Path

import yaml

from hpo_cli.errors import UsageError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 2**20, 10_000, 32


def check_yaml(path: Path) -> None:
    """Raise `UsageError` if the file exceeds a limit. Values are counted, not constructed.

    A syntax error is ignored here, for the file's loader to report.
    """
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than 1 MB, the limit for a config. Pass large data by file name.")
    size_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # (anchor, value_count at its start)
    value_count = 0
    try:
        for event in yaml.parse(path.read_bytes(), yaml.CSafeLoader):
            if isinstance(event, yaml.AliasEvent):
                value_count += size_by_anchor.get(event.anchor, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, value_count))
                size_by_anchor[event.anchor] = MAX_VALUES  # An alias to an open collection is a cycle.
                value_count += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start_count = open_collections.pop()
                size_by_anchor[anchor] = value_count - start_count
            elif isinstance(event, yaml.ScalarEvent):
                value_count += 1
            if value_count > MAX_VALUES or len(open_collections) > MAX_DEPTH:
                raise UsageError(
                    f"{path} holds more than {MAX_VALUES:,} values or {MAX_DEPTH} levels once its aliases "
                    "are expanded, the limits for a config. Pass large data by file name."
                )
    except yaml.YAMLError:
        return
