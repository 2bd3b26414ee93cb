"""The parts of a picture of an episode, as RGB arrays: frames, a map and words."""

import textwrap
from base64 import b64encode
from collections.abc import Sequence

import cv2
import numpy as np

SIDE = 320  # pixels, of a square panel

_PAPER, _INK, _FAINT = (250, 249, 246), (32, 33, 36), (196, 198, 204)
_ROUTE, _REFERENCE, _GOAL = (226, 96, 32), (160, 208, 184), (24, 140, 88)
_LINE, _LETTER = 20, 8.2  # pixels
_TEXT_LINES = 5
_MOST_NAMES = 4
_MOST_LETTERS = 2000  # more than fit, so that a frame's time does not grow with the instruction


def frame_panel(rgb: np.ndarray, side: int = SIDE) -> np.ndarray:
    return cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA)


def with_names(panel: np.ndarray, names: Sequence[tuple[str, float]]) -> np.ndarray:
    """Writes names on a frame's panel, from its middle upwards. Each comes with a share of the width, from the left."""
    for number, (name, across) in enumerate(names[:_MOST_NAMES]):
        (width, height), _ = cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 1)
        x, y = round(across * SIDE), SIDE // 2 - (number + 1) * _LINE
        left = min(max(x - width // 2, 2), SIDE - width - 2)
        cv2.line(panel, (x, y), (x, SIDE // 2), _PAPER, 1)
        cv2.rectangle(panel, (left - 2, y - height - 2), (left + width + 2, y + 4), _PAPER, -1)
        cv2.putText(panel, name, (left, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _INK, 1, cv2.LINE_AA)
    return panel


def depth_panel(depth: np.ndarray, side: int = SIDE) -> np.ndarray:
    """Draws depths from 0 to 1, with near things bright."""
    levels = np.rint(255 * (1 - np.sqrt(depth.astype(np.float32).clip(0, 1)))).astype(np.uint8)
    return frame_panel(cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA), cv2.COLOR_BGR2RGB), side)


def map_panel(
    route: np.ndarray,
    reference: np.ndarray,
    heading_rad: float,
    least_m: float,
    edges: np.ndarray | None = None,
    framing: np.ndarray | None = None,
) -> np.ndarray:
    """Draws a route from above. Points are (rows, 2) metres right and up, and the heading grows clockwise from up.

    `edges` are a graph's pairs of points. It shows the agent and all of `framing`, which by default is both paths.
    """
    every = np.concatenate([route, reference] if framing is None else [route[-1:], framing])
    middle, scale = (every.min(axis=0) + every.max(axis=0)) / 2, 0.8 * SIDE / max(np.ptp(every, axis=0).max(), least_m)

    def pixels(points: np.ndarray) -> np.ndarray:
        return np.rint((points - middle) * (scale, -scale) + SIDE / 2).astype(np.int32)

    panel = np.full((SIDE, SIDE, 3), _PAPER, np.uint8)
    if edges is not None:
        near = edges[(np.abs(edges - middle) < SIDE / scale).all(axis=2).any(axis=1)]
        cv2.polylines(panel, list(pixels(near)), False, _FAINT, 1, cv2.LINE_AA)
    if len(reference):
        cv2.polylines(panel, [pixels(reference)], False, _REFERENCE, 5, cv2.LINE_AA)
        cv2.circle(panel, pixels(reference)[-1].tolist(), 7, _GOAL, -1, cv2.LINE_AA)
    cv2.polylines(panel, [pixels(route)], False, _ROUTE, 2, cv2.LINE_AA)
    corners = heading_rad + np.array([0, 2.5, -2.5])
    arrow = route[-1] + 10 / scale * np.stack([np.sin(corners), np.cos(corners)], axis=1)
    cv2.fillPoly(panel, [pixels(arrow)], _INK, cv2.LINE_AA)
    return panel


def captioned(panels: Sequence[np.ndarray], status: str, instruction: str, credit: str = "") -> np.ndarray:
    """Puts panels side by side, over a status line, as much of the instruction as fits, and a map's credit."""
    top = np.concatenate(panels, axis=1)
    strip = np.full(((_TEXT_LINES + 2) * _LINE, top.shape[1], 3), _PAPER, np.uint8)
    width = int((top.shape[1] - _LINE) / _LETTER)
    lines = textwrap.wrap(instruction[:_MOST_LETTERS], width, max_lines=_TEXT_LINES, placeholder=" ...")
    for number, line in enumerate([status[:_MOST_LETTERS], *lines], start=1):
        place, colour = (_LINE // 2, number * _LINE + 4), _INK if number > 1 else _ROUTE
        cv2.putText(strip, line, place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    lowest = (_LINE // 2, len(strip) - 4)
    cv2.putText(strip, credit, lowest, cv2.FONT_HERSHEY_SIMPLEX, 0.35, _INK, 1, cv2.LINE_AA)
    return np.concatenate([top, strip])


def as_jpeg(rgb: np.ndarray, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def as_data_uri(rgb: np.ndarray, quality: int = 85) -> str:
    return f"data:image/jpeg;base64,{b64encode(as_jpeg(rgb, quality)).decode()}"
