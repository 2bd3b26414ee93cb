"""DAgger's aggregated trajectories, on disk, so that they survive a resume and never fill the memory."""

import hashlib
import logging
import shutil
import time
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.files import replacing, write_json, writing
from gela_core.reading import JSON_LIMIT_BYTES, read_bytes, read_own
from gela_envs import Trajectory
from gela_envs.contracts.trajectory import arrays_from_bytes, arrays_to_bytes

FORMAT_VERSION = 3  # each has only added fields, so the earlier ones read as they are
_INDEX_EVERY_S = 30.0  # what a kill can cost a round that grows


class DamagedRound(InputError):
    def __init__(self, path: Path, number: int) -> None:
        super().__init__(f"{path} is missing, cut off or damaged. Copy it again, or resume its run to collect it anew.")
        self.path, self.number = path, number


class _Index(msgspec.Struct):
    version: int
    size: int = 0  # bytes
    # For each trajectory, the offset and length of its observations, and of all the rest of it.
    entries: list[tuple[int, int, int, int]] = []
    checksums: list[int] = []  # the CRC-32 of each one's two parts
    lacking: int = 0  # trajectories that are still to come


class TrajectoryStore:
    """Rounds of trajectories. Round n is `n.msgpack`, and exists once `n.json`, its index, does.

    Observations that a round has several times, such as one flight's under three instructions, are kept once.
    """

    def __init__(self, folder: Path, limit_bytes: float = np.inf, *, mending: bool = False) -> None:
        """With `mending`, a round whose index is damaged is taken to be empty and unfinished."""
        self._folder, self._limit_bytes = folder, limit_bytes
        self._indexes: list[_Index] = []
        while (path := self._path(self.rounds, "json")).exists():
            if _is_json(path):
                self._indexes.append(read_own(path, _Index, "trajectory store's index", FORMAT_VERSION))
            elif mending:
                warn_of_damage(path)
                self._indexes.append(_Index(FORMAT_VERSION, lacking=1))
            else:
                raise DamagedRound(path, self.rounds)
        self._count()

    @property
    def rounds(self) -> int:
        return len(self._indexes)

    @property
    def size_bytes(self) -> int:
        return sum(index.size for index in self._indexes)

    def count(self, rounds: int) -> int:
        """The number of trajectories in the first so many rounds."""
        return self._firsts[rounds]

    def lacking(self, round_number: int) -> int:
        return self._indexes[round_number].lacking

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: int) -> Trajectory:
        number = range(len(self))[number]
        round_number = bisect_right(self._firsts, number) - 1
        index, row = self._indexes[round_number], number - self._firsts[round_number]
        seen_at, seen_size, rest_at, rest_size = index.entries[row]
        try:
            with (path := self._path(round_number, "msgpack")).open("rb") as file:
                file.seek(seen_at)
                seen = file.read(seen_size)
                file.seek(rest_at)
                rest = file.read(rest_size)
            if not index.checksums or index.checksums[row] == _checksum(seen, rest):
                return msgspec.structs.replace(Trajectory.from_bytes(rest), observations=arrays_from_bytes(seen))
        except (FileNotFoundError, ValueError, msgspec.DecodeError):
            pass
        raise DamagedRound(path, round_number)

    def round(self, number: int) -> Iterator[Trajectory]:
        return map(self.__getitem__, range(self.count(number), self.count(number + 1)))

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

    def add_round(self, trajectories: Iterable[Trajectory], number: int | None = None) -> None:
        """All of them or, if this is interrupted, none. `number` may be that of a round which has been emptied."""
        number, index = self.rounds if number is None else number, _Index(FORMAT_VERSION)
        with replacing(self._path(number, "msgpack")) as scratch, scratch.open("wb") as file:
            for _ in self._appending(file, index, trajectories, self.size_bytes):
                pass
        self._record(number, index)

    def extend_round(self, number: int, trajectories: Iterable[Trajectory], wanted: int) -> None:
        """Add to a round, or begin the next. Whatever comes is kept, and the round lacks the rest of the `wanted`."""
        index = self._indexes[number] if number < self.rounds else _Index(FORMAT_VERSION)
        index.lacking, others = wanted, self.size_bytes - index.size
        self._record(number, index)
        recorded_at = time.monotonic()
        with writing(path := self._path(number, "msgpack")), path.open("ab") as file:
            file.truncate(index.size)
            file.seek(index.size)
            try:
                for _ in self._appending(file, index, trajectories, others):
                    index.lacking -= 1
                    if time.monotonic() - recorded_at > _INDEX_EVERY_S:
                        self._record(number, index)
                        recorded_at = time.monotonic()
            finally:
                self._record(number, index)

    def empty_round(self, number: int) -> None:
        """It then lacks all that it had."""
        index = self._indexes[number]
        self._record(number, _Index(FORMAT_VERSION, lacking=index.lacking + len(index.entries)))

    def _appending(
        self, file: BinaryIO, index: _Index, trajectories: Iterable[Trajectory], other_bytes: int
    ) -> Iterator[None]:
        """Pauses after each, when the file and the index agree."""
        written: dict[bytes, tuple[int, int]] = {}
        for trajectory in trajectories:
            seen = arrays_to_bytes(trajectory.observations)
            if (digest := hashlib.sha256(seen).digest()) not in written:
                written[digest] = file.tell(), file.write(seen)
            rest = msgspec.structs.replace(trajectory, observations={}).to_bytes()
            entry = (*written[digest], file.tell(), file.write(rest))
            file.flush()
            index.size, index.checksums[len(index.entries) :] = file.tell(), [_checksum(seen, rest)]
            index.entries.append(entry)  # last, so that an interrupt leaves no half of one
            yield
            if other_bytes + index.size > self._limit_bytes:
                self.require_room(other_bytes + index.size)

    def _record(self, number: int, index: _Index) -> None:
        write_json(self._path(number, "json"), index)
        self._indexes[number : number + 1] = [index]
        self._count()

    def _count(self) -> None:
        self._firsts = [0, *accumulate(len(index.entries) for index in self._indexes)]  # of each round's trajectories

    def _path(self, round_number: int, suffix: str) -> Path:
        return self._folder / f"{round_number:03}.{suffix}"


def warn_of_damage(path: Path) -> None:
    logging.getLogger(__name__).warning("%s is missing, cut off or damaged. Its round is collected again.", path)


def _is_json(path: Path) -> bool:
    try:
        return bool(msgspec.json.decode(read_bytes(path, "a store's index", JSON_LIMIT_BYTES), type=msgspec.Raw))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def _checksum(seen: bytes, rest: bytes) -> int:
    return zlib.crc32(rest, zlib.crc32(seen))
