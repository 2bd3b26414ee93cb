"""An invented town with generated directions, which is written in map2seq's formats and read by the real loader."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from pathlib import Path
from random import Random

import numpy as np

from gela_core.cache import cached
from gela_core.files import write_lines
from gela_envs.aerial.map2seq.files import Map2SeqFiles, RouteRecord
from gela_envs.aerial.map2seq.scene import scene_folder
from gela_sim_bridge.maps.features import Extent, along
from gela_sim_bridge.maps.scene import open_scene

_VERSION = 2
_ROUTES = {"train": 240, "dev": 40, "test": 40}  # the last two are in the south, and train in the north
_FRAME = Extent(0.0, -30.0, 0, 0)  # in the open sea
_STREETS, _AVENUES = 14, 6
_GRID_RAD = math.radians(20)
_OWNERS = "Alder Birch Cedar Comet Copper Falcon Harbor Juniper Lantern Maple Meadow Otter Pepper Raven Saffron Willow"
_TRADES = {
    "Bank": {"amenity": "bank"},
    "Cafe": {"amenity": "cafe"},
    "Pizza": {"amenity": "restaurant", "cuisine": "pizza"},
    "Tavern": {"amenity": "pub"},
    "Pharmacy": {"amenity": "pharmacy"},
    "Books": {"shop": "books"},
    "Market": {"shop": "supermarket"},
    "Hotel": {"tourism": "hotel"},
    "Park": {"leisure": "park"},
}
_Point = tuple[float, float]


def built_in_folder() -> Path:
    """Returns the town's data folder, which is generated on first use."""
    return cached("town", _VERSION, _write_town)


def _write_town(folder: Path) -> None:
    rng = Random("town")
    norths = np.cumsum([rng.uniform(70, 100) for _ in range(_STREETS)]).tolist()
    easts = np.cumsum([rng.uniform(100, 170) for _ in range(_AVENUES)]).tolist()
    blocks = [((south, east), (north, east)) for (south, north), east in product(pairwise(norths), easts)]
    blocks += [((north, west), (north, east)) for north, (west, east) in product(norths, pairwise(easts))]
    lines = [along(np.array(ends), 10.0).round(3) for ends in blocks if rng.random() < 0.92]
    _write_graph(folder, lines)
    lights = [(corner, {"highway": "traffic_signals"}) for corner in product(norths, easts) if rng.random() < 0.8]
    places = [*lights, *(place for line in lines for place in _shops(line, rng))]
    rows = [f"{number},{_degrees(point)},{json.dumps(tags)}" for number, (point, tags) in enumerate(places)]
    _write(folder / "osm/graph/pois.txt", rows)
    _write(folder / "osm/graph/poi_links.txt", [])
    _write_routes(Map2SeqFiles(folder), rng)


def _write_graph(folder: Path, lines: list[np.ndarray]) -> None:
    panoids: dict[_Point, str] = {}
    links = []
    for line in lines:
        for start, end in pairwise(map(tuple, line.tolist())):
            heading = round(math.degrees(math.atan2(end[1] - start[1], end[0] - start[0]) + _GRID_RAD))
            first, second = (panoids.setdefault(point, f"node{len(panoids)}") for point in (start, end))
            links += [f"{first},{heading},{second}", f"{second},{heading + 180},{first}"]
    _write(folder / "graph/nodes.txt", [f"{panoid},0,{_degrees(point)}" for point, panoid in panoids.items()])
    _write(folder / "graph/links.txt", links)


def _shops(line: np.ndarray, rng: Random) -> Iterator[tuple[_Point, dict[str, str]]]:
    across = np.abs(np.sign(line[-1] - line[0]))[::-1]
    for point in rng.sample(line[2:-2].tolist(), rng.randint(0, 3)):
        trade = rng.choice(list(_TRADES))
        north, east = (point + rng.choice((-15, 15)) * across).tolist()
        yield (north, east), {"name": f"{rng.choice(_OWNERS.split())} {trade}", **_TRADES[trade]}


def _write_routes(files: Map2SeqFiles, rng: Random) -> None:
    from gela_envs.aerial.streets.directions import describe  # slow to import
    from gela_envs.aerial.streets.flights import Streetscape
    from gela_envs.aerial.streets.generating import random_flights

    streets = Streetscape(open_scene(scene_folder(files)))
    panoids = list(files.nodes()[0])
    norths_m = streets.graph.nodes[:, 0]
    is_south = norths_m < np.quantile(norths_m, 0.35)
    for split, count in _ROUTES.items():
        records = []
        for number, flight in enumerate(random_flights(streets, is_south != (split == "train"), count, rng)):
            text, _ = describe(flight, rng)
            heading = round(math.degrees(flight.poses[0].yaw)) % 360
            records.append(RouteRecord(f"{split}-{number}", text, [panoids[node] for node in flight.nodes], heading))
        write_lines(files.folder / f"data/{split}.json", records)


def _degrees(point: _Point) -> str:
    turned = complex(*point) * complex(math.cos(_GRID_RAD), math.sin(_GRID_RAD))
    latitude, longitude = _FRAME.degrees(np.array([turned.real, turned.imag])).tolist()
    return f"{latitude:.6f},{longitude:.6f}"


def _write(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
