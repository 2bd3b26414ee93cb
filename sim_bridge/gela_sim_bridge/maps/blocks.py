"""Invented blocks of buildings, for a map that has only streets and places."""

import cv2
import numpy as np

from gela_sim_bridge.city.terrain import MATERIALS, WALLS
from gela_sim_bridge.maps.canvas import Canvas
from gela_sim_bridge.maps.features import StreetLinks
from gela_sim_bridge.simulator import CELL_M

_ROAD_M, _STREET_M = 6.0, 10.0  # from a street's middle to its kerb, and to its buildings
_BLOCK_M = 70.0  # land that is farther from any street is left as grass
_LOT_CELLS = 10
_HEIGHTS_M = np.arange(10, 42, 2, dtype=np.float32)
_PASSAGE_M = 6.0  # from a street's middle, where no real building may stand


def fill_blocks(canvas: Canvas, streets: StreetLinks, mapped: np.ndarray) -> None:
    """Lays the streets, and builds on the paved squares between them, except on those that are `mapped`.

    A street is kept clear even there, since a graph with no heights runs through buildings where it is a tunnel.
    """
    off_street = np.ones(canvas.shape, np.uint8)
    canvas.draw_lines(off_street, streets.nodes[streets.links], CELL_M, 0)
    gaps_m = CELL_M * cv2.distanceTransform(off_street, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    is_free = (canvas.materials == MATERIALS.index("pavement")) & ~mapped
    canvas.build(is_free & (gaps_m > _BLOCK_M), 0, MATERIALS.index("grass"))
    is_block = is_free & (gaps_m > _STREET_M) & (gaps_m <= _BLOCK_M)
    lots = tuple(cells // _LOT_CELLS for cells in np.nonzero(is_block))
    lot_counts = np.array(canvas.shape) // _LOT_CELLS + 1
    rng = np.random.default_rng(0)
    walls = [MATERIALS.index(wall) for wall in WALLS]
    canvas.build(is_block, rng.choice(_HEIGHTS_M, lot_counts)[lots], rng.choice(walls, lot_counts)[lots])

    is_road = np.where(mapped, (gaps_m <= _PASSAGE_M) & (canvas.heights_m > 0), gaps_m <= _ROAD_M)
    canvas.build(is_road, 0, MATERIALS.index("road"))
