"""What histograms lack: the size and shape, in metres, of the thing that stands out most in each patch.

A region is a connected set of pixels of like colour and depth. It stands out by its area in the patch, and by how far
its colour is from the frame's mean. What lies beyond the depth frame's range has no size, and is left out.
"""

import numpy as np
from numba import njit

from gela_envs.aerial.encoders import histograms
from gela_envs.aerial.world.cameras import DEPTH_RANGE_M

_ROWS, _COLUMNS = histograms.GRID
_SAME_TINT, _SAME_LIGHT, _SAME_DEPTH = 0.06, 1.55, 1.12  # a difference in shares of r, g and b, and two ratios
_LEAST_PIXELS = 3
_MEASURES = 16
WIDTHS = (3 * histograms.COLOURS, histograms.WIDTHS[1] + _MEASURES)

# What is summed, or kept the least or the most of, for each region.
_PIXELS, _RED, _GREEN, _BLUE, _ACROSS, _UP, _DISTANCE, _LEFT, _RIGHT, _TOP, _BOTTOM, _HIGHEST, _LOWEST, _NEAREST = (
    range(14)
)


def encode(rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns colour and depth features, each (frames, 16, width). The two frames must be of one size."""
    colours, depths = histograms.encode(rgb, depth, with_heights=True)
    measures = np.stack([_measure(*frame) for frame in zip(rgb, depth[..., 0], strict=True)])
    return colours, np.concatenate([depths, measures], axis=2)


@njit(cache=True, nogil=True)
def _measure(rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
    size, labels = len(depth), _label(rgb, depth)
    sums, areas = _sum_regions(rgb, depth, labels)
    usual = sums[:, _RED : _BLUE + 1].sum(axis=0) / max(sums[:, _PIXELS].sum(), 1)
    measures, best = np.zeros((_ROWS * _COLUMNS, _MEASURES), np.float32), np.zeros(_ROWS * _COLUMNS)
    for region in np.flatnonzero(sums[:, _PIXELS] >= _LEAST_PIXELS):
        own = sums[region]
        colour = own[_RED : _BLUE + 1] / own[_PIXELS]
        tint = colour / (colour.sum() + 1)
        light = np.log((colour.sum() + 1) / (usual.sum() + 1))
        contrast = 4 * np.abs(tint - usual / (usual.sum() + 1)).sum() + max(light, 0)
        for patch in np.flatnonzero(areas[region]):
            salience = contrast * areas[region, patch] ** 0.2
            if salience > best[patch]:
                best[patch] = salience
                measures[patch, :3], measures[patch, 3], measures[patch, 4] = 6 * (tint - 1 / 3), light, contrast / 2
                _describe(own, size, (patch % _COLUMNS + 0.5) / _COLUMNS, measures[patch, 5:])
    return measures


@njit(cache=True, inline="always")
def _describe(own: np.ndarray, size: int, patch_middle: float, out: np.ndarray) -> None:
    """Writes a region's place, size and shape into `out`. Lengths go in as logarithms, about 0 for 12 m."""
    pixels, columns, rows = own[_PIXELS], own[_RIGHT] - own[_LEFT] + 1, own[_BOTTOM] - own[_TOP] + 1
    distance_m, height_m = own[_DISTANCE] / pixels, own[_HIGHEST] - own[_LOWEST]
    width_m = columns * 2 * distance_m / size
    out[0] = 4 * ((own[_ACROSS] / pixels + 0.5) / size - patch_middle)
    out[1], out[2] = np.log(distance_m / 30), own[_NEAREST] / 40 - 1
    out[3], out[4] = 1.5 * np.log((width_m + 1) / 13), 1.5 * np.log((height_m + 1) / 13)
    out[5], out[6] = own[_HIGHEST] / 12, own[_LOWEST] / 12  # from the camera's height
    out[7] = 5 * (pixels / (columns * rows) - 0.75)  # how well it fills its box
    out[8] = 6 * ((own[_UP] / pixels - own[_LOWEST] + 0.5) / (height_m + 1) - 0.5)  # and how high its bulk lies
    out[9] = own[_LEFT] == 0 or own[_RIGHT] == size - 1
    out[10] = own[_TOP] == 0 or own[_BOTTOM] == size - 1


@njit(cache=True)
def _sum_regions(rgb: np.ndarray, depth: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each region's sums and extremes, and its pixels in each patch."""
    size = len(depth)
    sums, areas = np.zeros((labels.max() + 1, 14)), np.zeros((labels.max() + 1, _ROWS * _COLUMNS), np.int32)
    sums[:, _LEFT] = sums[:, _TOP] = sums[:, _LOWEST] = sums[:, _NEAREST] = np.inf
    sums[:, _HIGHEST] = -np.inf
    for y in range(size):
        for x in range(size):
            region = labels[y, x]
            if region < 0:
                continue
            right, up = (2 * x + 1) / size - 1, 1 - (2 * y + 1) / size  # for each metre ahead, at 90°
            ahead_m = max(depth[y, x] * DEPTH_RANGE_M / np.sqrt(1 + right * right + up * up), 0.1)
            for column, value in enumerate(
                (1.0, 1.0 * rgb[y, x, 0], 1.0 * rgb[y, x, 1], 1.0 * rgb[y, x, 2], 1.0 * x, up * ahead_m, ahead_m)
            ):
                sums[region, column] += value
            for column, value in ((_LEFT, 1.0 * x), (_TOP, 1.0 * y), (_LOWEST, up * ahead_m), (_NEAREST, ahead_m)):
                sums[region, column] = min(sums[region, column], value)
            for column, value in ((_RIGHT, 1.0 * x), (_BOTTOM, 1.0 * y), (_HIGHEST, up * ahead_m)):
                sums[region, column] = max(sums[region, column], value)
            areas[region, y * _ROWS // size * _COLUMNS + x * _COLUMNS // size] += 1
    return sums, areas


@njit(cache=True)
def _label(rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Returns each pixel's region, found by flood fill, or −1 where the pixel is out of range."""
    size, regions = len(depth), 0
    labels, waiting = np.full((size, size), -1, np.int32), np.empty((size * size, 2), np.int32)
    light = rgb.astype(np.float32).sum(axis=2) + np.float32(1)
    red, green = rgb[..., 0] / light, rgb[..., 1] / light
    for first_y, first_x in np.ndindex(size, size):
        if labels[first_y, first_x] >= 0 or depth[first_y, first_x] >= 1:
            continue
        labels[first_y, first_x], waiting[0, 0], waiting[0, 1], count = regions, first_y, first_x, 1
        while count:
            count -= 1
            y, x = waiting[count, 0], waiting[count, 1]
            for v, u in ((y - 1, x + 0), (y + 1, x + 0), (y + 0, x - 1), (y + 0, x + 1)):
                if not (0 <= v < size and 0 <= u < size) or labels[v, u] >= 0 or depth[v, u] >= 1:
                    continue
                alike = abs(red[v, u] - red[y, x]) + abs(green[v, u] - green[y, x]) < _SAME_TINT
                if (
                    alike
                    and _within(light[v, u], light[y, x], _SAME_LIGHT)
                    and _within(depth[v, u] + 0.05, depth[y, x] + 0.05, _SAME_DEPTH)
                ):
                    labels[v, u], waiting[count, 0], waiting[count, 1] = regions, v, u
                    count += 1
        regions += 1
    return labels


@njit(cache=True, inline="always")
def _within(one: float, other: float, ratio: float) -> bool:
    return one < ratio * other and other < ratio * one
