"""Loading a config file so that each scalar keeps the meaning with which it was typed.

YAML 1.1 reads `010` as 8, `12:30` as 750, `no` as false and `1.10` as 1.1, whatever the key's type.
"""

from pathlib import Path
from typing import Any

import yaml

from hpo_cli.config.interpolation_limits import MAX_INTERPOLATIONS
from hpo_cli.config.scalars import is_ambiguous, is_boolean_word, is_env_argument, is_text_key
from hpo_cli.errors import UsageError
from hpo_cli.utils.yaml_floats import ConfigLoader
from hpo_cli.utils.yaml_limits import check_yaml

_TAG_PREFIX = "tag:yaml.org,2002:"
_NULL, _MERGE, _TIMESTAMP = (_TAG_PREFIX + name for name in ("null", "merge", "timestamp"))
_INFERRED_TAGS = {_TAG_PREFIX + name for name in ("bool", "int", "float")}


def load_config_file(path: Path) -> Any:
    """Return the contents of the YAML file `path` as plain containers. An empty file gives `{}`."""
    check_yaml(path)
    with path.open(encoding="utf-8") as file:
        if file.read().count("${") > MAX_INTERPOLATIONS:
            raise UsageError(
                f"{path} has more than {MAX_INTERPOLATIONS:,} interpolations, which is the limit."
            )
        file.seek(0)
        root = yaml.compose(file, ConfigLoader)
    return {} if root is None or root.tag == _NULL else _construct_value(root, "")


def _construct_value(node: yaml.Node, key: str) -> Any:
    """Build the value of `node`, whose dotted path in its file is `key`."""
    if node.tag == ConfigLoader.DEFAULT_SEQUENCE_TAG and isinstance(node, yaml.SequenceNode):
        return [_construct_value(item, key) for item in node.value]
    if node.tag == ConfigLoader.DEFAULT_MAPPING_TAG and isinstance(node, yaml.MappingNode):
        return _construct_mapping(node, key)
    if node.tag == _TIMESTAMP or (node.tag in _INFERRED_TAGS and is_text_key(key)):
        return node.value
    if node.tag in _INFERRED_TAGS and is_ambiguous(str(node.value)):
        if not is_env_argument(key):
            return node.value  # The schema converts the text to the key's type, or rejects it.
        alternative = "true or false" if is_boolean_word(node.value) else "a decimal number with no leading 0"
        raise _create_error(
            node,
            f"{key} has the ambiguous value {node.value}. Write '{node.value}' in quotes for a string,"
            f" or else {alternative}.",
        )
    return yaml.constructor.SafeConstructor().construct_object(node, deep=True)


def _construct_mapping(node: yaml.MappingNode, key: str) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    mapping: dict[Any, Any] = {}
    for name_node, value_node in node.value:
        if name_node.tag == _MERGE:
            sources = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
            for source in sources:
                if not isinstance(source, yaml.MappingNode):
                    raise _create_error(source, "`<<` must merge a mapping or a list of mappings.")
                merged = _construct_mapping(source, key) | merged
            continue
        if not isinstance(name_node, yaml.ScalarNode):
            raise _create_error(name_node, "A key must be a scalar.")
        name = name_node.value if is_boolean_word(name_node.value) else _construct_value(name_node, key)
        if name in mapping:
            raise _create_error(name_node, f"Found the duplicate key {name}.")
        mapping[name] = _construct_value(value_node, f"{key}.{name}".removeprefix("."))
    return merged | mapping


def _create_error(node: yaml.Node, message: str) -> UsageError:
    return UsageError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {message}")
