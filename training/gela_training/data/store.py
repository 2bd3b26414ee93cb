"""DAgger's aggregated trajectories, on disk, so that they survive a resume and never fill the memory."""

import hashlib
import logging
import shutil
import time
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
from gela_training.migrations.folders import upgrade_index

FORMAT_VERSION = 3
_INDEX_EVERY_S = 30.0  # what a kill can cost a round that grows


class DamagedRound(InputError):
    def __init__(self, path: Path, number: int) -> None:
        super().__init__(f"{path} is missing, cut off or damaged. Copy it again, or resume its run to collect it anew.")
        self.path = path
        self.number = number


class _Index(msgspec.Struct):
    version: int
    size: int = 0  # bytes
    # For each trajectory, the offset and length of its observations, and of all the rest of it.
    entries: list[tuple[int, int, int, int]] = []
    checksums: list[int | None] = []  # the CRC-32 of each one's two parts, where it is known
    lacking: int = 0  # trajectories that are still to come


class TrajectoryStore:
    """Rounds of trajectories. Round n is `n.msgpack`, and exists once `n.json`, its index, does.

    Observations that a round has several times, such as one flight's under three instructions, are kept once.
    """

    def __init__(self, folder: Path, limit_bytes: float = np.inf, *, mending: bool = False) -> None:
        """With `mending`, a round whose index is damaged is taken to be empty and unfinished."""
        self.folder = folder
        self._limit_bytes = limit_bytes
        self._indexes: list[_Index] = []
        while self._index_path(self.rounds).exists():
            self._indexes.append(self._read_index(self.rounds, mending))
        self._number_trajectories()

    @property
    def rounds(self) -> int:
        return len(self._indexes)

    @property
    def size_bytes(self) -> int:
        return sum(index.size for index in self._indexes)

    def count(self, rounds: int) -> int:
        """Returns the number of trajectories in the first so many rounds."""
        return self._first_numbers[rounds]

    def lacking(self, round_number: int) -> int:
        """Returns the number of trajectories that a round is still to get."""
        return self._indexes[round_number].lacking

    def __len__(self) -> int:
        return self._first_numbers[-1]

    def __getitem__(self, number: int) -> Trajectory:
        number = range(len(self))[number]  # a negative one counts from the end
        round_number = bisect_right(self._first_numbers, number) - 1
        index = self._indexes[round_number]
        row = number - self._first_numbers[round_number]
        observations_offset, observations_size, rest_offset, rest_size = index.entries[row]
        path = self._data_path(round_number)
        with suppress(FileNotFoundError, IndexError, ValueError, msgspec.DecodeError), path.open("rb") as file:
            file.seek(observations_offset)
            observations = file.read(observations_size)
            file.seek(rest_offset)
            rest = file.read(rest_size)
            if index.checksums[row] in (None, _checksum(observations, rest)):
                trajectory = Trajectory.from_bytes(rest)
                return msgspec.structs.replace(trajectory, observations=arrays_from_bytes(observations))
        raise DamagedRound(path, round_number)

    def round(self, number: int) -> Iterator[Trajectory]:
        return (self[each] for each in range(self.count(number), self.count(number + 1)))

    def __iter__(self) -> Iterator[Trajectory]:
        return (self[each] for each in range(len(self)))

    def require_room(self, total_bytes: float) -> None:
        """Refuses to let the store grow to this size, if it is over the limit or the free disk."""
        existing = next(folder for folder in self.folder.absolute().parents if folder.exists())
        room = self.size_bytes + shutil.disk_usage(existing).free
        if total_bytes > min(self._limit_bytes, room):
            raise InputError(
                f"{self.folder} would hold {total_bytes / 1e9:.3g} GB, but its limit is "
                f"{self._limit_bytes / 1e9:.3g} GB and the disk has room for {room / 1e9:.3g}. Collect fewer "
                "episodes, or raise dagger.store_limit_gb."
            )

    def add_round(self, trajectories: Iterable[Trajectory], number: int | None = None) -> None:
        """Stores all of them or, if it is interrupted, none. `number` may be that of a round which has been emptied."""
        number = self.rounds if number is None else number
        index = _Index(FORMAT_VERSION)
        with replacing(self._data_path(number)) as scratch, scratch.open("wb") as file:
            writer = _RoundWriter(file, index)
            for trajectory in trajectories:
                writer.append(trajectory)
                if self.size_bytes + index.size > self._limit_bytes:
                    self.require_room(self.size_bytes + index.size)
        self._write_index(number, index)

    def extend_round(self, number: int, trajectories: Iterable[Trajectory], wanted: int) -> None:
        """Adds to a round, or begins the next. Whatever comes is kept, and the round lacks the rest of the `wanted`."""
        index = self._indexes[number] if number < self.rounds else _Index(FORMAT_VERSION)
        index.lacking = wanted
        self._write_index(number, index)
        indexed_at = time.monotonic()
        path = self._data_path(number)
        with writing(path), path.open("ab") as file:
            file.truncate(index.size)
            file.seek(index.size)
            writer = _RoundWriter(file, index)
            try:
                for trajectory in trajectories:
                    writer.append(trajectory)
                    index.lacking -= 1
                    if self.size_bytes > self._limit_bytes:
                        self.require_room(self.size_bytes)
                    if time.monotonic() - indexed_at > _INDEX_EVERY_S:
                        self._write_index(number, index)
                        indexed_at = time.monotonic()
            finally:
                self._write_index(number, index)

    def empty_round(self, number: int) -> None:
        """Forgets a round's trajectories. It then lacks all that it had."""
        index = self._indexes[number]
        self._write_index(number, _Index(FORMAT_VERSION, lacking=index.lacking + len(index.entries)))

    def _read_index(self, number: int, mending: bool) -> _Index:
        path = self._index_path(number)
        if _is_json(path):
            index = read_own(path, _Index, "trajectory store's index", FORMAT_VERSION)
            upgrade_index(index)
            return index
        if not mending:
            raise DamagedRound(path, number)
        warn_of_damage(path)
        return _Index(FORMAT_VERSION, lacking=1)

    def _write_index(self, number: int, index: _Index) -> None:
        write_json(self._index_path(number), index)
        self._indexes[number : number + 1] = [index]  # in place of the round's own, or after the last
        self._number_trajectories()

    def _number_trajectories(self) -> None:
        self._first_numbers = [0, *accumulate(len(index.entries) for index in self._indexes)]

    def _index_path(self, round_number: int) -> Path:
        return self.folder / f"{round_number:03}.json"

    def _data_path(self, round_number: int) -> Path:
        return self.folder / f"{round_number:03}.msgpack"


class _RoundWriter:
    """Appends trajectories to a round's file, and to its index in memory."""

    def __init__(self, file: BinaryIO, index: _Index) -> None:
        self._file = file
        self._index = index
        self._written: dict[bytes, tuple[int, int]] = {}  # the offset and length of observations, by their digest

    def append(self, trajectory: Trajectory) -> None:
        observations = arrays_to_bytes(trajectory.observations)
        rest = msgspec.structs.replace(trajectory, observations={}).to_bytes()
        digest = hashlib.sha256(observations).digest()
        if digest not in self._written:
            self._written[digest] = (self._file.tell(), len(observations))
            self._file.write(observations)
        entry = (*self._written[digest], self._file.tell(), len(rest))
        self._file.write(rest)
        self._file.flush()
        self._index.size = self._file.tell()
        self._index.checksums[len(self._index.entries) :] = [_checksum(observations, rest)]
        self._index.entries.append(entry)  # last, so that an interrupt leaves no half of one


def warn_of_damage(path: Path) -> None:
    logging.getLogger(__name__).warning("%s is missing, cut off or damaged. Its round is collected again.", path)


def _is_json(path: Path) -> bool:
    try:
        return bool(msgspec.json.decode(read_bytes(path, "a store's index", JSON_LIMIT_BYTES), type=msgspec.Raw))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def _checksum(observations: bytes, rest: bytes) -> int:
    return zlib.crc32(rest, zlib.crc32(observations))
