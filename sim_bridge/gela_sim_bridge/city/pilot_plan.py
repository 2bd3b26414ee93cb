"""The pilots' cities: uneven blocks, a river with bridges, light and shadow, and many landmarks of few colours."""

import math
from itertools import pairwise, product
from random import Random

import numpy as np

from gela_sim_bridge.city.terrain import CELLS, MATERIALS, PAINTS, ROAD_CELLS, City, Landmark, Light, Lot, Streets
from gela_sim_bridge.simulator import CELL_M

PILOT_SCENES = range(700_000, 701_000)

# Half the width in cells, and the heights that it may have in metres.
KINDS = {
    "tower": (2, (36, 40, 44)),
    "dome": (6, (12, 14)),
    "pyramid": (6, (22, 24)),
    "warehouse": (7, (6, 8)),
    "building": (4, (20, 22, 24)),
    "tank": (3, (10, 12)),
}
FLAT_ROOFED = ("warehouse", "building", "tank")

_BLOCKS = 9  # along each side
_HALF_ROAD = ROAD_CELLS // 2
_OWN_COLOUR_SHARE = 0.5  # of a district's landmarks, so that neighbours often look alike


def build_pilot_city(scene: int) -> City:
    rng = Random(f"pilot-city-{scene}")
    heights = np.zeros((CELLS, CELLS), np.float32)
    materials = np.full((CELLS, CELLS), MATERIALS.index("road"), np.uint8)
    lines, axis, river = (_road_lines(rng), _road_lines(rng)), rng.randrange(2), rng.randrange(3, _BLOCKS - 3)
    districts = {(north, east): rng.choice(list(PAINTS)) for north, east in product(range(3), repeat=2)}
    landmarks: list[Landmark] = []
    for block in product(range(_BLOCKS), repeat=2):
        inside = tuple(
            slice(line[at] + _HALF_ROAD, line[at + 1] - _HALF_ROAD) for line, at in zip(lines, block, strict=True)
        )
        lot = Lot(heights[inside], materials[inside], rng)
        if block[axis] == river:
            lot.cover("grass")
            continue
        if rng.random() < 0.3:
            lot.plant_park()
        else:
            lot.build_up(tallest_m=rng.choice((8, 12, 16)))
        corner_m = (np.array([each.start for each in inside]) - CELLS // 2) * CELL_M
        landmarks += _raise_landmarks(lot, corner_m, districts[block[0] // 3, block[1] // 3], rng)
    _mark_crossings(materials, lines)
    middle = (lines[axis][river] + lines[axis][river + 1]) // 2
    _dig_river(heights.T if axis else heights, materials.T if axis else materials, middle, lines[1 - axis], rng)
    north, east = (tuple((at - CELLS // 2) * CELL_M for at in line[1:-1]) for line in lines)
    sun_rad, streets = rng.uniform(0, math.tau), Streets((north, east), axis, (middle - CELLS // 2) * CELL_M)
    shadows = _shadows(heights, sun_rad, slope=rng.uniform(0.6, 2.0))
    return City(heights, materials, tuple(landmarks), _light(sun_rad, rng), shadows, streets)


def _road_lines(rng: Random) -> list[int]:
    """Returns where the roads run along one axis. The first and the last are the town's rim."""
    return [0, *(round(at * CELLS / _BLOCKS) + rng.randint(-2, 2) for at in range(1, _BLOCKS)), CELLS]


def _raise_landmarks(lot: Lot, corner_m: np.ndarray, district_colour: str, rng: Random) -> list[Landmark]:
    """Raises up to two landmarks in a lot, each on a lawn."""
    places: dict[tuple[int, int], str] = {}
    for _ in range(3):
        kind = rng.choice(list(KINDS))
        centre = lot.anywhere(KINDS[kind][0] + 1)
        apart = (math.dist(centre, other) > KINDS[kind][0] + KINDS[its][0] + 8 for other, its in places.items())
        if len(places) < 2 and all(apart):
            places[centre] = kind
    for centre, kind in places.items():
        lot.fill(lot.distances(centre, np.inf) < KINDS[kind][0] + 4, "grass", 0)
    raised = []
    for centre, kind in places.items():
        colour = district_colour if rng.random() < _OWN_COLOUR_SHARE else rng.choice(list(PAINTS))
        half, height_m = KINDS[kind][0], rng.choice(KINDS[kind][1])
        out = lot.distances(centre, 2 if kind in ("dome", "tank") else np.inf) / half
        within = out[out < 1]
        shares = np.sqrt(1 - within**2) if kind == "dome" else 1 - within if kind == "pyramid" else 1 + 0 * within
        lot.fill(out < 1, f"{colour} paint", np.ceil(shares / shares.max() * height_m / CELL_M) * CELL_M)
        north, east = (corner_m + np.array(centre) * CELL_M).tolist()
        raised.append(Landmark(colour, kind, (north, east), half * CELL_M, height_m))
    return raised


def _mark_crossings(materials: np.ndarray, lines: tuple[list[int], list[int]]) -> None:
    """Paints a zebra crossing on each arm of every junction."""
    for north, east in product(lines[0][1:-1], lines[1][1:-1]):
        for grid, along, across in ((materials, north, east), (materials.T, east, north)):
            for first in (along - _HALF_ROAD - 2, along + _HALF_ROAD):
                grid[first : first + 2, across - _HALF_ROAD : across + _HALF_ROAD : 2] = MATERIALS.index("marking")


def _dig_river(heights: np.ndarray, materials: np.ndarray, middle: int, roads: list[int], rng: Random) -> None:
    """Digs a river along the second axis. It bends between the bridges, and passes under each at its middle."""
    for first, last in pairwise(roads):
        bend = rng.uniform(-3, 3)
        for along in range(first, last):
            centre = middle + round(bend * math.sin(math.pi * (along - first) / (last - first)))
            materials[centre - 7 : centre + 7, along] = MATERIALS.index("water")
    for road in roads[1:-1]:
        deck = np.s_[middle - 8 : middle + 8, road - _HALF_ROAD : road + _HALF_ROAD]
        heights[deck], materials[deck] = CELL_M, MATERIALS.index("bridge")


def _shadows(heights: np.ndarray, sun_rad: float, slope: float) -> np.ndarray:
    shadows = np.zeros_like(heights)
    for cells in range(1, round(heights.max() / slope / CELL_M) + 1):
        away = -round(cells * math.cos(sun_rad)), -round(cells * math.sin(sun_rad))
        shadows = np.maximum(shadows, np.roll(heights, away, (0, 1)) - np.float32(cells * CELL_M * slope))
    return shadows


def _light(sun_rad: float, rng: Random) -> Light:
    """Draws a city's light, from a dim, warm evening to a bright, cold noon."""
    level, warmth, mist = rng.uniform(0.6, 1.05), rng.uniform(-0.06, 0.1), rng.uniform(190, 235)
    south, north, west, east = (0.82 + 0.16 * math.cos(sun_rad - math.radians(at)) for at in (180, 0, 270, 90))
    return Light(
        haze=(mist * (1 + 0.6 * warmth), mist, mist * (1 - 0.6 * warmth)),
        tint=(level * (1 + warmth), level, level * (1 - warmth)),
        walls=(south, north, west, east),
        range_m=rng.uniform(200, 300),
        grain=rng.uniform(0.15, 0.3),
    )
