"""Boxes in a panorama, where x is the world heading ÷ π and y is ½ − elevation ÷ π."""

import numpy as np

from gela_envs.contracts.landmarks import Box
from gela_envs.indoor.data.views import COLUMNS, VIEW_HEADINGS, VIEW_STEP, wrap

_ROUNDING = 1e-3  # radians; a box that ends on a cell's edge does not reach into the next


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
