"""Flights like those of AerialVLN's pilots, who overshoot, drift, sidestep, and rise and sink with what lies ahead.

A pilot flies next only to a place that a few words tell from its look-alikes.
"""

import math
from collections.abc import Iterator
from itertools import combinations, product
from random import Random
from typing import Any, NamedTuple

import numpy as np

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_LEFT, MOVE_RIGHT, STEP_M, TURN_LEFT, TURN_RIGHT, UP, after
from gela_envs.aerial.cities.routes import PARKED_M
from gela_envs.aerial.cities.stretches import Destination, Flown, Stretch, Way
from gela_sim_bridge.city.pilot_plan import FLAT_ROOFED
from gela_sim_bridge.city.terrain import MATERIALS, City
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
_WAYS = {"to": 3.0, "over": 2.0, "between": 9.0, "left": 0.7, "right": 0.7, "road": 3.0, "river": 9.0}  # where possible
_BRIDGE_STARTS = 0.25  # of flights from a road that has a bridge
_FAR_M = 80.0  # from start to goal
_CRUISE_M, _LOW_M, _CEILING_M = (14, 16, 18, 20), (10, 12, 14), 32  # the second is for roads and the river
_CLEARANCE_M = 4.0
_ARRIVED_M = 4.0
_ON_COURSE_RAD = math.radians(10)
_OVERSHOOTS = 0.3  # of turns
_SLIPS = {TURN_LEFT: 0.01, TURN_RIGHT: 0.01, MOVE_LEFT: 0.035, MOVE_RIGHT: 0.035}  # in place of flying on
_AROUND = np.array([(north, east) for north in (-3.0, 0.0, 3.0) for east in (-3.0, 0.0, 3.0)])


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


def plan_flight(city: City, legs: tuple[int, int], rng: Random) -> Flown:
    """Take off from a street, fly some legs, and land on a roof, in a street or beside a landmark."""
    while True:
        pilot, count = _Pilot(city, rng), rng.randint(*legs)
        if all(pilot.fly_leg(last=leg == count - 1) for leg in range(count)):
            return pilot.land()


class _Pilot:
    def __init__(self, city: City, rng: Random) -> None:
        assert city.streets is not None
        self._city, self._rng = city, rng
        axis = rng.randrange(2)
        across = rng.choice(city.streets.lines_m[axis])
        along = round(rng.uniform(-240, 240), 2)
        if axis != city.streets.river_axis and rng.random() < _BRIDGE_STARTS:
            along = city.streets.river_m
        north, east = (along, across) if axis else (across, along)
        self.poses = [Pose(north, east, 0, round(rng.uniform(-math.pi, math.pi), 4))]
        self.poses[0] = self.pose.moved(down_m=-self._highest([self.pose[:2]]) - PARKED_M)
        self.actions: list[int] = []
        self.stretches: list[Stretch] = []
        self._climb_to(rng.choice(_CRUISE_M) + 2)

    @property
    def pose(self) -> Pose:
        return self.poses[-1]

    def fly_leg(self, last: bool) -> bool:
        """Flies one more leg. Returns False if there is nowhere to go."""
        visited = {place.centre for each in self.stretches for place in each.places}
        aims = [
            aim
            for aim in PilotView(self._city, self.pose).aims(first=not self.stretches)
            if aim.places[0].centre not in visited and self._is_open(aim) and (not last or self._can_land(aim))
        ]
        if ways := sorted({aim.way for aim in aims}):
            (way,) = self._rng.choices(ways, [_WAYS[each] for each in ways])
            return self._fly(self._rng.choice([aim for aim in aims if aim.way == way]))
        return False

    def land(self) -> Flown:
        last = self.stretches[-1]
        self._climb_to(self._highest([self.pose[:2]]) + PARKED_M)
        landing: Any = "roof" if last.way == "over" else "beside" if last.places[0].colour else "street"
        return Flown(self.poses, self.actions, self.stretches, landing)

    def _is_open(self, aim: Aim) -> bool:
        track = np.linspace(self.pose[:2], aim.point, 30)
        return self._highest(track) + _CLEARANCE_M <= _CEILING_M and self.pose.ground_distance(aim.point) > 20

    def _can_land(self, aim: Aim) -> bool:
        if aim.way in ("between", "left", "right") or self.poses[0].ground_distance(aim.point) < _FAR_M:
            return False
        flat = np.ptp(self._city.heights_m[self._city.cells(aim.point + _AROUND)]) == 0
        return aim.places[0].kind in FLAT_ROOFED if aim.way == "over" else bool(flat)

    def _fly(self, aim: Aim) -> bool:
        rng, start = self._rng, self.pose
        turn_rad, cruise_m = start.bearing(aim.point), rng.choice(_LOW_M if aim.way in ("road", "river") else _CRUISE_M)
        while abs(off := self.pose.bearing(aim.point)) > _ON_COURSE_RAD:
            self._do(TURN_RIGHT if off > 0 else TURN_LEFT)
        if self.actions[-1] in (TURN_LEFT, TURN_RIGHT) and rng.random() < _OVERSHOOTS:
            self._do(self.actions[-1])
        first = len(self.actions)
        while self.pose.ground_distance(aim.point) > _ARRIVED_M:
            self._do(self._next_action(aim, cruise_m))
            if len(self.actions) > first + 80 or -self.pose.z < self._highest([self.pose[:2]]) + PARKED_M:
                return False
        flown = np.array(self.poses[first:])
        altitude_m = round(-np.median(flown[:, 2]) / 2) * 2
        climb_m = altitude_m + start.z if self.stretches else altitude_m
        below = MATERIALS[np.bincount(self._city.materials[self._city.cells(flown[:, :2])]).argmax()]
        steps = first, len(self.actions)
        self.stretches.append(Stretch(aim.way, aim.places, math.degrees(turn_rad), climb_m, altitude_m, below, steps))
        return True

    def _next_action(self, aim: Aim, cruise_m: float) -> int:
        pose, previous = self.pose, self.actions[-1]
        distance, off = pose.ground_distance(aim.point), pose.bearing(aim.point)
        if abs(off) > _ON_COURSE_RAD and distance * math.sin(min(abs(off), math.pi / 2)) > 3:
            if distance < 25 and previous == FORWARD:
                return MOVE_RIGHT if off > 0 else MOVE_LEFT
            if previous == FORWARD or abs(off) > 2 * _ON_COURSE_RAD:  # a small slip shows only after a step
                return TURN_RIGHT if off > 0 else TURN_LEFT
        ahead = [pose.moved(min(STEP_M * steps, distance))[:2] for steps in range(7)]
        needed_m, wanted_m = self._highest(ahead[:3]) + _CLEARANCE_M, max(self._highest(ahead) + _CLEARANCE_M, cruise_m)
        gliding = previous in (UP, DOWN) and (self.actions[-2] == previous or self._rng.random() < 0.3)
        if -pose.z < needed_m or (-pose.z < wanted_m - 1 and not gliding):  # in stairs, unless it is urgent
            return UP
        if -pose.z > wanted_m + 1 and not gliding:
            return DOWN
        slips = _SLIPS if previous == FORWARD and distance > 20 else {}
        return self._rng.choices([*slips, FORWARD], [*slips.values(), 1 - sum(slips.values())])[0]

    def _highest(self, points: list[tuple[float, float]] | np.ndarray) -> float:
        return float(self._city.heights_m[self._city.cells(np.array(points)[:, None] + _AROUND)].max())

    def _climb_to(self, altitude_m: float) -> None:
        while abs(above := -self.pose.z - altitude_m) > 1:
            self._do(DOWN if above > 0 else UP)

    def _do(self, action: int) -> None:
        self.actions.append(action)
        self.poses.append(after(self.pose, action))
