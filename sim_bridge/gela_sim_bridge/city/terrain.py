"""What a town is made of: a height and a material for each 2 m square, its landmarks, and its light."""

from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import NamedTuple

import numpy as np

from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M

CELLS, ROAD_CELLS = 320, 6  # a built-in town is 640 m wide
BASE_M = 4.0  # how high a ground floor is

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
# The pilots' cities have fewer colours, and duller ones.
PAINTS = {
    "red": (186, 52, 44),
    "yellow": (214, 184, 56),
    "green": (44, 160, 84),
    "blue": (52, 88, 190),
    "white": (238, 238, 234),
}
WALLS = {"brick": (160, 122, 108), "sandstone": (196, 182, 152), "concrete": (150, 150, 154), "glass": (118, 136, 152)}
_COLOURS = {
    "grass": (112, 140, 100),
    "road": (70, 70, 74),
    "pavement": (168, 164, 156),
    "water": (96, 128, 160),
    "tree": (66, 102, 68),
    **WALLS,
    **LANDMARK_COLOURS,
    **{f"{name} paint": colour for name, colour in PAINTS.items()},
    "marking": (205, 205, 195),
    "bridge": (128, 96, 70),
}
MATERIALS = tuple(_COLOURS)
PALETTE = np.array(list(_COLOURS.values()), np.float32)


@dataclass(frozen=True)
class Landmark:
    colour: str
    kind: str
    centre: tuple[float, float]  # metres north and east
    half_width_m: float
    height_m: float


class Light(NamedTuple):
    haze: tuple[float, float, float] = (204.0, 214.0, 226.0)
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)
    walls: tuple[float, float, float, float] = (0.9, 0.9, 0.78, 0.78)  # on those that face south, north, west, east
    range_m: float = 260.0  # where the haze hides everything
    grain: float = 0.0  # how much texture varies a surface's brightness


class Streets(NamedTuple):
    lines_m: tuple[tuple[float, ...], tuple[float, ...]]  # the roads' middles: how far north, and how far east
    river_axis: int  # 0 if the river runs from west to east, so that it lies at one distance north
    river_m: float  # that distance


class Lowest(NamedTuple):
    """What a city's squares have near the ground, which need not be what they have at the top."""

    undersides_m: np.ndarray  # where a thing that hangs in the air begins; 0 for one that stands
    materials: np.ndarray  # of the ground beneath what hangs, and of the ground floor of what stands


def squares_under(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and columns under points (..., 2) in a town of that shape, or the nearest in town."""
    sides = np.array(shape)
    cells = (np.floor(points / CELL_M).astype(np.int64) + sides // 2).clip(0, sides - 1)
    return cells[..., 0], cells[..., 1]


@dataclass(frozen=True, eq=False)
class City:
    """A town that is centred on the origin, with grass beyond it."""

    heights_m: np.ndarray  # (north, east); whole multiples of a cell, so that occupancy is exact
    materials: np.ndarray  # places in the palette
    landmarks: tuple[Landmark, ...]
    light: Light = Light()  # noqa: RUF009 (a tuple)
    shadows_m: np.ndarray | None = None  # the height below which each square is in shadow
    streets: Streets | None = None
    # The colours of MATERIALS, then those of any walls of its own.
    palette: np.ndarray = field(default_factory=lambda: PALETTE)
    lowest: Lowest | None = None
    start: Pose = Pose(0, 0, 0, 0)  # noqa: RUF009 (a tuple); where a vehicle stands at first, on whatever is there

    def __deepcopy__(self, _: object) -> "City":
        return self

    @cached_property
    def near_ground(self) -> Lowest:
        """Its `lowest`, or else that of a town where nothing hangs, and walls are alike all the way up."""
        return self.lowest or Lowest(np.zeros_like(self.heights_m), self.materials)

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return squares_under(points, self.heights_m.shape)

    def solid(self, first: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        north, east, down = (start + np.arange(size) for start, size in zip(first, shape, strict=True))
        rows, columns = self.heights_m.shape
        # The town's rim is as low as the grass beyond it.
        squares = np.ix_((north + rows // 2).clip(0, rows - 1), (east + columns // 2).clip(0, columns - 1))
        tops_m = -down * CELL_M  # of the cells
        below_roofs = tops_m <= self.heights_m[squares][..., None]
        above_undersides = tops_m > self.near_ground.undersides_m[squares][..., None]
        return below_roofs & (above_undersides | (tops_m <= 0))


class Lot:
    """The land between four roads."""

    def __init__(self, heights: np.ndarray, materials: np.ndarray, rng: Random) -> None:
        self.heights, self._materials, self._rng = heights, materials, rng
        self.ground = "pavement"

    def cover(self, material: str) -> None:
        self.ground = material
        self.fill(np.s_[:], material, 0)

    def plant_park(self) -> None:
        self.cover("grass")
        for _ in range(14):
            self.fill(self.distances(self.anywhere(3)) < 1.6, "tree", self._rng.choice((4, 6)))

    def build_up(self, tallest_m: int) -> None:
        rng, (long, wide) = self._rng, (size // 3 for size in self.heights.shape)
        self.cover("pavement")
        for north in range(1, 3 * long, long):
            for east in range(1, 3 * wide, wide):
                footprint = np.s_[north : north + rng.randint(6, long - 2), east : east + rng.randint(6, wide - 2)]
                self.fill(footprint, rng.choice(list(WALLS)), rng.randrange(6, tallest_m + 1, 2))

    def anywhere(self, margin: int) -> tuple[int, int]:
        long, wide = self.heights.shape
        return self._rng.randint(margin, long - margin), self._rng.randint(margin, wide - margin)

    def distances(self, centre: tuple[int, int], norm: float = 2) -> np.ndarray:
        """Returns the distance of every square's middle from a corner of the grid, in cells."""
        return np.linalg.norm(np.indices(self.heights.shape).transpose(1, 2, 0) + 0.5 - centre, norm, axis=2)

    def fill(self, where: np.ndarray | slice | tuple[slice, ...], material: str, height_m: float | np.ndarray) -> None:
        self.heights[where], self._materials[where] = height_m, MATERIALS.index(material)
