"""Flights like those of AerialVLN's pilots, who overshoot, drift, sidestep, and rise and sink with what lies ahead."""

import math
from random import Random
from typing import Any

import numpy as np

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_LEFT, MOVE_RIGHT, STEP_M, TURN_LEFT, TURN_RIGHT, UP, after
from gela_envs.aerial.cities.pilot_routes import Aim, PilotView
from gela_envs.aerial.cities.routes import PARKED_M
from gela_envs.aerial.cities.stretches import Flown, Stretch
from gela_sim_bridge.city.pilot_plan import FLAT_ROOFED
from gela_sim_bridge.city.terrain import MATERIALS, City
from gela_sim_bridge.pose import Pose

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
