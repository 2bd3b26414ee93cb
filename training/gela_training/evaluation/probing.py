"""Finding an evaluation's journal. On a running simulator, that takes a look at what the simulator shows."""

from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gela_core.cache import cache_root
from gela_envs import World
from gela_sim_bridge.opening import open_simulator
from gela_training.data.world_content import is_on_running_simulator
from gela_training.evaluation.journal import Journal

_PROBES = 3  # poses: the starts of so many flights
_GRID = 8  # cells across a frame
_TOLERANCE = 0.02  # of the range of colours and of depths: Unreal never draws a frame the same twice
_FAR_M = 100.0


def open_journal(folder: Path, fingerprint: str, world: World) -> Journal:
    """An address does not tell one simulator from another, so each that looks different has a journal of its own."""
    if not (is_on_running_simulator(world.options) and hasattr(world, "dataset")):
        return Journal(folder / f"{fingerprint}.journal")
    shown = _thumbnails(world)
    journals = (Journal(folder / f"{fingerprint}-{number}.journal") for number in count())
    return next(each for each in journals if _look_alike(each.figures_of("simulator", lambda: shown), shown))


def _thumbnails(world: Any) -> dict[str, float]:
    dataset, options, values = world.dataset, world.options, list[float]()
    simulator = open_simulator(options.simulator, options, cache_root())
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
