"""A city's squares while they are painted."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from matplotlib.path import Path as Ring

from gela_sim_bridge.city.terrain import MATERIALS, PALETTE, City, Lowest, squares_under
from gela_sim_bridge.maps.features import Colour, Extent
from gela_sim_bridge.maps.scene import DAYLIGHT
from gela_sim_bridge.simulator import CELL_M

Squares = tuple[np.ndarray, np.ndarray]  # rows and columns

_MOST_COLOURS = 256
_FRACTION_BITS = 4  # of the coordinates that OpenCV draws by


class Canvas:
    def __init__(self, extent: Extent) -> None:
        """Begins with the extent paved, and a rim of one square round it."""
        self.shape = tuple(2 * math.ceil(side_m / 2 / CELL_M) + 2 for side_m in (extent.north_m, extent.east_m))
        self.heights_m = np.zeros(self.shape, np.float32)
        self.undersides_m = np.zeros(self.shape, np.float32)
        self.materials = np.full(self.shape, MATERIALS.index("pavement"), np.uint8)
        self.bases = self.materials.copy()  # as the materials of a city's `Lowest`
        self._palette = PALETTE.tolist()
        self._numbers: dict[Colour, int] = {}

    def material(self, colour: Colour) -> int:
        """Returns a colour's place in the palette. Once that is full, it is the nearest colour's."""
        if colour not in self._numbers:
            if len(self._palette) < _MOST_COLOURS:
                self._palette.append(list(colour))
            own_colours = np.array(self._palette[len(MATERIALS) :])
            self._numbers[colour] = len(MATERIALS) + int(np.abs(own_colours - colour).sum(axis=1).argmin())
        return self._numbers[colour]

    def in_cells(self, points: np.ndarray) -> np.ndarray:
        """Returns points as rows and columns, which are whole numbers at the squares' middles."""
        return points / CELL_M + np.array(self.shape) // 2 - 0.5

    def under(self, points: np.ndarray) -> Squares:
        return squares_under(points, self.shape)

    def within(self, rings: list[np.ndarray]) -> Squares:
        """Returns the squares whose middles are inside an odd number of the rings."""
        corners = self.in_cells(np.concatenate(rings))
        cells = self._between(corners.min(axis=0), corners.max(axis=0))
        inside = np.zeros(len(cells), bool)
        for ring in rings:
            inside ^= Ring(self.in_cells(ring)).contains_points(cells)
        return cells[inside, 0], cells[inside, 1]

    def around(self, point: np.ndarray, radius_m: float) -> Squares:
        middle, radius = self.in_cells(point), radius_m / CELL_M
        cells = self._between(middle - radius, middle + radius)
        near = np.linalg.norm(cells - middle, axis=1) <= radius
        return cells[near, 0], cells[near, 1]

    def _between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        first = np.ceil(low).clip(0, self.shape).astype(np.int64)
        end = np.floor(high + 1).clip(first, self.shape).astype(np.int64)
        return np.indices(tuple(end - first)).reshape(2, -1).T + first

    def draw_lines(self, layer: np.ndarray, lines: Iterable[np.ndarray], width_m: float, value: int) -> None:
        """Sets a layer of bytes to a value along some lines."""
        drawn = [np.rint(self.in_cells(line)[:, ::-1] * 2**_FRACTION_BITS).astype(np.int32) for line in lines]
        thickness = max(round(width_m / CELL_M) - 1, 1)  # OpenCV draws a square wider than it is asked to
        cv2.polylines(layer, drawn, False, (value,), thickness, shift=_FRACTION_BITS)

    def build(self, where: Squares | np.ndarray, height_m: float | np.ndarray, material: int | np.ndarray) -> None:
        """Raises something that stands on the ground, in place of what was there."""
        self.heights_m[where], self.undersides_m[where] = height_m, 0
        self.materials[where] = self.bases[where] = material

    def hang(self, squares: Squares, underside_m: float, height_m: float, material: int) -> None:
        """Adds something that may not reach the ground. A square holds one thing, so a gap between two is filled."""
        empty = chosen(squares, self.heights_m[squares] == 0)
        self.undersides_m[empty] = underside_m
        self.undersides_m[squares] = np.minimum(self.undersides_m[squares], underside_m)
        if not underside_m:
            self.bases[squares] = material
        lower = chosen(squares, self.heights_m[squares] < height_m)
        self.heights_m[lower], self.materials[lower] = height_m, material

    def is_wall(self, squares: Squares) -> np.ndarray:
        """Tells which squares have something standing on them."""
        return (self.heights_m[squares] > 0) & (self.undersides_m[squares] == 0)

    def city(self) -> City:
        rim = np.ones(self.shape, bool)
        rim[1:-1, 1:-1] = False
        self.build(rim, 0, MATERIALS.index("grass"))
        lowest = Lowest(self.undersides_m, self.bases)
        palette = np.array(self._palette, np.float32)
        return City(self.heights_m, self.materials, (), DAYLIGHT, palette=palette, lowest=lowest)


def chosen(squares: Squares, mask: np.ndarray) -> Squares:
    return squares[0][mask], squares[1][mask]


def whole_cells(height_m: float) -> float:
    return CELL_M * round(height_m / CELL_M)
