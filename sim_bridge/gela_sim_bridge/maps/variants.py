"""A scene's variants, for training: the same streets and places, mirrored or squeezed, with other wall colours.

A drone that only ever sees one town learns its views by heart, and meets only that town's blocks and angles.
"""

import math
from dataclasses import replace

import numpy as np

from gela_sim_bridge.city.terrain import MATERIALS, WALLS, City, Lowest
from gela_sim_bridge.simulator import CELL_M

_SQUEEZE = 0.7
_MIRROR = np.diag([1.0, -1.0])


def _squeezing(bearing_deg: float) -> np.ndarray:
    way = np.array([math.cos(math.radians(bearing_deg)), math.sin(math.radians(bearing_deg))])
    return np.eye(2) - (1 - _SQUEEZE) * np.outer(way, way)


# What each does to a row of north and east. The squeezes are 45° apart, so that one or both slant any grid.
VARIANTS = (np.eye(2), _MIRROR, _squeezing(120), _squeezing(75) @ _MIRROR)
MIRRORED = 1


def varied_city(city: City, variant: int, lights: np.ndarray) -> City:
    """`lights` are points whose squares must not be lost, as some are in a squeeze."""
    import cv2  # slow to import

    change = VARIANTS[variant]
    shape = np.array(city.heights_m.shape)
    new_shape = 2 * np.ceil(shape / 2 @ np.abs(change)).astype(int)
    back = np.linalg.inv(change)
    sources = np.column_stack([back.T, (shape - 1) / 2 - (new_shape - 1) / 2 @ back])  # of each new row and column
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    layers = city.heights_m, city.materials, *city.near_ground
    new_layers = [
        cv2.warpAffine(layer, sources[::-1, [1, 0, 2]], new_shape[::-1].tolist(), None, flags, cv2.BORDER_REPLICATE)
        for layer in layers
    ]
    heights_m, materials, *lowest = new_layers

    walls = [MATERIALS.index(wall) for wall in WALLS]
    palette = city.palette.copy()
    palette[walls] = city.palette[np.roll(walls, variant)]
    varied = replace(city, heights_m=heights_m, materials=materials, lowest=Lowest(*lowest), palette=palette)

    middles = (np.floor(lights / CELL_M) + 0.5) * CELL_M
    for layer, new_layer in zip(layers, new_layers, strict=True):
        new_layer[varied.cells(middles @ change)] = layer[city.cells(lights)]
    return varied
