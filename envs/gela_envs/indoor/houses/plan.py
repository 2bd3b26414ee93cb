"""A seeded house: a grid of rooms on one or two floors, built of boxes, with a graph of viewpoints through it."""

import hashlib
from dataclasses import dataclass, field
from itertools import combinations, product
from random import Random
from typing import Literal

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gela_envs.indoor.data.graph import Building

COLOURS = ("red", "blue", "green", "yellow", "white", "black", "purple", "orange")
ROOMS = ("kitchen", "bedroom", "bathroom", "lounge", "office", "dining room", "hallway", "gym")
OBJECT_HEIGHTS_M = {
    "sofa": 1.1,
    "chair": 1.2,
    "table": 1.0,
    "lamp": 1.9,
    "cabinet": 1.8,
    "bookcase": 2.1,
    "plant": 1.6,
    "vase": 1.3,
    "statue": 1.9,
    "television": 1.5,
}

_STOREY_M, _EYE_M, _DOOR_HEIGHT_M, _DOOR_WIDTH_M, _WALL_M = 3.0, 1.5, 2.2, 1.2, 0.05
_REACH_M = 3.6  # two viewpoints of a room are joined if they are this near
_EXTRA_DOOR_CHANCE = 0.35  # beyond the doors that make every room reachable

Cell = tuple[int, int, int]  # column, row, floor


@dataclass(frozen=True, eq=False)
class Thing:
    """What a surface belongs to. Two things with the same `look` cannot be told apart."""

    sort: Literal["object", "room", "stairs"]
    name: str
    colour: str | None = None

    @property
    def look(self) -> tuple[str | None, str]:
        return self.colour, self.name

    @property
    def words(self) -> list[str]:
        return [word for word in self.look if word]


@dataclass(frozen=True)
class Spot:
    """A viewpoint."""

    position: tuple[float, float, float]
    rooms: tuple[Thing, ...]  # a doorway or a staircase is in two
    beside: Thing | None = None


@dataclass
class House:
    scan: str
    boxes: list[tuple[float, ...]] = field(default_factory=list)  # x, y, z of the low corner, then of the high one
    owners: list[Thing] = field(default_factory=list)  # of each box
    spots: list[Spot] = field(default_factory=list)
    stairs: Thing = field(default_factory=lambda: Thing("stairs", "stairs"))

    def add_box(self, owner: Thing, low: tuple[float, ...], high: tuple[float, ...]) -> None:
        self.boxes.append((*low, *high))
        self.owners.append(owner)

    def building(self) -> Building:
        positions = np.round([spot.position for spot in self.spots], 3)
        edges = np.zeros((len(positions),) * 2, bool)
        for (a, first), (b, second) in combinations(enumerate(self.spots), 2):
            if set(first.rooms) & set(second.rooms):
                edges[a, b] = edges[b, a] = np.linalg.norm(positions[a] - positions[b]) <= _REACH_M
        ids = [hashlib.sha256(f"{self.scan} {node}".encode()).hexdigest()[:32] for node in range(len(positions))]
        return Building(self.scan, ids, positions, edges)


def build_house(scan: str) -> House:
    """Returns the house that a scan's name seeds."""
    return _Builder(scan).house


class _Builder:
    def __init__(self, scan: str) -> None:
        self.house, self._rng = House(scan), Random(scan)
        shape = self._rng.choice([(3, 2, 2), (2, 3, 2), (3, 2, 2), (4, 3, 1)])
        self._lines = [np.cumsum([0, *(self._rng.uniform(4.8, 6.2) for _ in range(n))]).tolist() for n in shape[:2]]
        self._rooms: dict[Cell, Thing] = {}
        for floor in range(shape[2]):
            cells = list(product(range(shape[0]), range(shape[1]), [floor]))
            names = self._rng.sample(ROOMS * -(-len(cells) // len(ROOMS)), len(cells))
            self._rooms |= {cell: Thing("room", name) for cell, name in zip(cells, names, strict=True)}
        self._doors = self._choose_doors()
        stairwell = self._rng.choice(list(self._rooms))[:2] if shape[2] > 1 else None
        for cell in self._rooms:
            self._enclose(cell)
            self._furnish(cell, has_stairs=cell[:2] == stairwell)

    def _choose_doors(self) -> set[tuple[Cell, int]]:
        """Returns each door as (cell, axis). It is in the wall on the cell's high side along that axis."""
        walls = [(cell, axis) for cell in self._rooms for axis in (0, 1) if _beyond(cell, axis, 1) in self._rooms]
        self._rng.shuffle(walls)
        joined = DisjointSet(self._rooms)
        return {
            (cell, axis)
            for cell, axis in walls
            if joined.merge(cell, _beyond(cell, axis, 1)) or self._rng.random() < _EXTRA_DOOR_CHANCE
        }

    def _bounds(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        low, high = (
            [self._lines[0][cell[0] + k], self._lines[1][cell[1] + k], (cell[2] + k) * _STOREY_M] for k in (0, 1)
        )
        return np.array(low), np.array(high)

    def _enclose(self, cell: Cell) -> None:
        """Adds a room's floor, its ceiling and its own side of each wall, with a viewpoint in each doorway."""
        room, (low, high) = self._rooms[cell], self._bounds(cell)
        middle = (low + high) / 2
        for axis, side in product(range(3), (-1, 1)):
            start, end = low.copy(), high.copy()
            face = high[axis] if side > 0 else low[axis]
            start[axis], end[axis] = sorted((face, face - side * _WALL_M))
            if (cell if side > 0 else _beyond(cell, axis, -1), axis) not in self._doors:
                self.house.add_box(room, tuple(start), tuple(end))
                continue
            along = 1 - axis
            before, after = middle[along] - _DOOR_WIDTH_M / 2, middle[along] + _DOOR_WIDTH_M / 2
            self.house.add_box(room, tuple(start), _with(end, along, before))
            self.house.add_box(room, _with(start, along, after), tuple(end))
            self.house.add_box(room, _with(start, 2, low[2] + _DOOR_HEIGHT_M), tuple(end))
            if side > 0:
                x, y, _ = _with(middle, axis, face)
                self.house.spots.append(Spot((x, y, low[2] + _EYE_M), (room, self._rooms[_beyond(cell, axis, 1)])))

    def _furnish(self, cell: Cell, has_stairs: bool) -> None:
        """Adds a room's objects. They share three colours and three kinds, so each has look-alikes beside it."""
        rng, room, (low, high) = self._rng, self._rooms[cell], self._bounds(cell)
        middle, half, eye = (low + high)[:2] / 2, (high - low)[:2] / 2, low[2] + _EYE_M
        looks = rng.sample(list(product(rng.sample(COLOURS, 3), rng.sample(list(OBJECT_HEIGHTS_M), 3))), 9)

        def place(at: np.ndarray) -> Thing:
            colour, name = looks.pop()
            thing = Thing("object", name, colour)
            self.house.add_box(thing, (*(at - 0.3), low[2]), (*(at + 0.3), low[2] + OBJECT_HEIGHTS_M[name]))
            return thing

        centre = middle + [rng.uniform(-0.3, 0.3), rng.uniform(-0.3, 0.3)]  # noqa: RUF005 (numpy adds)
        self.house.spots.append(Spot((centre[0], centre[1], eye), (room,)))
        for axis, side in product((0, 1), (-1, 1)):  # one by the middle of each wall, door or not
            offset = _with(np.full(2, side * 0.95), axis, side * (half[axis] - 0.4))
            if rng.random() < 0.85:
                place(middle + offset)
        corners = [np.array(corner) for corner in product((-1, 1), repeat=2)]
        if has_stairs:
            self._add_stairs(cell, middle + corners.pop() * (half - 0.75))
        for corner in rng.sample(corners, rng.randint(2, 3)):
            thing, (x, y) = place(middle + corner * (half - 0.4)), middle + corner * (half - 1.3)
            self.house.spots.append(Spot((x, y, eye), (room,), thing))

    def _add_stairs(self, cell: Cell, at: np.ndarray) -> None:
        """Adds a spiral flight in a corner, seen as a column on each floor, with one viewpoint half-way up."""
        floor = cell[2] * _STOREY_M
        self.house.add_box(self.house.stairs, (*(at - 0.35), floor), (*(at + 0.65), floor + _STOREY_M))
        if cell[2] == 0:
            rooms = self._rooms[cell], self._rooms[_beyond(cell, 2, 1)]
            self.house.spots.append(Spot((at[0] - 0.6, at[1] - 0.6, _STOREY_M - 0.2), rooms, self.house.stairs))


def _beyond(cell: Cell, axis: int, side: int) -> Cell:
    column, row, floor = (index + side * (place == axis) for place, index in enumerate(cell))
    return column, row, floor


def _with(point: np.ndarray, axis: int, value: float) -> tuple[float, ...]:
    return tuple(value if place == axis else float(old) for place, old in enumerate(point))
