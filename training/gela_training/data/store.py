"""DAgger's aggregated trajectories, on disk, so that they survive a resume and never fill the memory."""

import hashlib
import shutil
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.files import replacing, write_json
from gela_core.reading import read_own
from gela_envs import Trajectory
from gela_envs.trajectory import arrays_from_bytes, arrays_to_bytes

FORMAT_VERSION = 2  # its trajectories may have more fields, so version 1 reads as it is


class _Index(msgspec.Struct):
    version: int
    size: int = 0  # bytes
    # For each trajectory, the offset and length of its observations, and of all the rest of it.
    entries: list[tuple[int, int, int, int]] = []


class TrajectoryStore:
    """Rounds of trajectories. Round n is `n.msgpack`, and exists once `n.json`, its index, does.

    Observations that a round has several times, such as one flight's under three instructions, are kept once.
    """

    def __init__(self, folder: Path, limit_bytes: float = np.inf) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        self._indexes: list[_Index] = []
        self._firsts = [0]  # the number of each round's first trajectory
        while (path := self._path(self.rounds, "json")).exists():
            self._register(read_own(path, _Index, "trajectory store's index", FORMAT_VERSION))

    @property
    def rounds(self) -> int:
        return len(self._indexes)

    @property
    def size_bytes(self) -> int:
        return sum(index.size for index in self._indexes)

    def count(self, rounds: int) -> int:
        """The number of trajectories in the first so many rounds."""
        return self._firsts[rounds]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: int) -> Trajectory:
        number = range(len(self))[number]
        round_number = bisect_right(self._firsts, number) - 1
        seen_at, seen_size, rest_at, rest_size = self._indexes[round_number].entries[
            number - self._firsts[round_number]
        ]
        with self._path(round_number, "msgpack").open("rb") as file:
            file.seek(seen_at)
            observations = arrays_from_bytes(file.read(seen_size))
            file.seek(rest_at)
            return msgspec.structs.replace(Trajectory.from_bytes(file.read(rest_size)), observations=observations)

    def __iter__(self) -> Iterator[Trajectory]:
        return map(self.__getitem__, range(len(self)))

    def require_room(self, total_bytes: float) -> None:
        """Refuse to let the store grow to this size, if it is over the limit or the free disk."""
        existing = next(folder for folder in self._folder.absolute().parents if folder.exists())
        room = self.size_bytes + shutil.disk_usage(existing).free
        if total_bytes > min(self._limit_bytes, room):
            raise InputError(
                f"{self._folder} would hold {total_bytes / 1e9:.3g} GB, but its limit is "
                f"{self._limit_bytes / 1e9:.3g} GB and the disk has room for {room / 1e9:.3g}. Collect fewer "
                "episodes, or raise dagger.store_limit_gb."
            )

    def add_round(self, trajectories: Iterable[Trajectory]) -> None:
        """All of them or, if this is interrupted, none."""
        index, allowed = _Index(FORMAT_VERSION), self._limit_bytes - self.size_bytes
        written: dict[bytes, tuple[int, int]] = {}
        with replacing(self._path(self.rounds, "msgpack")) as scratch, scratch.open("wb") as file:
            for trajectory in trajectories:
                seen = arrays_to_bytes(trajectory.observations)
                if (digest := hashlib.sha256(seen).digest()) not in written:
                    written[digest] = file.tell(), file.write(seen)
                rest = msgspec.structs.replace(trajectory, observations={}).to_bytes()
                index.entries.append((*written[digest], file.tell(), file.write(rest)))
                index.size = file.tell()
                if index.size > allowed:
                    self.require_room(self.size_bytes + index.size)
        write_json(self._path(self.rounds, "json"), index)
        self._register(index)

    def _register(self, index: _Index) -> None:
        data = self._path(self.rounds, "msgpack")
        if not data.exists() or data.stat().st_size != index.size:
            raise InputError(f"{data} is missing or cut off. Copy it again, or delete its index to collect it anew.")
        self._indexes.append(index)
        self._firsts.append(self._firsts[-1] + len(index.entries))

    def _path(self, round_number: int, suffix: str) -> Path:
        return self._folder / f"{round_number:03}.{suffix}"
