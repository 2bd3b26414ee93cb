"""A run's figures in TensorBoard's event files, as JSON Lines, and in Weights & Biases."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from gela_core import InputError
from gela_core.files import append_line, replacing, writing

VERSION = 1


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
    """Returns each tag's steps and values."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # slow to import

    if not folder.is_dir():
        return {}
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


class _LogLine(msgspec.Struct):
    step: int


class MetricLines:
    def __init__(self, path: Path, done: int) -> None:
        """What a killed run wrote after update `done`, its last checkpoint, is dropped, to be made again."""
        earlier = path.read_bytes().splitlines() if path.exists() else []
        with replacing(path) as scratch:
            scratch.write_bytes(b"".join(line + b"\n" for line in earlier if _is_kept(line, done)))
        self._path = path

    def add(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        line = {"version": VERSION, "step": step, "group": group, "time": round(time.time(), 3)}
        values = {name: float(value) for name, value in figures.items() if name not in line}
        append_line(self._path, line | values)


def _is_kept(line: bytes, done: int) -> bool:
    with suppress(msgspec.DecodeError):  # a kill can leave half a line
        return msgspec.json.decode(line, type=_LogLine).step <= done
    return False


class WandbLog:
    """W&B's own variables, such as WANDB_MODE and WANDB_ENTITY, hold as usual."""

    def __init__(self, project: str, folder: Path, name: str, origin: str, config: dict[str, Any]) -> None:
        """A run with the same `origin` goes on with the same curves."""
        import wandb

        try:
            self._run = wandb.init(
                project=project,
                dir=folder,
                name=name,
                id=hashlib.sha256(origin.encode()).hexdigest()[:16],
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases: {error} Set WANDB_MODE=offline, or resume with --wandb None."
            ) from None
        self._run.config.update(config, allow_val_change=True)
        self._run.define_metric("*", step_metric="update")  # its own steps cannot go back, as a resumed run's do

    def add(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        self._run.log({"update": step} | {f"{group}/{name}": value for name, value in figures.items()})

    def close(self) -> None:
        self._run.finish()
