"""Ray casting. For a level camera, one walk over the ground, from near to far, fills a whole image column."""

import math

import numpy as np
from numba import njit

from gela_sim_bridge.city.terrain import BASE_M, MATERIALS, WALLS, City, Light, Lowest
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, CELL_M, Frame, focal_length

SKY_DEPTH_M = 16000.0  # as in Unreal, the sky is far but finite

_GRASS, _FIRST_WALL, _WALLS = MATERIALS.index("grass"), MATERIALS.index("brick"), len(WALLS)
_OWN_WALLS = len(MATERIALS)  # the first material that only its own city has
_UNDERNEATH = 0.6  # the light on an underside
_SHADE = 0.7  # the light that a shadow leaves
# Heights, materials, shadows and the palette come first.
_Scenery = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Light, Lowest]


def render(city: City, pose: Pose, width: int, height: int) -> Frame:
    """What the benchmark's camera sees from a drone at `pose`. From inside anything solid, one colour at depth 0."""
    return render_from(city, pose.moved(CAMERA_AHEAD_M), width, height, focal_length(width))


def render_from(city: City, lens: Pose, width: int, height: int, focal: float) -> Frame:
    """Renders the frame of any level camera. `focal` is in pixels."""
    frame = Frame(np.empty((height, width, 3), np.uint8), np.full((height, width), SKY_DEPTH_M, np.float32))
    _cast(_scenery(city), *lens, focal, *frame)
    return frame


def render_rays(city: City, position: tuple[float, float, float], rays: np.ndarray) -> Frame:
    """Renders a tilted camera's frame, a pixel at a time. `rays` is (height, width, 3): north, east, down."""
    frame = Frame(np.empty(rays.shape, np.uint8), np.full(rays.shape[:2], SKY_DEPTH_M, np.float32))
    _cast_each(_scenery(city), *position, rays, *frame)
    return frame


def _scenery(city: City) -> _Scenery:
    shadows_m = city.heights_m if city.shadows_m is None else city.shadows_m  # only textured cities show them
    return city.heights_m, city.materials, shadows_m, city.palette, city.light, city.near_ground


@njit(cache=True, nogil=True, error_model="numpy")
def _cast(
    scenery: _Scenery, x: float, y: float, z: float, yaw: float, focal: float, rgb: np.ndarray, depth: np.ndarray
) -> None:
    rows, columns = depth.shape
    slopes = (rows / 2 - 0.5 - np.arange(rows)) / focal
    for column in range(columns):
        side = (column + 0.5 - columns / 2) / focal
        way = math.cos(yaw) - side * math.sin(yaw), math.sin(yaw) + side * math.cos(yaw), math.sqrt(1 + side * side)
        _walk(scenery, (x, y, -z), way, slopes, (0, rows - 1, column), rgb, depth)


@njit(cache=True, nogil=True, error_model="numpy")
def _cast_each(
    scenery: _Scenery, x: float, y: float, z: float, rays: np.ndarray, rgb: np.ndarray, depth: np.ndarray
) -> None:
    slopes = np.empty(len(rays))
    for row, column in np.ndindex(depth.shape):
        north, east, down = rays[row, column]
        bearing = math.atan2(east, north)
        way, slopes[row] = (math.cos(bearing), math.sin(bearing), 1.0), -down / max(math.hypot(north, east), 1e-9)
        _walk(scenery, (x, y, -z), way, slopes, (row, row, column), rgb, depth)


@njit(cache=True, inline="always")
def _walk(
    scenery: _Scenery,
    origin: tuple[float, float, float],
    way: tuple[float, float, float],
    slopes: np.ndarray,
    pixels: tuple[int, int, int],
    rgb: np.ndarray,
    depth: np.ndarray,
) -> None:
    """Fill some `pixels`: from a first row to a last, in one column.

    Distances `near` and `far` run along the optical axis. For each metre of that, the rays cover `way` (north, east and
    its length), and each row's climbs by its slope. A pixel that is nearer than the sky shows something that hangs.
    """
    heights, materials, shadows, palette, light, (undersides, bases) = scenery
    long, wide = heights.shape
    (x, y, altitude), (to_north, to_east, stretch), (first, row, column) = origin, way, pixels
    north, east = min(max(x / CELL_M + long // 2, -1e6), 1e6), min(max(y / CELL_M + wide // 2, -1e6), 1e6)
    (step_i, span_i, next_i), (step_j, span_j, next_j) = _axis(north, to_north), _axis(east, to_east)
    i, j, near, on_wall = math.floor(north), math.floor(east), 0.0, 0.8
    while row >= first and near * stretch < light.range_m:
        far, in_town = min(next_i, next_j), 0 <= i < long and 0 <= j < wide
        top, material = (heights[i, j], materials[i, j]) if in_town else (np.float32(0), np.uint8(_GRASS))
        if top > 0 and undersides[i, j] > 0:
            for above in range(first, row + 1):
                distance = _meets(altitude, slopes[above], near, far, undersides[i, j], float(top))
                if distance < far and depth[above, column] == SKY_DEPTH_M:
                    on_flat = _UNDERNEATH if slopes[above] > 0 else 1.0
                    lit = on_wall if distance == near else on_flat
                    _paint(rgb[above, column], palette[material], lit, distance * stretch, light)
                    depth[above, column] = distance * math.sqrt(stretch * stretch + slopes[above] * slopes[above])
            top, material = np.float32(0), bases[i, j]
        while row >= first and altitude + slopes[row] * near < top:
            up = altitude + slopes[row] * near
            wall = bases[i, j] if in_town and up < BASE_M else material
            has_windows = _FIRST_WALL <= wall < _FIRST_WALL + _WALLS or wall >= _OWN_WALLS
            lit = on_wall * (0.8 if has_windows and up % 4 > 2.5 else 1.0)
            if light.grain:
                lit *= _texture(x + to_north * (near + 0.01), y + to_east * (near + 0.01), up, light.grain)
            if depth[row, column] == SKY_DEPTH_M:
                _paint(rgb[row, column], palette[wall], lit, near * stretch, light)
                depth[row, column] = near * math.sqrt(stretch * stretch + slopes[row] * slopes[row])
            row -= 1
        while row >= first and altitude + slopes[row] * far < top:
            distance, lit = (top - altitude) / slopes[row], 1.0
            if light.grain:
                lit = _texture(x + to_north * distance, y + to_east * distance, float(top), light.grain)
                lit *= _SHADE if in_town and shadows[i, j] > top else 1.0
            if depth[row, column] == SKY_DEPTH_M:
                _paint(rgb[row, column], palette[material], lit, distance * stretch, light)
                depth[row, column] = distance * math.sqrt(stretch * stretch + slopes[row] * slopes[row])
            row -= 1
        if next_i < next_j:
            i, next_i, on_wall = i + step_i, next_i + span_i, light.walls[0] if step_i > 0 else light.walls[1]
        else:
            j, next_j, on_wall = j + step_j, next_j + span_j, light.walls[2] if step_j > 0 else light.walls[3]
        near = far
    for sky in range(first, row + 1):
        blue = min(max(slopes[sky], 0.0), 1.0)
        if depth[sky, column] == SKY_DEPTH_M:
            for channel, drop in enumerate((50.0, 28.0, 0.0)):
                rgb[sky, column, channel] = light.haze[channel] - drop * blue


@njit(cache=True, inline="always")
def _meets(altitude: float, slope: float, near: float, far: float, underside: float, top: float) -> float:
    """Returns the distance at which a ray meets what hangs over a square, or `far` if it passes."""
    entering, leaving = altitude + slope * near, altitude + slope * far
    if underside <= entering < top:
        return near
    if entering < underside <= leaving:
        return (underside - altitude) / slope
    if leaving < top <= entering:
        return (top - altitude) / slope
    return far


@njit(cache=True, error_model="numpy")
def _axis(start: float, rate: float) -> tuple[int, float, float]:
    """Returns a ray's step along one axis of the grid, the distance between grid lines, and that to the first."""
    span = CELL_M / max(abs(rate), 1e-12)
    return (1, span, (1 - start % 1) * span) if rate >= 0 else (-1, span, start % 1 * span)


@njit(cache=True, inline="always")
def _texture(north_m: float, east_m: float, up_m: float, grain: float) -> float:
    """A brightness near 1 that is fixed for a place: blotches 2 m wide, and specks of half a metre."""
    i, j, k = math.floor(2 * north_m), math.floor(2 * east_m), math.floor(2 * up_m)
    return 1 + grain * (_noise(i, j, k) + _noise(i >> 2, j >> 2, k >> 2) - 1)


@njit(cache=True, inline="always")
def _noise(i: int, j: int, k: int) -> float:
    mixed = (i * 73856093 ^ j * 19349663 ^ k * 83492791) * 2654435761
    return (mixed >> 20 & 255) / 255


@njit(cache=True, inline="always")
def _paint(pixel: np.ndarray, colour: np.ndarray, lit: float, distance_m: float, light: Light) -> None:
    haze = min(distance_m / light.range_m, 1.0) ** 3
    for channel in range(3):
        pixel[channel] = min(colour[channel] * lit * light.tint[channel], 255) * (1 - haze) + light.haze[channel] * haze
