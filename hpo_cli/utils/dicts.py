"""Conversion between nested dictionaries and flat ones with dotted keys, such as `{"agent.gamma": 0.99}`."""

from collections.abc import Mapping
from typing import Any


def flatten_dict(
    config: Mapping[str, Any], prefix: str = "", leaf_prefix: str | None = None
) -> dict[str, Any]:
    """Flatten `config` to dotted keys. A dictionary whose key starts with `leaf_prefix` stays nested."""
    flat = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and value and not (leaf_prefix and key.startswith(leaf_prefix)):
            flat.update(flatten_dict(value, f"{key}.", leaf_prefix))
        else:
            flat[key] = value
    return flat


def unflatten_dict(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested dictionary that the dotted keys of `flat` describe."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            child = node.get(parent)
            node[parent] = node = dict(child) if isinstance(child, dict) else {}
        node[leaf] = value
    return tree
