"""A run's figures as JSON Lines, and in Weights & Biases. Each log has the methods of `CurveWriter`."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gela_core import InputError
from gela_core.files import append_line, replacing

VERSION = 1


class _LogLine(msgspec.Struct):
    step: int


class MetricLines:
    def __init__(self, path: Path, done: int) -> None:
        """What a killed run wrote after update `done`, its last checkpoint, is dropped, to be made again."""
        earlier = path.read_bytes().splitlines() if path.exists() else []
        with replacing(path) as scratch:
            scratch.write_bytes(b"".join(line + b"\n" for line in earlier if _stands(line, done)))
        self._path = path

    def add(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        line = {"version": VERSION, "step": step, "group": group, "time": round(time.time(), 3)}
        values = {name: float(value) for name, value in figures.items() if name not in line}
        append_line(self._path, line | values)

    def close(self) -> None:
        """It holds nothing open."""


def _stands(line: bytes, done: int) -> bool:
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
