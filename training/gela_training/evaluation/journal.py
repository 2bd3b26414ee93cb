"""An evaluation's finished episodes, saved as they come, so that it can go on after any interruption."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgpack
import msgspec
import numpy as np

from gela_core.cache import cache_root
from gela_core.files import replacing, writing
from gela_core.reading import require_version
from gela_envs import Ending, Trajectory, World
from gela_sim_bridge.opening import open_simulator
from gela_training.data.world_content import is_on_running_simulator

VERSION = 1
# A running simulator is told from another by what it shows.
_PROBES = 3  # poses: the starts of so many flights
_GRID = 8  # cells across a frame
_TOLERANCE = 0.02  # of the range of colours and of depths: Unreal never draws a frame the same twice
_FAR_M = 100.0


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


def open_journal(folder: Path, fingerprint: str, world: World) -> Journal:
    """An address does not tell one simulator from another, so each that looks different has a journal of its own."""
    if not (is_on_running_simulator(world.options) and hasattr(world, "dataset")):
        return Journal(folder / f"{fingerprint}.journal")
    shown = _thumbnails(world)
    journals = (Journal(folder / f"{fingerprint}-{number}.journal") for number in count())
    return next(each for each in journals if _look_alike(each.figures_of("simulator", lambda: shown), shown))


def _thumbnails(world: Any) -> dict[str, float]:
    dataset = world.dataset
    values: list[float] = []
    simulator = open_simulator(world.options.simulator, world.options, cache_root())
    assert simulator is not None
    with closing(simulator):
        for flight in map(dataset.flight, dataset.first_episodes[:_PROBES]):
            frame = simulator.capture(0, flight.scene, flight.start)
            values += _cell_means(frame.rgb / 255) + _cell_means(frame.depth_m.clip(0, _FAR_M) / _FAR_M)
    return {str(number): value for number, value in enumerate(values)}


def _cell_means(picture: np.ndarray) -> list[float]:
    cells = (cell for strip in np.array_split(picture, _GRID) for cell in np.array_split(strip, _GRID, axis=1))
    return np.ravel([cell.mean(axis=(0, 1)) for cell in cells]).tolist()


def _look_alike(before: dict[str, float], now: dict[str, float]) -> bool:
    if before.keys() != now.keys():
        return False
    return bool(np.mean([abs(before[name] - now[name]) for name in now]) < _TOLERANCE)
