"""Where a pilot may fly next, such that a few words tell the place from its look-alikes."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from gela_envs.aerial.cities.stretches import Destination, Way
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.pose import Pose

_REACH_M = (45.0, 95.0)  # to a landmark's middle
_RIVAL_M, _RIVAL_RAD = 125.0, math.radians(30)  # a twin nearer than this, and this near the turn's sweep, misleads
_TURN_DEG = (35.0, 150.0)
_STAND_OFF_M, _BESIDE_M = 14.0, 12.0  # from a wall
_OVERFLOWN_M = 24  # the tallest thing that pilots fly over
_GAP_M = (14.0, 40.0)  # between two walls
_NEIGHBOUR_M = 45.0
_ON_LINE_M = 7.0  # from a road's or the river's middle
_ALONG_M = (30.0, 160.0)


class Aim(NamedTuple):
    way: Way
    places: tuple[Destination, ...]
    point: tuple[float, float]  # where the leg ends


class PilotView:
    """What a pilot sees from one pose."""

    def __init__(self, city: City, pose: Pose) -> None:
        assert city.streets is not None
        self._city, self._streets, self._pose = city, city.streets, pose
        near = (Destination.of(mark) for mark in city.landmarks if pose.ground_distance(mark.centre) < _RIVAL_M)
        self._near = [place for place in near if pose.ground_distance(place.centre) > place.half_width_m]
        self._seen = [place for place in self._near if self._in_reach(place) and self._in_sight(place)]

    def aims(self, first: bool) -> list[Aim]:
        """Returns where the next leg may lead. Only a first leg may go straight on, or nearly straight back."""
        least, most = (0.0, 170.0) if first else _TURN_DEG
        every = (*self._at_landmarks(), *self._between(), *self._along(), *self._at_crossings())
        return [aim for aim in every if least <= abs(math.degrees(self._pose.bearing(aim.point))) <= most]

    def _at_landmarks(self) -> Iterator[Aim]:
        for place in self._seen:
            if (told := place if self._stands_out(place) else self._by_neighbour(place)) is None:
                continue
            at = Pose(*place.centre, 0, self._pose.yaw + self._pose.bearing(place.centre))
            yield Aim("to", (told,), at.moved(-place.half_width_m - _STAND_OFF_M)[:2])
            if place.height_m <= _OVERFLOWN_M:
                yield Aim("over", (told,), place.centre)
            if told is place:
                yield Aim("left", (place,), at.moved(right_m=-place.half_width_m - _BESIDE_M)[:2])
                yield Aim("right", (place,), at.moved(right_m=place.half_width_m + _BESIDE_M)[:2])

    def _between(self) -> Iterator[Aim]:
        for one, other in combinations(filter(self._stands_out, self._seen), 2):
            gap_m = math.dist(one.centre, other.centre) - one.half_width_m - other.half_width_m
            abreast = abs(self._pose.ground_distance(one.centre) - self._pose.ground_distance(other.centre)) < 15
            if abreast and _GAP_M[0] <= gap_m <= _GAP_M[1]:
                north, east = np.mean([one.centre, other.centre], axis=0).tolist()
                yield Aim("between", (one, other), (north, east))

    def _along(self) -> Iterator[Aim]:
        """Yields aims at a road's first or second crossing, at the river's bridges, and along a road onto a bridge."""
        lines, river_axis, river_m = self._streets
        for axis, direction in product((0, 1), (-1, 1)):  # the way lies at one value of `axis`
            here, along = self._pose[axis], self._pose[1 - axis]
            for line in (*lines[axis], *[river_m] * (axis == river_axis)):
                if abs(line - here) > _ON_LINE_M:
                    continue
                on_river = axis == river_axis and line == river_m
                stops = dict.fromkeys(lines[1 - axis], "bridge" if on_river else "crossing")
                stops |= {river_m: "bridge"} if axis != river_axis else {}
                ahead = sorted((direction * (at - along), at) for at in stops if direction * (at - along) > _ON_LINE_M)
                for number, (distance, at) in enumerate(ahead):
                    ordinal = sum(stops[earlier] == stops[at] for _, earlier in ahead[: number + 1])
                    if ordinal <= 2 and ahead[0][0] >= _ALONG_M[0] and distance <= _ALONG_M[1]:
                        point = (at, line) if axis else (line, at)
                        place = Destination(stops[at], point, 6, 2 * (stops[at] == "bridge"), ordinal=ordinal)
                        yield Aim("river" if on_river else "road", (place,), point)

    def _at_crossings(self) -> Iterator[Aim]:
        for point in product(*self._streets.lines_m):
            crossing = Destination("crossing", (point[0], point[1]), 6, 0)
            if self._in_reach(crossing) and self._in_sight(crossing) and (told := self._by_neighbour(crossing)):
                yield Aim("to", (told,), crossing.centre)

    def _by_neighbour(self, place: Destination) -> Destination | None:
        """Returns a place as told by its side of the nearest landmark that stands out, if it can be."""
        others = [each for each in self._seen if each is not place and self._stands_out(each)]
        if anchor := min(others, key=lambda each: math.dist(each.centre, place.centre), default=None):
            apart_m, facing = math.dist(anchor.centre, place.centre), self._pose.bearing(anchor.centre)
            off = self._pose.moved(turn_rad=facing).bearing(place.centre)
            if (
                apart_m <= _NEIGHBOUR_M
                and abs(math.sin(off)) * self._pose.ground_distance(place.centre) > 0.7 * apart_m
            ):
                return place._replace(anchor=anchor, side="right" if off > 0 else "left")
        return None

    def _stands_out(self, place: Destination) -> bool:
        """Whether turning to it shows nothing else of both its colour and its kind."""
        half_turn = self._pose.bearing(place.centre) / 2
        midway = self._pose.moved(turn_rad=half_turn)
        twins = (each for each in self._near if (each.colour, each.kind) == (place.colour, place.kind))
        return all(each is place or abs(midway.bearing(each.centre)) > abs(half_turn) + _RIVAL_RAD for each in twins)

    def _in_reach(self, place: Destination) -> bool:
        return _REACH_M[0] <= self._pose.ground_distance(place.centre) <= _REACH_M[1]

    def _in_sight(self, place: Destination) -> bool:
        """Whether nothing hides its middle."""
        target = np.array([*place.centre, -place.height_m / 2 - 0.5])
        reach = 1 - 1.5 * place.half_width_m / self._pose.ground_distance(place.centre)
        ray = self._pose.position + (target - self._pose.position) * np.linspace(0, reach, 40)[:, None]
        return bool((self._city.heights_m[self._city.cells(ray[:, :2])] < -ray[:, 2]).all())
