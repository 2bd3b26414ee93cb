"""A seeded town: a grid of even blocks, with tall landmarks that their colours name."""

from functools import lru_cache
from itertools import product
from random import Random

import numpy as np

from gela_sim_bridge.city.pilot_plan import PILOT_SCENES, build_pilot_city
from gela_sim_bridge.city.terrain import CELLS, LANDMARK_COLOURS, MATERIALS, ROAD_CELLS, City, Landmark, Lot
from gela_sim_bridge.simulator import CELL_M

BLOCKS = 8  # along each side
BLOCK_CELLS = CELLS // BLOCKS
LANDMARK_KINDS = ("tower", "chimney", "skyscraper", "spire")

_LANDMARK_SHARE = 0.8  # of the blocks on land


@lru_cache(maxsize=64)
def build_city(scene: int) -> City:
    """Builds a city, with the scene's id as the seed."""
    if scene in PILOT_SCENES:
        return build_pilot_city(scene)
    rng = Random(f"city-{scene}")
    heights = np.zeros((CELLS, CELLS), np.float32)
    materials = np.full((CELLS, CELLS), MATERIALS.index("road"), np.uint8)
    river, landmarks = (rng.randrange(2), rng.randrange(1, BLOCKS - 1)), []
    downtown = rng.uniform(2, 5), rng.uniform(2, 5)
    for block in product(range(BLOCKS), repeat=2):
        corner = np.array(block) * BLOCK_CELLS + ROAD_CELLS // 2
        inside = tuple(slice(start, start + BLOCK_CELLS - ROAD_CELLS) for start in corner)
        lot = Lot(heights[inside], materials[inside], rng)
        if block[river[0]] == river[1]:
            lot.cover("water")
            continue
        if rng.random() < 0.25:
            lot.plant_park()
        else:
            lot.build_up(tallest_m=26 if np.hypot(*np.subtract(block, downtown)) < 2.5 else 14)
        if rng.random() < _LANDMARK_SHARE:
            landmarks.append(_raise_landmark(lot, (corner - CELLS // 2) * CELL_M, rng))
    return City(heights, materials, tuple(landmarks))


def _raise_landmark(lot: Lot, corner_m: np.ndarray, rng: Random) -> Landmark:
    """Raises a landmark that stands in a clearing, and is taller than any flight."""
    centre = lot.anywhere(13)
    colour, kind, height = rng.choice(list(LANDMARK_COLOURS)), rng.choice(LANDMARK_KINDS), rng.randrange(44, 62, 2)
    lot.fill(lot.distances(centre) < 15, lot.ground, 0)
    half = {"tower": 3, "chimney": 3, "skyscraper": 4, "spire": 5}[kind]
    if kind == "chimney":
        lot.fill(lot.distances(centre) < half, colour, height)
    else:
        for tier in range(half if kind == "spire" else 1):
            square = tuple(slice(middle - half + tier, middle + half - tier) for middle in centre)
            lot.fill(square, colour, height - (10 * (half - 1 - tier) if kind == "spire" else 0))
    north, east = corner_m + np.array(centre) * CELL_M
    return Landmark(colour, kind, (float(north), float(east)), half * CELL_M, height)
