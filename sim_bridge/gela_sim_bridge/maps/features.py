"""What a scene is made from. Every point is (north, east), in metres from the scene's centre."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gela_core.errors import InputError

LARGEST_SIDE_M = 10_000.0
Colour = tuple[int, int, int]

_EQUATOR_RADIUS_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 0.00669438  # WGS 84's


class Extent(NamedTuple):
    """The part of the Earth that a scene shows, and its flat frame. Lengths are right to 0.2% up to latitude 68°."""

    latitude: float  # of the centre
    longitude: float
    north_m: float  # from its southern edge to its northern one
    east_m: float

    @classmethod
    def of_box(cls, west: float, south: float, east: float, north: float) -> "Extent":
        if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
            raise InputError(f"{west} {south} {east} {north} is no box. Give WEST SOUTH EAST NORTH, in degrees.")
        return cls.around(np.array([(south, west), (north, east)]))

    @classmethod
    def around(cls, degrees: np.ndarray, margin_m: float = 0.0) -> "Extent":
        """Returns the least that holds some latitudes and longitudes (points, 2), and a margin."""
        latitude, longitude = ((degrees.min(axis=0) + degrees.max(axis=0)) / 2).tolist()
        centre = cls(latitude, longitude, 0, 0)
        north_m, east_m = (np.ptp(centre.metres(degrees), axis=0) + 2 * margin_m).tolist()
        return centre._replace(north_m=north_m, east_m=east_m)

    @property
    def corners(self) -> np.ndarray:
        return np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) * (self.north_m / 2, self.east_m / 2)

    @property
    def metres_per_degree(self) -> np.ndarray:
        """Returns the length of a degree of latitude, and of longitude, at the centre."""
        latitude_rad = math.radians(self.latitude)
        squeeze = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude_rad) ** 2
        meridian_m = _EQUATOR_RADIUS_M * (1 - _ECCENTRICITY_SQUARED) / squeeze**1.5
        parallel_m = _EQUATOR_RADIUS_M * math.cos(latitude_rad) / squeeze**0.5
        return np.radians([meridian_m, parallel_m])

    def metres(self, degrees: np.ndarray) -> np.ndarray:
        """Returns latitudes and longitudes (..., 2) as points."""
        return (degrees - (self.latitude, self.longitude)) * self.metres_per_degree

    def degrees(self, points: np.ndarray) -> np.ndarray:
        return points / self.metres_per_degree + (self.latitude, self.longitude)

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points) <= (self.north_m / 2, self.east_m / 2)).all(axis=-1)

    def meets(self, points: np.ndarray) -> bool:
        """Whether the box round some points reaches into it."""
        return len(points) > 0 and bool(self.holds(np.clip(0, points.min(axis=0), points.max(axis=0))))

    @property
    def is_too_large(self) -> bool:
        return max(self.north_m, self.east_m) > LARGEST_SIDE_M

    def require_small(self, what: str, advice: str) -> None:
        if self.is_too_large:
            raise InputError(
                f"{what} is {self.east_m / 1000:,.1f} by {self.north_m / 1000:,.1f} km, and a scene is at most "
                f"{LARGEST_SIDE_M / 1000:g} km each way. {advice}"
            )


class Outline(NamedTuple):
    """A building, or a part of one."""

    rings: list[np.ndarray]  # each (points, 2); one within another is a courtyard
    height_m: float | None  # None if the map does not say
    underside_m: float = 0.0
    colour: Colour | None = None


class Ground(NamedTuple):
    rings: list[np.ndarray]
    material: str  # "grass", "water", "road" or "tree"


class Strip(NamedTuple):
    """A road, a path or a stream."""

    line: np.ndarray  # (points, 2) along its middle
    width_m: float
    material: str


class MapPlace(NamedTuple):
    """A shop, a park or whatever else has a sign."""

    name: str
    kind: str
    front: Colour | None  # of its shop front, unless it is in the open
    points: np.ndarray  # (points, 2): where it is, or along its outline


class StreetLinks(NamedTuple):
    """The streets as a graph."""

    nodes: np.ndarray = np.empty((0, 2))  # about 10 m apart
    links: np.ndarray = np.empty((0, 2), np.int64)  # pairs of nodes


@dataclass
class MapFeatures:
    extent: Extent
    credit: str = ""  # which pictures of it must carry
    buildings: list[Outline] = field(default_factory=list)
    parts: list[Outline] = field(default_factory=list)
    grounds: list[Ground] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)
    trees: list[np.ndarray] = field(default_factory=list)  # a point each
    lights: list[np.ndarray] = field(default_factory=list)  # likewise
    places: list[MapPlace] = field(default_factory=list)
    streets: StreetLinks = field(default_factory=StreetLinks)


def along(line: np.ndarray, spacing_m: float) -> np.ndarray:
    """Returns evenly spread points of a line, its ends among them, at most `spacing_m` apart."""
    reached = distances_along(line)
    wanted = np.linspace(0, reached[-1], math.ceil(reached[-1] / spacing_m) + 1)
    return points_at(line, wanted)


def distances_along(line: np.ndarray) -> np.ndarray:
    """Returns how far each of a line's points is from its first, along it."""
    return np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])


def points_at(line: np.ndarray, distances_m: np.ndarray) -> np.ndarray:
    """Returns the points that are so far along a line. One beyond an end is that end."""
    reached = distances_along(line)
    return np.stack([np.interp(distances_m, reached, axis) for axis in line.T], axis=-1)
