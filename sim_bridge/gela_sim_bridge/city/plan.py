"""A seeded town, as a height and a material for each 2 m square."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from random import Random

import numpy as np

from gela_sim_bridge.occupancy import CELL_M

BLOCKS, BLOCK_CELLS, ROAD_CELLS = 8, 40, 6  # along each side
CELLS = BLOCKS * BLOCK_CELLS  # the town is 640 m wide, centred on the origin, with grass beyond it

LANDMARK_COLOURS = {
    "red": (220, 30, 30),
    "orange": (250, 135, 15),
    "yellow": (240, 230, 25),
    "green": (25, 210, 40),
    "cyan": (20, 215, 220),
    "blue": (30, 45, 230),
    "purple": (135, 25, 225),
    "pink": (245, 35, 170),
}
_PLAIN = {
    "grass": (112, 140, 100),
    "road": (70, 70, 74),
    "pavement": (168, 164, 156),
    "water": (96, 128, 160),
    "tree": (66, 102, 68),
    "brick": (160, 122, 108),
    "sandstone": (196, 182, 152),
    "concrete": (150, 150, 154),
    "glass": (118, 136, 152),
}
MATERIALS = (*_PLAIN, *LANDMARK_COLOURS)
PALETTE = np.array([*_PLAIN.values(), *LANDMARK_COLOURS.values()], np.float32)
LANDMARK_KINDS = ("tower", "chimney", "skyscraper", "spire")

_LANDMARK_SHARE = 0.8  # of the blocks on land


@dataclass(frozen=True)
class Landmark:
    colour: str
    kind: str
    centre: tuple[float, float]  # metres north and east
    half_width_m: float
    height_m: float


@dataclass(frozen=True, eq=False)
class City:
    heights_m: np.ndarray  # (north, east); whole multiples of a cell, so that occupancy is exact
    materials: np.ndarray  # places in MATERIALS
    landmarks: tuple[Landmark, ...]

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squares under points (..., 2); the nearest one for a point out of town."""
        cells = np.clip(np.floor(points / CELL_M).astype(np.int64) + CELLS // 2, 0, CELLS - 1)
        return cells[..., 0], cells[..., 1]

    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        north, east, down = (start + np.arange(size) for start, size in zip(first, shape, strict=True))
        # The town's rim is road, which is as low as the grass beyond it.
        heights = self.heights_m[np.ix_(*(np.clip(axis + CELLS // 2, 0, CELLS - 1) for axis in (north, east)))]
        return down * CELL_M >= -heights[..., None]


@lru_cache(maxsize=64)
def build_city(scene: int) -> City:
    """The scene's id is the seed."""
    rng = Random(f"city-{scene}")
    heights = np.zeros((CELLS, CELLS), np.float32)
    materials = np.full((CELLS, CELLS), MATERIALS.index("road"), np.uint8)
    river, landmarks = (rng.randrange(2), rng.randrange(1, BLOCKS - 1)), []
    downtown = rng.uniform(2, 5), rng.uniform(2, 5)
    for block in product(range(BLOCKS), repeat=2):
        corner = np.array(block) * BLOCK_CELLS + ROAD_CELLS // 2
        inside = tuple(slice(start, start + BLOCK_CELLS - ROAD_CELLS) for start in corner)
        lot = _Lot(heights[inside], materials[inside], rng)
        if block[river[0]] == river[1]:
            lot.cover("water")
            continue
        if rng.random() < 0.25:
            lot.plant_park()
        else:
            lot.build_up(tallest_m=26 if np.hypot(*np.subtract(block, downtown)) < 2.5 else 14)
        if rng.random() < _LANDMARK_SHARE:
            landmarks.append(lot.raise_landmark((corner - CELLS // 2) * CELL_M))
    return City(heights, materials, tuple(landmarks))


class _Lot:
    """The land between four roads."""

    def __init__(self, heights: np.ndarray, materials: np.ndarray, rng: Random) -> None:
        self._heights, self._materials, self._rng, self._size = heights, materials, rng, len(heights)
        self._ground = "pavement"

    def cover(self, material: str) -> None:
        self._ground = material
        self._fill(np.s_[:], material, 0)

    def plant_park(self) -> None:
        self.cover("grass")
        for _ in range(14):
            self._fill(self._within(self._anywhere(3), 1.6), "tree", self._rng.choice((4, 6)))

    def build_up(self, tallest_m: int) -> None:
        rng, plot = self._rng, self._size // 3
        self.cover("pavement")
        for north, east in product(range(1, 3 * plot, plot), repeat=2):
            footprint = np.s_[north : north + rng.randint(6, plot - 2), east : east + rng.randint(6, plot - 2)]
            self._fill(
                footprint, rng.choice(("brick", "sandstone", "concrete", "glass")), rng.randrange(6, tallest_m + 1, 2)
            )

    def raise_landmark(self, corner_m: np.ndarray) -> Landmark:
        """It stands in a clearing, and is taller than any flight."""
        rng, centre = self._rng, self._anywhere(13)
        colour, kind, height = rng.choice(list(LANDMARK_COLOURS)), rng.choice(LANDMARK_KINDS), rng.randrange(44, 62, 2)
        self._fill(self._within(centre, 15), self._ground, 0)
        half = {"tower": 3, "chimney": 3, "skyscraper": 4, "spire": 5}[kind]
        if kind == "chimney":
            self._fill(self._within(centre, half), colour, height)
        else:
            for tier in range(half if kind == "spire" else 1):
                square = tuple(slice(middle - half + tier, middle + half - tier) for middle in centre)
                self._fill(square, colour, height - (10 * (half - 1 - tier) if kind == "spire" else 0))
        north, east = corner_m + np.array(centre) * CELL_M
        return Landmark(colour, kind, (float(north), float(east)), half * CELL_M, height)

    def _anywhere(self, margin: int) -> tuple[int, int]:
        return self._rng.randint(margin, self._size - margin), self._rng.randint(margin, self._size - margin)

    def _within(self, centre: tuple[int, int], radius: float) -> np.ndarray:
        north, east = np.indices(self._heights.shape) + 0.5
        return np.hypot(north - centre[0], east - centre[1]) < radius

    def _fill(self, where: np.ndarray | slice | tuple[slice, ...], material: str, height_m: float) -> None:
        self._heights[where], self._materials[where] = height_m, MATERIALS.index(material)
