"""A run's curves, in TensorBoard's event files."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from gela_core.files import writing


class CurveWriter:
    """Writes in the caller's thread, so that a full disk is one plain OSError.

    `SummaryWriter` raises that too, but its own thread also dies and prints a traceback (40 of 40 trials on a full
    tmpfs, flushed or not), which only a process-wide `threading.excepthook` could silence.
    """

    def __init__(self, folder: Path, done: int) -> None:
        """What a killed run wrote after update `done`, its last checkpoint, is hidden from now on."""
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        with writing(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._records = RecordWriter(self._path.open("xb"))
        self._write(file_version="brain.Event:2")
        self._write(step=done + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in figures.items()]
        self._write(step=step, summary=Summary(value=values))

    def close(self) -> None:
        with writing(self._path):
            self._records.close()

    def _write(self, **fields: Any) -> None:
        with writing(self._path):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._records.flush()  # an unbuffered file would take half a record and raise nothing


def read_curves(folder: Path) -> dict[str, list[tuple[int, float]]]:
    """Each tag's steps and values."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # slow to import

    if not folder.is_dir():
        return {}
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
