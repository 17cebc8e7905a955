"""Migration of the environments' state in a checkpoint.

Format 1 stored each running episode, and the numeric attributes of the user's wrappers at its start. A
migrated run starts from those, and logs its actions from then on.
"""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hpo_cli.protocols import State
from hpo_cli.runs.migrations.observations import read_format1_layout
from hpo_cli.utils.safe_pickle import serialize

_SEQUENCE_TYPES = {"list": list, "tuple": tuple, "deque": deque}


def migrate_env_state(checkpoint: State) -> None:
    """Convert `checkpoint["env"]` and `checkpoint["agent"]["envs"]` to format 2 in place."""
    stored, envs = checkpoint.get("env", {}), checkpoint.get("agent", {}).get("envs", {})
    first_episodes = [sub_env for sub_env in envs.get("copies", ()) if sub_env["origin"] == "null"]
    env = checkpoint["env"] = {
        "attributes": serialize(_convert_memory(stored["memory"]) if "memory" in stored else None),
        "initial_attributes": serialize(
            _convert_memory(first_episodes[0].get("memory", {})) if first_episodes else []
        ),
        "index_stride": 0,  # All constructors had the same seed.
        "history": None,
        "layout": None,
        "read_layout": read_format1_layout,
    }
    if "description" in stored:
        description = json.loads(stored["description"])
        env |= {
            "kinds": description["kinds"],
            "notes": description["notes"],
            "layout": json.dumps(description["layout"]),
            "needs_env": description["wrapped"],
            "has_table": description["table"],
        }
    checkpoint["allows_restart"] = True  # Format 1 did not store enough to promise more.
    if "copies" in envs:
        records = list(map(_convert_record, envs["copies"], np.asarray(envs["observations"]), strict=True))
        step_count = max(envs.get("steps", 0), *(record["episode_length"] for record in records))
        checkpoint["agent"]["envs"] = {"step_count": step_count, "records": records}


def _convert_record(sub_env: State, observation: np.ndarray) -> State:
    snapshot = None
    if origin := json.loads(sub_env["origin"]):
        attributes = _convert_memory(sub_env.get("memory", {}))
        if "last_action" in origin:
            attributes.append(("PackageGame.0", ("game", "last_action"), origin.pop("last_action")))
        snapshot = {
            "attributes": attributes,
            "declared": {},
            "emulator": bytes.fromhex(origin.pop("emulator", "")),
            "globals": origin.pop("globals", {}),
            "generators": {"np_random": origin.pop("random"), **origin},
        }
    return {
        "seed": sub_env["seed"],
        "mid_episode": False,
        "snapshot": serialize(snapshot),
        "actions": sub_env["actions"],
        "return": sub_env["return"],
        "episode_length": len(sub_env["actions"]),
        "observation": np.array(observation),
        "mask": None,
    }


def _convert_memory(memory: State) -> list[Any]:
    """Return assignments for `assign_attributes`. Format 1 numbered all wrappers, and format 2 each class."""
    assignments, counts = [], Counter[str]()
    for key, attributes in memory.items():
        if key != "unwrapped":
            class_name = key.rpartition(".")[0]
            key = f"{class_name}.{counts[class_name]}"
            counts[class_name] += 1
        assignments += [(key, *pair) for pair in _flatten_attributes(["object", attributes], ())]
    return assignments


def _flatten_attributes(
    encoded: Sequence[Any], path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    tag, data = encoded
    if tag == "object":
        for name, item in data.items():
            yield from _flatten_attributes(item, (*path, name))
    elif tag == "dict":
        yield path, {}
        for key, item in data:
            yield from _flatten_attributes(item, (*path, _decode_value(key)))
    elif tag != "unknown":
        yield path, _decode_value(encoded)


def _decode_value(encoded: Sequence[Any]) -> Any:
    tag, data = encoded
    if tag in ("array", "scalar"):
        array = np.asarray(data[0]).reshape(data[1]).copy()
        return array if tag == "array" else array[()]
    if tag == "dict":
        return {_decode_value(key): _decode_value(item) for key, item in data}
    if tag in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[tag](map(_decode_value, data))
    return data if tag == "value" else None
