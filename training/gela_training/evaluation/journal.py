"""An evaluation's finished episodes, saved as they come, so that it can go on after any interruption."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgpack
import msgspec

from gela_core.files import replacing, writing
from gela_core.reading import require_version
from gela_envs import Ending, Trajectory

VERSION = 1


class Journal:
    """A stream of MessagePack: a map with the `version`, then each episode's bytes, or a map of other figures.

    Without a path it keeps them only in memory.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.episodes: dict[str, Trajectory] = {}
        self._figures: dict[str, dict[str, float]] = {}
        self._whole_bytes: int | None = self._read(path) if path and path.exists() else 0  # None once it is added to

    def saving(self, trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
        """Saves each as it passes it on. What a simulator cut short is not saved, and is flown again next time."""
        for each in trajectories:
            if each.ending != Ending.FAULT:
                self._append(each.to_bytes())
                self.episodes[each.episode_id] = each
            yield each

    def figures_of(self, name: str, compute: Callable[[], dict[str, float]]) -> dict[str, float]:
        """Returns the figures that are saved under a name. If there are none yet, they are computed and saved."""
        if name not in self._figures:
            self._figures[name] = compute()
            self._append({name: self._figures[name]})
        return self._figures[name]

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
            with suppress(OSError):  # another evaluation's is there
                self.path.parent.rmdir()

    def _append(self, record: object) -> None:
        if not self.path:
            return
        if self._whole_bytes is not None:  # begin the file, or cut off a record that was half written
            whole = self.path.read_bytes()[: self._whole_bytes] if self._whole_bytes else b""
            with replacing(self.path) as scratch:
                scratch.write_bytes(whole or msgpack.packb({"version": VERSION}))
            self._whole_bytes = None
        # The same command may run twice at once. So records are appended, and a file that has gone is not made again.
        appending = os.O_WRONLY | os.O_APPEND
        with writing(self.path), suppress(FileNotFoundError), os.fdopen(os.open(self.path, appending), "ab") as file:
            file.write(msgpack.packb(record))

    def _read(self, path: Path) -> int:
        """Returns how many bytes of it are whole records."""
        whole_bytes = 0
        version: object = VERSION  # stands if even the first record is cut off
        with path.open("rb") as file, suppress(ValueError, msgpack.UnpackException, msgspec.DecodeError):
            records = msgpack.Unpacker(file)
            for record in records:
                if whole_bytes == 0:
                    version = record.get("version") if isinstance(record, dict) else None
                elif isinstance(record, bytes):
                    trajectory = Trajectory.from_bytes(record)
                    self.episodes[trajectory.episode_id] = trajectory
                else:
                    self._figures |= msgspec.convert(record, dict[str, dict[str, float]])
                whole_bytes = records.tell()
        require_version(path, "journal of an evaluation", version, VERSION)
        return whole_bytes
