"""A city from above."""

from pathlib import Path

import numpy as np

from gela_core.files import replacing
from gela_sim_bridge.city.terrain import MATERIALS, City
from gela_sim_bridge.maps.scene import MapScene
from gela_sim_bridge.simulator import CELL_M

_LONG_SIDE_IN, _LEAST_DPI = 12.0, 120


def from_above(city: City) -> np.ndarray:
    """Returns a pixel for each square, in RGB, with north at the top. Higher roofs are lighter.

    Shop fronts show through the roofs above them.
    """
    lowest = city.near_ground
    has_front = (lowest.undersides_m == 0) & (lowest.materials >= len(MATERIALS)) & (lowest.materials != city.materials)
    light = 0.75 + np.minimum(city.heights_m, 80) / 160
    colours = city.palette[city.materials] * light[..., None]
    colours[has_front] = city.palette[lowest.materials[has_front]]
    return colours[::-1].clip(0, 255).astype(np.uint8)


def _relief(city: City) -> np.ndarray:
    """Returns a light for each square, which darkens those that a higher one stands south or west of."""
    heights_m = city.heights_m
    is_shaded = (np.roll(heights_m, 1, axis=0) > heights_m) | (np.roll(heights_m, 1, axis=1) > heights_m)
    return np.where(is_shaded, np.float32(0.75), np.float32(1.3))


def draw_scene(scene: MapScene, path: Path) -> None:
    """Writes a picture of a scene, with its axes in metres, and with the credit for its map."""
    from matplotlib.figure import Figure  # slow to import

    pixels = from_above(scene.city) * _relief(scene.city)[::-1, :, None]
    pixels = pixels.clip(0, 255).astype(np.uint8)
    rows, columns, _ = pixels.shape
    inches = _LONG_SIDE_IN / max(rows, columns)  # of a square
    figure = Figure((max(columns * inches, 5) + 1, max(rows * inches, 2) + 1), layout="constrained")
    axes = figure.subplots()
    north_m, east_m = rows * CELL_M / 2, columns * CELL_M / 2
    axes.imshow(pixels, extent=(-east_m, east_m, -north_m, north_m))
    axes.plot(*scene.lights.T[::-1], "o", color="gold", markeredgecolor="black", markersize=4)
    axes.set(xlabel="y: metres east", ylabel="x: metres north")
    axes.set_title(f"Scene {scene.number}. Dots are traffic lights.", loc="left")
    axes.set_title(scene.credit, loc="right", fontsize="medium")
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=max(_LEAST_DPI, 1 / inches))
