"""TensorBoard events, written directly to an open file so that a checkpoint can record its size."""

import textwrap
import time
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from hpo_cli.utils.dicts import flatten_dict
from hpo_cli.utils.formatting import escape_unprintable, format_override_value


class EventWriter:
    """Appends the events of one attempt of a run, which starts at `first_step`, to `file`."""

    def __init__(self, file: BinaryIO, first_step: int) -> None:
        self._records = RecordWriter(file)
        self._write_event(Event(file_version="brain.Event:2"))
        # A TensorBoard that is already running discards an earlier attempt's events from this step on.
        self._write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def write_scalars(self, step: int, values: Mapping[str, float]) -> None:
        event = Event(step=step)
        add_value = event.summary.value.add
        for tag, value in values.items():
            add_value(tag=tag, simple_value=value)
        self._write_event(event)

    def write_text(self, step: int, tag: str, text: str) -> None:
        self._write_event(Event(step=step, summary=text_pb(tag, textwrap.indent(text, "    "))))

    def write_hparams(self, config: Mapping[str, Any], swept: Sequence[str], directory_name: str) -> None:
        # Without an id, TensorBoard gives each run its own row, named after its directory.
        self._write_event(
            Event(summary=hparams_pb(_build_hparams(config, swept, directory_name), trial_id=""))
        )

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())


def _build_hparams(
    config: Mapping[str, Any], swept: Sequence[str] = (), directory_name: str = ""
) -> dict[str, float | str]:
    """Return the run's row in TensorBoard's hyperparameter table.

    TensorBoard shows the first five differing columns in name order, so each swept key gets a second column
    whose name sorts first.
    """
    row = {
        key.removesuffix(".name"): value
        if type(value) in (int, float)
        else escape_unprintable(format_override_value(value))
        for key, value in flatten_dict(config).items()
        if value is not None and value != {}
    }
    keys = [key.removesuffix(".name") for key in swept]
    # Derived keys, such as the defaults of a swept agent, are not in the directory name.
    explicit_keys = [key for key in keys if f",{key}=" in f",{directory_name}"]
    return row | {f"(swept) {key}": row[key] for key in explicit_keys or keys if key in row}
