"""The 36 views of a panorama, the directions of a viewpoint's neighbours, and boxes in a panorama.

The frame is right-handed with z up. Heading 0 looks along +y and grows clockwise, so right is
positive. Elevation is 0 at the horizon and positive upward. View 12·row + column looks along world
heading 30°·column and elevation 30°·(row − 1). Angles are in radians. In a box, x is the world
heading ÷ π and y is ½ − elevation ÷ π.
"""

import numpy as np
from numpy.typing import ArrayLike

from gela_envs.contracts.landmarks import Box

COLUMNS = 12
VIEWS = 36
VIEW_STEP = np.pi / 6
VIEW_HEADINGS = np.arange(VIEWS) % COLUMNS * VIEW_STEP
VIEW_ELEVATIONS = (np.arange(VIEWS) // COLUMNS - 1) * VIEW_STEP

VIEW_SIZE = _WIDTH, _HEIGHT = 640, 480
VIEW_FIELD_DEG = 60  # from top to bottom
FOCAL = _HEIGHT / 2 / np.tan(np.radians(VIEW_FIELD_DEG) / 2)

HALF_SWEEP = np.radians(40)  # MatterSim lists a neighbour once it is this near the camera's heading
_ROUNDING = 1e-3  # radians; a box that ends on a cell's edge does not reach into the next


def wrap(angle: ArrayLike) -> np.ndarray:
    """Returns the same angle in [−π, π)."""
    return (np.asarray(angle) + np.pi) % (2 * np.pi) - np.pi


def direction(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the world heading, in [0, 2π), and the elevation of offsets (..., 3)."""
    x, y, z = np.moveaxis(offset, -1, 0)
    return np.arctan2(x, y) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))


def snap(heading: ArrayLike, elevation: ArrayLike) -> np.ndarray:
    """Returns the view nearest to a direction. A heading half-way between two columns goes to the later one."""
    column = np.floor(np.mod(heading, 2 * np.pi) / VIEW_STEP + 0.5).astype(np.int64) % COLUMNS
    row = 1 + np.greater(elevation, VIEW_STEP / 2).astype(np.int64) - np.less(elevation, -VIEW_STEP / 2)
    return COLUMNS * row + column


def view_axes(views: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the views' forward, right and up directions (..., 3) in the world."""
    heading, elevation = VIEW_HEADINGS[np.asarray(views)], VIEW_ELEVATIONS[np.asarray(views)]
    level = np.cos(elevation)
    forward = np.stack([np.sin(heading) * level, np.cos(heading) * level, np.sin(elevation)], axis=-1)
    right = np.stack([np.cos(heading), -np.sin(heading), 0 * heading], axis=-1)
    return forward, right, np.cross(right, forward)


def view_rays(views: ArrayLike, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the world directions (..., 3) of points in views, given in pixels from the top left corner."""
    forward, right, up = view_axes(views)
    return FOCAL * forward + (x - _WIDTH / 2)[..., None] * right - (y - _HEIGHT / 2)[..., None] * up


def sighting_order(headings: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    """Returns HAMT's order of neighbours: as they are first seen while turning through the bottom row of views."""
    off_centre = np.abs(wrap(headings[:, None] - VIEW_HEADINGS[:COLUMNS]))
    column = np.argmax(off_centre <= HALF_SWEEP, axis=1)
    nearness = np.hypot(off_centre[np.arange(len(headings)), column], elevations + VIEW_STEP)
    return np.lexsort((nearness, column))


def box_around(headings: np.ndarray, elevations: np.ndarray) -> Box:
    """Returns the narrowest box that holds some directions. It leaves out the widest gap between them."""
    across = np.sort(headings % (2 * np.pi)) / np.pi
    widest = np.diff(across, prepend=across[-1] - 2).argmax()
    edges = across[widest], 0.5 - elevations.max() / np.pi, across[widest - 1], 0.5 - elevations.min() / np.pi
    x1, y1, x2, y2 = (round(float(edge), 4) for edge in edges)
    return x1, y1, x2, y2


def width(box: Box) -> float:
    return box[2] - box[0] + 2 * (box[2] < box[0])


def middle_heading(box: Box) -> float:
    return (box[0] + width(box) / 2) * np.pi


def seen_from(box: Box, heading_rad: float) -> Box:
    """Returns the box in a panorama that is centred on a heading, so that the seam is behind the agent."""
    x1 = (box[0] + 1 - heading_rad / np.pi) % 2
    x2 = x1 + width(box)
    return x1, box[1], x2 - 2 * (x2 > 2 and width(box) < 2), box[3]


def views_under(box: Box) -> list[int]:
    """Returns a 0/1 mask of the 36 views whose cells overlap a box. The top and bottom rows reach to the poles."""
    reach = (width(box) * np.pi + VIEW_STEP) / 2 - _ROUNDING
    across = np.abs(wrap(VIEW_HEADINGS[:COLUMNS] - middle_heading(box))) < reach
    top, bottom, edge = (0.5 - box[1]) * np.pi - _ROUNDING, (0.5 - box[3]) * np.pi + _ROUNDING, VIEW_STEP / 2
    return np.outer([bottom < -edge, bottom < edge and top > -edge, top > edge], across).astype(int).ravel().tolist()
