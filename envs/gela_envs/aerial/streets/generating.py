"""New episodes in a scene: random routes, each told in several ways."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from gela_core.errors import InputError
from gela_envs.aerial.streets.directions import describe
from gela_envs.aerial.streets.flights import StreetFlight, Streetscape
from gela_envs.aerial.streets.graph import random_route

_MOST_FAILURES = 200  # in a row
_CLEARANCE_M = 1.2  # covers the camera's mount and the collision rule's 0.4 m
_AROUND = _CLEARANCE_M * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])


def random_flights(streets: Streetscape, allowed: np.ndarray, count: int, rng: Random) -> Iterator[StreetFlight]:
    """Yields flights that keep to the nodes where `allowed` is true, and that hit nothing."""
    lengths_m = streets.graph.only(allowed)
    starts = np.flatnonzero(allowed & ~streets.graph.is_junction).tolist()
    failures = 0
    while count:
        if failures == _MOST_FAILURES or not starts:
            raise InputError("The scene has too few clear streets for routes. Make one of a larger area.")
        nodes = random_route(lengths_m, rng.choice(starts), rng)
        if nodes and _is_clear(flight := StreetFlight(streets, nodes)):
            count -= 1
            failures = 0
            yield flight
        else:
            failures += 1


def intricate_flights(flights: Iterator[StreetFlight], among: int) -> Iterator[StreetFlight]:
    """Yields, of each few flights, the one that has the most turns and the most junctions with no light or two."""

    def intricacy(flight: StreetFlight) -> int:
        return sum(bool(each.turn) + each.is_double + (not each.has_light) for each in flight.junctions)

    while some := list(islice(flights, among)):
        yield max(some, key=intricacy)


def told_episodes(flight: StreetFlight, flight_id: str, tellings: int) -> Iterator[dict[str, Any]]:
    rng = Random(str(flight.nodes))
    for number in range(tellings):
        yield flight.record(f"{flight_id}_{number}", flight_id, *describe(flight, rng))


def _is_clear(flight: StreetFlight) -> bool:
    """Whether there is room at each of its poses, and halfway between them."""
    city = flight.streets.scene.city
    poses = np.array(flight.poses)
    points = np.concatenate([poses, (poses[1:] + poses[:-1]) / 2])
    squares = city.cells(points[:, None, :2] + _AROUND)
    up_m = -points[:, 2:3]
    return not ((city.near_ground.undersides_m[squares] <= up_m) & (up_m < city.heights_m[squares])).any()
