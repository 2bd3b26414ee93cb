"""Flights from landmark to landmark. Only sight tells how far to turn and how long to fly."""

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from gela_envs.aerial import actions
from gela_envs.aerial.cities import Recipe
from gela_envs.aerial.cities.stretches import Destination, Flown, Stretch
from gela_sim_bridge.city.terrain import CELLS, MATERIALS, City, Landmark
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M

ALTITUDES_M = (10, 20, 30)
PARKED_M = 2.0  # the camera's height when the drone stands on something

_STAND_OFF_M = 18.0  # a leg ends this far from its landmark's wall
_REACH_M = (65.0, 145.0)  # to the next landmark
_TURN_DEG = (60.0, 140.0)  # between legs
_CLEARANCE_M = 4.0  # below and to each side
_FORESIGHT = 5  # moves
_ON_COURSE_RAD = math.radians(10)
_RIVAL_M, _RIVAL_RAD = 200.0, math.radians(30)  # a twin nearer than this, and this near the turn's sweep, misleads
_DETOUR = 1.2  # a route is at least this much longer than the straight line, unless it is a short one
_FAR_M = 60.0  # from start to goal, so that stopping at once is far from a success
_AROUND = np.array([(north, east) for north in (-1, 0, 1) for east in (-1, 0, 1)]) * _CLEARANCE_M


def plan_route(city: City, recipe: Recipe, rng: Random) -> Flown:
    """Take off from open ground, fly the legs, and land. The final STOP is left to the caller."""
    while True:
        legs = rng.randint(*recipe.legs)
        parked = Flown([_parking_place(city, rng)], [], [], landing="beside")
        for route in _routes(city, parked, legs, recipe.late_climbs, rng):
            end, flown_m = route.poses[-1], route.actions.count(actions.FORWARD) * actions.STEP_M
            straight_m, ground_m = end.ground_distance(route.poses[0]), city.heights_m[city.cells(end[:2] + _AROUND)]
            long_enough = flown_m >= max(recipe.shortest_m, _DETOUR * straight_m if legs > 2 else 0)
            if long_enough and straight_m > _FAR_M and np.ptp(ground_m) == 0:
                return _flown_on(route, _climb(end, float(ground_m[0]) + PARKED_M))


def _routes(city: City, begun: Flown, legs: int, late_climbs: float, rng: Random) -> Iterator[Flown]:
    """Yields every way to finish a route, in random order."""
    if len(begun.stretches) == legs:
        yield begun
        return
    here = begun.poses[-1]
    near = [mark for mark in city.landmarks if _REACH_M[0] <= here.ground_distance(mark.centre) <= _REACH_M[1]]
    for landmark in rng.sample(near, len(near)):
        if longer := _with_leg(city, begun, landmark, late_climbs, rng):
            yield from _routes(city, longer, legs, late_climbs, rng)


def _parking_place(city: City, rng: Random) -> Pose:
    edge_m = CELLS * CELL_M / 2 - 20
    while True:
        north, east = (round(rng.uniform(-edge_m, edge_m), 2) for _ in range(2))
        around = city.cells(np.array([north, east]) + _AROUND)
        if not city.heights_m[around].any() and MATERIALS.index("water") not in city.materials[around]:
            return Pose(north, east, -PARKED_M, round(rng.uniform(-math.pi, math.pi), 4))


def _with_leg(city: City, route: Flown, landmark: Landmark, late_climbs: float, rng: Random) -> Flown | None:
    start = route.poses[-1]
    turn, place = start.bearing(landmark.centre), Destination.of(landmark)._replace(colour_suffices=True)
    least, most = _TURN_DEG if route.stretches else (25.0, 165.0)
    if not least <= abs(math.degrees(turn)) <= most or any(place in leg.places for leg in route.stretches):
        return None
    rivals = [other for other in city.landmarks if other.colour == landmark.colour and other is not landmark]
    if any(_misleads(start, turn, rival) for rival in rivals):
        return None
    turning, flying = _fly_to(start, landmark)
    track = np.array([pose[:2] for pose in actions.poses_along(start, turning + flying)[len(turning) :]])
    track = np.concatenate([track, (track[1:] + track[:-1]) / 2])
    needed_m = city.heights_m[city.cells(track[:, None] + _AROUND)].max(axis=1) + _CLEARANCE_M
    if not (safe := [altitude for altitude in ALTITUDES_M if altitude >= needed_m.max()]):
        return None
    altitude = safe[0] if rng.random() < 0.7 else rng.choice(safe)
    if late_climbs and safe[0] > ALTITUDES_M[0] and rng.random() < late_climbs:
        altitude = rng.choice([each for each in ALTITUDES_M if each < safe[0]])
        flying = _with_climbs(flying, np.maximum(needed_m[1 : len(flying) + 1], needed_m[len(flying) + 1 :]), altitude)
    climbing, over = _climb(start, altitude), MATERIALS[np.bincount(city.materials[city.cells(track)]).argmax()]
    first = len(route.actions) + len(climbing) + len(turning)
    leg = Stretch("to", (place,), math.degrees(turn), altitude + start.z, altitude, over, (first, first + len(flying)))
    return _flown_on(route, climbing + turning + flying)._replace(stretches=[*route.stretches, leg])


def _flown_on(route: Flown, moves: list[int]) -> Flown:
    poses = route.poses[:-1] + actions.poses_along(route.poses[-1], moves)
    return route._replace(poses=poses, actions=route.actions + moves)


def _with_climbs(moves: list[int], needed_m: np.ndarray, altitude_m: float) -> list[int]:
    """Returns the moves with climbs put in. `needed_m` is each move's height, which is reached a few moves before."""
    flown: list[int] = []
    for number, move in enumerate(moves):
        climbs = max(math.ceil((needed_m[number : number + _FORESIGHT].max() - altitude_m) / actions.CLIMB_M), 0)
        flown, altitude_m = [*flown, *[actions.UP] * climbs, move], altitude_m + climbs * actions.CLIMB_M
    return flown


def _misleads(pose: Pose, turn_rad: float, rival: Landmark) -> bool:
    in_sweep = abs(pose.moved(turn_rad=turn_rad / 2).bearing(rival.centre)) < abs(turn_rad) / 2 + _RIVAL_RAD
    return in_sweep and pose.ground_distance(rival.centre) < _RIVAL_M


def _fly_to(pose: Pose, landmark: Landmark) -> tuple[list[int], list[int]]:
    """Returns the first turn's moves, and the rest. Drift is mended by a turn when far, and a sidestep when near."""
    moves: list[int] = []
    while (distance := pose.ground_distance(landmark.centre)) > landmark.half_width_m + _STAND_OFF_M:
        off = pose.bearing(landmark.centre)
        if abs(off) <= _ON_COURSE_RAD:
            moves.append(actions.FORWARD)
        elif distance > 35:
            moves.append(actions.TURN_RIGHT if off > 0 else actions.TURN_LEFT)
        else:
            moves.append(actions.MOVE_RIGHT if off > 0 else actions.MOVE_LEFT)
        pose = actions.after(pose, moves[-1])
    return moves[: moves.index(actions.FORWARD)], moves[moves.index(actions.FORWARD) :]


def _climb(pose: Pose, altitude_m: float) -> list[int]:
    steps = round((altitude_m + pose.z) / actions.CLIMB_M)
    return [actions.UP if steps > 0 else actions.DOWN] * abs(steps)
