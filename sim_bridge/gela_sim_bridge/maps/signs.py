"""The signs of a scene's places, and which of them can be read from where."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from gela_sim_bridge.city.terrain import BASE_M, City
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M, SIGN_RANGE_M, Sign

_SIGN_HEIGHT_M = BASE_M - 1
_STANDING_OUT_M = 4.0  # nothing so near a sign hides it: the squares of its own wall would, from along the street


@dataclass(frozen=True, eq=False)
class Signboards:
    places: list[tuple[str, str]]  # each one's name and kind
    points: np.ndarray  # (signs, 2); a large place has several
    owners: np.ndarray  # (signs,) the place of each

    @cached_property
    def _from_south(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The signs' numbers, and how far north and east they are, in that order."""
        order = np.argsort(self.points[:, 0], kind="stable")
        return order, self.points[order, 0], self.points[order, 1]

    def in_sight(self, city: City, pose: Pose) -> list[int]:
        """Returns the nearest readable sign of each place that has one, nearest first."""
        layers = city.heights_m, city.near_ground.undersides_m
        return _in_sight(*self._from_south, self.owners, *layers, float(pose.x), float(pose.y), -float(pose.z))

    def read(self, city: City, pose: Pose) -> list[Sign]:
        seen = self.in_sight(city, pose)
        signs = []
        for owner, point in zip(self.owners[seen].tolist(), self.points[seen].tolist(), strict=True):
            name, kind = self.places[owner]
            signs.append(Sign(name, kind, pose.bearing(point), pose.ground_distance(point)))
        return signs


@njit(cache=True)
def _in_sight(
    signs: np.ndarray,
    norths: np.ndarray,
    easts: np.ndarray,
    owners: np.ndarray,
    heights: np.ndarray,
    undersides: np.ndarray,
    x: float,
    y: float,
    up: float,
) -> list[int]:
    in_range = []
    for row in range(np.searchsorted(norths, x - SIGN_RANGE_M), np.searchsorted(norths, x + SIGN_RANGE_M)):
        distance_m = math.sqrt((norths[row] - x) ** 2 + (easts[row] - y) ** 2 + (_SIGN_HEIGHT_M - up) ** 2)
        if distance_m <= SIGN_RANGE_M:
            in_range.append((distance_m, row))
    found: list[int] = []
    places: list[int] = []
    for distance_m, row in sorted(in_range):
        if owners[signs[row]] in places:
            continue
        if _is_clear(heights, undersides, (x, y, up), (norths[row], easts[row], _SIGN_HEIGHT_M), distance_m):
            found.append(signs[row])
            places.append(owners[signs[row]])
    return found


@njit(cache=True)
def _is_clear(
    heights: np.ndarray,
    undersides: np.ndarray,
    eye: tuple[float, float, float],
    sign: tuple[float, float, float],
    distance_m: float,
) -> bool:
    long, wide = heights.shape
    for metre in range(math.ceil(distance_m - _STANDING_OUT_M)):
        share = metre / distance_m
        i = math.floor((eye[0] + share * (sign[0] - eye[0])) / CELL_M) + long // 2
        j = math.floor((eye[1] + share * (sign[1] - eye[1])) / CELL_M) + wide // 2
        if 0 <= i < long and 0 <= j < wide and undersides[i, j] <= eye[2] + share * (sign[2] - eye[2]) < heights[i, j]:
            return False
    return True
