"""Checkpoint files. They contain only tensors and primitive values, so loading one executes no code."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hpo_cli.errors import UsageError
from hpo_cli.protocols import State
from hpo_cli.runs.layout import FORMAT, RECOVERY_HINT, check_format, open_atomic
from hpo_cli.runs.migrations.checkpoint import migrate_checkpoint


def save_checkpoint(path: Path, state: State) -> None:
    """Write `state` atomically, converting NumPy arrays to tensors."""
    with open_atomic(path) as file:
        try:
            torch.save(_convert_to_tensors({"format": FORMAT, **state}), file)
        except RuntimeError as error:  # torch reports a full disk as a failed assertion.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load_checkpoint(path: Path) -> State:
    """Return the checkpoint at `path` in the current format, with its tensors on the CPU."""
    if not path.is_file():
        raise UsageError(f"There is no checkpoint {path}.")
    try:
        with path.open("rb") as file:  # opened once, since a live run may replace it
            with zipfile.ZipFile(file) as archive:
                if archive.testzip():  # torch writes checksums but does not verify them
                    raise zipfile.BadZipFile
            file.seek(0)
            state = torch.load(file, map_location="cpu", weights_only=True)
        check_format(state["format"], path)
        if not isinstance(state["model"], dict):
            raise TypeError
        if state["format"] < FORMAT:
            migrate_checkpoint(state)
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise UsageError(f"{path} is damaged, or contains more than weights. {RECOVERY_HINT}") from error
    return state


def compute_weights_checksum(model: State) -> int:
    """Return a CRC-32 of `model`, without the normalization statistics, which change before any update."""
    checksum = 0
    for name, weights in sorted(model.items()):
        if {"standardizers", "reward_scale"}.isdisjoint(name.split(".")):
            checksum = zlib.crc32(torch.as_tensor(weights).numpy(force=True).tobytes(), checksum)
    return checksum


def _convert_to_tensors(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _convert_to_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_tensors(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.require(value, requirements=["C", "W"]))
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        # torch saves the entire storage of a view.
        return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor
    return value
