"""An encoder with no weights, for CPUs: which colours and depths each patch of a frame holds."""

import numpy as np
from numba import njit

GRID = _ROWS, _COLUMNS = 2, 8  # above and below the horizon; a column is about one turn wide
_HUES, _GREYS, _DEPTHS = 12, 4, 12
COLOURS = 2 * _HUES + _GREYS  # vivid hues, pale hues, greys
_VIVID_GAIN = 4.0  # vivid colours are rare and small, but they are what people point out
_NEAREST = 0.015  # depth bins grow geometrically from here to 1
WIDTHS = (2 * COLOURS, _DEPTHS + 2)


def encode(rgb: np.ndarray, depth: np.ndarray, with_heights: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns colour and depth features, each (frames, 16, width). Shares go in as roots, so small things show."""
    return _colours(rgb, 2 + with_heights), _depths(depth)


@njit(cache=True, nogil=True)
def _colours(rgb: np.ndarray, moments: int) -> np.ndarray:
    """Returns each colour's share, and that share signed by how far right of the patch's middle the colour lies. The
    third of the `moments` is signed by how far below it.
    """
    frames, height, width, _ = rgb.shape
    sums = np.zeros((frames, _ROWS * _COLUMNS, moments, COLOURS), np.float32)
    for frame in range(frames):
        for y in range(height):
            for x in range(width):
                across = (x + 0.5) * _COLUMNS / width
                patch = y * _ROWS // height * _COLUMNS + int(across)
                colour = _colour_bin(rgb[frame, y, x, 0], rgb[frame, y, x, 1], rgb[frame, y, x, 2])
                sums[frame, patch, 0, colour] += 1
                sums[frame, patch, 1, colour] += 2 * (across - int(across)) - 1
                if moments > 2:
                    sums[frame, patch, 2, colour] += 2 * ((y + 0.5) * _ROWS / height % 1) - 1
    scales = 1 / np.sqrt(np.maximum(sums[:, :, :1], 1) * (height * width / (_ROWS * _COLUMNS)))
    scales[:, :, :, :_HUES] *= _VIVID_GAIN
    return (sums * scales).reshape(frames, _ROWS * _COLUMNS, moments * COLOURS)


@njit(cache=True, inline="always")
def _colour_bin(red: int, green: int, blue: int) -> int:
    r, g, b = np.float32(red), np.float32(green), np.float32(blue)
    value = max(r, g, b)
    chroma = value - min(r, g, b)
    if chroma <= 0.12 * value:
        return 2 * _HUES + int(value * _GREYS / 256)
    sixths = (g - b) / chroma + 6 if value == r else (b - r) / chroma + 2 if value == g else (r - g) / chroma + 4
    return int(sixths * (_HUES / 6) + 0.5) % _HUES + (0 if chroma > 0.5 * value else _HUES)


@njit(cache=True, nogil=True)
def _depths(depth: np.ndarray) -> np.ndarray:
    """Returns each range's share, then the least and the mean depth on a logarithmic scale from 0 to 1."""
    frames, height, width, _ = depth.shape
    features = np.zeros((frames, _ROWS * _COLUMNS, _DEPTHS + 2), np.float32)
    features[:, :, _DEPTHS] = 1
    share = _ROWS * _COLUMNS / (height * width)
    for frame in range(frames):
        for y in range(height):
            for x in range(width):
                value = depth[frame, y, x, 0]
                level = 1.0 if value >= 1 else 1 - np.log(max(value, np.float32(_NEAREST))) / np.log(_NEAREST)
                patch = features[frame, y * _ROWS // height * _COLUMNS + int((x + 0.5) * _COLUMNS / width)]
                patch[int(level * (_DEPTHS - 1))] += share
                patch[_DEPTHS] = min(patch[_DEPTHS], level)
                patch[_DEPTHS + 1] += level * share
    features[:, :, :_DEPTHS] = np.sqrt(features[:, :, :_DEPTHS])
    return features
