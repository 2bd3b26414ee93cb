"""An Unreal scene's occupancy, exported by `simCreateVoxelGrid` one tile at a time, and kept on disk."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from gela_core.errors import InputError
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.simulator import CELL_M, Occupancy

_TILE = 64  # cells along each side


def scene_occupancy(link: Callable[[], Link], folder: Path) -> Occupancy:
    """Returns a scene's solid cells, through the connection that `link` gives. `gela sim`'s are known exactly."""
    settings = link().settings
    if settings.gela_scene_folder:
        return open_scene(settings.gela_scene_folder).city
    return VoxelTiles(link, folder) if settings.gela_scene is None else build_city(settings.gela_scene)


class VoxelTiles:
    """Solid cells, a tile at a time. The server writes each to its own disk, so it must run on this machine."""

    def __init__(self, link: Callable[[], Link], folder: Path) -> None:
        self._link, self._folder = link, folder
        self._tile = lru_cache(maxsize=256)(self._load)

    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        block, end = np.empty(shape, bool), first + shape
        for tile in product(*map(range, first // _TILE, (end - 1) // _TILE + 1)):
            corner = np.array(tile) * _TILE
            low, high = np.maximum(first, corner), np.minimum(end, corner + _TILE)
            block[*map(slice, low - first, high - first)] = self._tile(tile)[*map(slice, low - corner, high - corner)]
        return block

    def _load(self, tile: tuple[int, ...]) -> np.ndarray:
        path = self._folder / ("_".join(map(str, tile)) + ".binvox")
        with suppress(FileNotFoundError, InputError):  # a damaged one is exported again
            return read_binvox(path, _TILE)
        # The middle cell is centred on the request. The file counts upwards, which shifts that axis by one.
        # The request is in the world's frame, and poses are relative to the spawn point.
        centre = ((np.array(tile) + 0.5) * _TILE + (0.5, 0.5, -0.5)) * CELL_M + (link := self._link()).spawn
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            written = Path(scratch).absolute() / path.name
            if not (link.client.export_voxels(centre, int(_TILE * CELL_M), CELL_M, str(written)) and written.exists()):
                raise InputError("The simulator wrote no voxel grid here. Run it on this machine, or plan without one.")
            written.replace(path)
        return read_binvox(path, _TILE)


def read_binvox(path: Path, side: int) -> np.ndarray:
    """A cube of cells, by north, east and down."""
    runs = np.frombuffer(path.read_bytes().partition(b"data\n")[2], np.uint8)
    if len(runs) % 2 or runs[1::2].sum() != side**3:
        raise InputError(f"{path} is not a whole grid of {side}³ cells. Check the room on the disk.")
    east_up_north = np.repeat(runs[::2] != 0, runs[1::2]).reshape(side, side, side)
    return east_up_north.transpose(2, 0, 1)[..., ::-1]
