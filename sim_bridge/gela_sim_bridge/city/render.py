"""Ray casting. The camera is level, so one walk over the ground, from near to far, fills a whole image column."""

import math

import numpy as np
from numba import njit

from gela_sim_bridge.city.plan import CELLS, LANDMARK_COLOURS, MATERIALS, PALETTE, City
from gela_sim_bridge.occupancy import CELL_M
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, FIELD_OF_VIEW_DEG, Frame

SKY_DEPTH_M = 16000.0  # as in Unreal, the sky is far but finite

_RANGE_M = 260.0  # where the haze hides everything
_HAZE = (204.0, 214.0, 226.0)
_GRASS, _FIRST_WALL = MATERIALS.index("grass"), MATERIALS.index("brick")
_FIRST_LANDMARK = len(MATERIALS) - len(LANDMARK_COLOURS)


def render(city: City, pose: Pose, width: int, height: int) -> Frame:
    """What the camera of a drone at `pose` sees. From inside anything solid, that is one colour at depth 0."""
    frame = Frame(np.empty((height, width, 3), np.uint8), np.empty((height, width), np.float32))
    _cast(city.heights_m, city.materials, PALETTE, *pose.moved(CAMERA_AHEAD_M), focal_length(width), *frame)
    return frame


def focal_length(width: int) -> float:
    return width / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)


@njit(cache=True, nogil=True, error_model="numpy")
def _cast(
    heights: np.ndarray,
    materials: np.ndarray,
    palette: np.ndarray,
    x: float,
    y: float,
    z: float,
    yaw: float,
    focal: float,
    rgb: np.ndarray,
    depth: np.ndarray,
) -> None:
    """Distances `near` and `far` run along the optical axis, and a row's ray climbs by its slope for each metre."""
    rows, columns = depth.shape
    slopes, altitude = (rows / 2 - 0.5 - np.arange(rows)) / focal, -z
    north, east = min(max(x / CELL_M + CELLS / 2, -1e6), 1e6), min(max(y / CELL_M + CELLS / 2, -1e6), 1e6)
    for column in range(columns):
        side = (column + 0.5 - columns / 2) / focal
        step_i, span_i, next_i = _axis(north, math.cos(yaw) - side * math.sin(yaw))
        step_j, span_j, next_j = _axis(east, math.sin(yaw) + side * math.cos(yaw))
        i, j, row, near, light = math.floor(north), math.floor(east), rows - 1, 0.0, 0.8
        stretch = math.sqrt(1 + side * side)
        while row >= 0 and near * stretch < _RANGE_M:
            far, in_town = min(next_i, next_j), 0 <= i < CELLS and 0 <= j < CELLS
            top, material = (heights[i, j], materials[i, j]) if in_town else (np.float32(0), np.uint8(_GRASS))
            while row >= 0 and altitude + slopes[row] * near < top:
                windows = _FIRST_WALL <= material < _FIRST_LANDMARK and (altitude + slopes[row] * near) % 4 > 2.5
                _paint(rgb[row, column], palette[material], light * (0.8 if windows else 1.0), near * stretch)
                depth[row, column] = near * math.sqrt(stretch * stretch + slopes[row] * slopes[row])
                row -= 1
            while row >= 0 and altitude + slopes[row] * far < top:
                distance = (top - altitude) / slopes[row]
                _paint(rgb[row, column], palette[material], 1.0, distance * stretch)
                depth[row, column] = distance * math.sqrt(stretch * stretch + slopes[row] * slopes[row])
                row -= 1
            if next_i < next_j:
                i, next_i, light = i + step_i, next_i + span_i, 0.9
            else:
                j, next_j, light = j + step_j, next_j + span_j, 0.78
            near = far
        for sky in range(row + 1):
            blue = min(max(slopes[sky], 0.0), 1.0)
            for channel, drop in enumerate((50.0, 28.0, 0.0)):
                rgb[sky, column, channel] = _HAZE[channel] - drop * blue
            depth[sky, column] = SKY_DEPTH_M


@njit(cache=True, error_model="numpy")
def _axis(start: float, rate: float) -> tuple[int, float, float]:
    """Along one axis of the grid: the step, the distance between grid lines, and the distance to the first."""
    span = CELL_M / max(abs(rate), 1e-12)
    return (1, span, (1 - start % 1) * span) if rate >= 0 else (-1, span, start % 1 * span)


@njit(cache=True, inline="always")
def _paint(pixel: np.ndarray, colour: np.ndarray, light: float, distance_m: float) -> None:
    haze = min(distance_m / _RANGE_M, 1.0) ** 3
    for channel in range(3):
        pixel[channel] = colour[channel] * light * (1 - haze) + _HAZE[channel] * haze
