"""What each viewpoint of a house sees, found by casting rays: view features, and landmarks' boxes."""

from functools import cache, cached_property
from random import Random

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from gela_envs.contracts.landmarks import Box
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS, wrap
from gela_envs.indoor.houses.plan import House, Thing

FEATURE_WIDTH = 64

_PIXELS = (144, 72)  # a panorama's columns from heading 0, and its rows from the top
_HALF_VIEW = np.radians([37.5, 30.0])  # across and up, as Matterport3D's 640×480 views
_FOCUS = np.radians(15)  # what is in the middle of a view counts for most
_SALIENCE = {"object": 3.0, "stairs": 2.0, "room": 1.0}


def panorama_angles(columns: int = _PIXELS[0]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the heading of each column, and the elevation of each row."""
    rows = columns // 2
    return (np.arange(columns) + 0.5) / columns * 2 * np.pi, (0.5 - (np.arange(rows) + 0.5) / rows) * np.pi


class Sight:
    def __init__(self, house: House, columns: int = _PIXELS[0]) -> None:
        """Casts the rays of each viewpoint's panorama. Features and boxes need the usual number of columns."""
        self.things = list(dict.fromkeys(house.owners))
        self._numbers = {thing: number for number, thing in enumerate(self.things)}
        owners = np.array([self._numbers[owner] for owner in house.owners] + [len(self.things)])  # last: a miss
        eyes, (headings, elevations) = np.array([spot.position for spot in house.spots]), panorama_angles(columns)
        # (viewpoints, columns, rows): the number of the thing that each pixel shows
        self.panoramas = owners[_cast(np.array(house.boxes), eyes, headings, np.tan(elevations))]

    @cached_property
    def shares(self) -> np.ndarray:
        """How much of each view each thing fills, as (viewpoints, 36, things)."""
        weights, viewpoints = _view_weights(), len(self.panoramas)
        found = _shares(self.panoramas.reshape(viewpoints, -1), weights.indptr, weights.indices, weights.data)
        shares = np.zeros((viewpoints, VIEWS, len(self.things)))
        shares[..., : found.shape[2]] = found[..., : len(self.things)]
        return shares

    def features(self) -> np.ndarray:
        """Returns (viewpoints, 36, width): the codes of the things in each view, weighted by how large they appear."""
        codes = np.array([_SALIENCE[thing.sort] * _code(thing.look) for thing in self.things])
        return (np.sqrt(self.shares) @ codes).astype(np.float16)

    def share(self, node: int, view: int, thing: Thing) -> float:
        return self.shares.item(node, view, self._numbers[thing])

    def box(self, node: int, thing: Thing) -> Box | None:
        """Returns the box round all that a viewpoint sees of a thing, or None if it sees nothing of it."""
        seen = self.panoramas[node] == self._numbers[thing]
        columns, rows = np.flatnonzero(seen.any(axis=1)), np.flatnonzero(seen.any(axis=0))
        if not len(columns):
            return None
        gaps = np.diff(columns, prepend=columns[-1] - _PIXELS[0])
        first, last = columns[gaps.argmax()], columns[gaps.argmax() - 1]  # all but the widest gap
        x1, y1, x2, y2 = (round(float(edge) / _PIXELS[1], 4) for edge in (first, rows[0], last + 1, rows[-1] + 1))
        return x1, y1, x2, y2


@cache
def _code(look: tuple[str | None, str]) -> np.ndarray:
    """Returns a fixed random vector for the colour, plus one for the kind, plus a smaller one for the pair."""

    def vector(seed: str) -> np.ndarray:
        rng = Random(seed)
        return np.array([rng.choice((-1.0, 1.0)) for _ in range(FEATURE_WIDTH)])

    colour, name = look
    return vector(name) if colour is None else 0.65 * (vector(colour) + vector(name)) + 0.4 * vector(f"{colour} {name}")


@cache
def _view_weights() -> csr_array:
    """Returns each pixel's weight in each view, as (36, pixels). A row sums to 1, and is 0 outside its view."""
    headings, elevations = panorama_angles()
    across = wrap(headings - VIEW_HEADINGS[:, None])[:, :, None]
    up = (elevations - VIEW_ELEVATIONS[:, None])[:, None, :]
    weights = (np.abs(across) < _HALF_VIEW[0]) * (np.abs(up) < _HALF_VIEW[1]) * np.exp(-0.5 * (across / _FOCUS) ** 2)
    return csr_array(weights.reshape(VIEWS, -1) / weights.sum(axis=(1, 2))[:, None])


@njit(cache=True)
def _shares(panoramas: np.ndarray, starts: np.ndarray, pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = np.zeros((len(panoramas), VIEWS, panoramas.max() + 1))
    for node in range(len(panoramas)):
        for view in range(VIEWS):
            for entry in range(starts[view], starts[view + 1]):
                shares[node, view, panoramas[node, pixels[entry]]] += weights[entry]
    return shares


@njit(cache=True, error_model="numpy")
def _cast(boxes: np.ndarray, eyes: np.ndarray, headings: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Returns (eyes, headings, slopes): the first box that each ray hits, or −1. A column's rays share one track."""
    hits = np.full((len(eyes), len(headings), len(slopes)), -1, np.int32)
    for node in range(len(eyes)):
        x, y, z = eyes[node, 0], eyes[node, 1], eyes[node, 2]
        for column in range(len(headings)):
            dx, dy = np.sin(headings[column]), np.cos(headings[column])
            nearest = np.full(len(slopes), np.inf)
            for box in range(len(boxes)):
                enter, leave = _crossing(boxes[box, 0] - x, boxes[box, 3] - x, dx, 0.0, np.inf)
                enter, leave = _crossing(boxes[box, 1] - y, boxes[box, 4] - y, dy, enter, leave)
                if enter < leave:
                    for row in range(len(slopes)):
                        near, far = _crossing(boxes[box, 2] - z, boxes[box, 5] - z, slopes[row], enter, leave)
                        if near < far and near < nearest[row]:
                            nearest[row], hits[node, column, row] = near, box
    return hits


@njit(cache=True, error_model="numpy")
def _crossing(low: float, high: float, rate: float, enter: float, leave: float) -> tuple[float, float]:
    """Returns the part of [enter, leave] in which low ≤ rate·t ≤ high."""
    first, second = low / rate, high / rate
    return max(enter, min(first, second)), min(leave, max(first, second))
