"""Where the landmarks that instructions name appear in a drone's frames."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gela_core import InputError
from gela_envs.aerial.labels.phrases import FlightPhrase, Phrases, Point
from gela_envs.aerial.records import row_pose
from gela_envs.contracts.landmarks import Box, Sighting
from gela_envs.contracts.trajectory import Trajectory
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, FIELD_OF_VIEW_DEG

_TURNING_STEPS = 3  # a landmark comes into view this many turns before the drone faces it
_STRIDE = 4  # on the way to it, one frame is much like the next


class FlightLabels:
    """The `Landmarks` of an aerial world's episodes, on a grid of (rows, columns) patches."""

    def __init__(self, world: Any, grid: tuple[int, int], folder: str | None = None) -> None:
        self._world, self._grid = world, grid
        self._phrases = Phrases(world.dataset, folder or world.options.phrase_labels)
        self.path, self.counts = self._phrases.path, np.array(self._phrases.counts)
        self.skipped: Counter[str] = Counter()
        if not self._phrases.any:
            raise InputError(
                f"{self.path} has no `phrases`: real AerialVLN has no grounding labels. Make "
                f"{world.dataset.name}_gel.jsonl with `gela data ground --task aerial`, and put it beside the "
                "episodes or in the folder --pretrain.labels; or pass --pretrain.gel 0."
            )

    def of(self, trajectory: Trajectory) -> list[Sighting]:
        episode = self._world.find(trajectory.episode_id)
        found = []
        for phrase in self._phrases.of(episode):
            words = self._world.vocabulary.places(self._world.dataset.texts[episode], *phrase.span)
            words = words[words < len(trajectory.instruction)]
            if len(words):
                boxes = _boxes(trajectory, phrase)
                found += [Sighting(step, words, patches_under(box, self._grid), box) for step, box in boxes]
        return found


def _boxes(trajectory: Trajectory, phrase: FlightPhrase) -> Iterator[tuple[int, Box]]:
    yield from ((each.step, each.box) for each in phrase.seen if each.step < trajectory.decisions)
    first, last = phrase.steps
    for step in (*range(first - _TURNING_STEPS, first), *range(first, last, _STRIDE)):
        flown = 0 <= step < trajectory.decisions
        if phrase.box and flown and (box := in_frame(phrase.box, row_pose(trajectory.route[step]))):
            yield step, box


def in_frame(corners: tuple[Point, Point], pose: Pose) -> Box | None:
    """Returns a solid's outline in a square frame, whether or not something stands before it."""
    camera, cos, sin = pose.moved(CAMERA_AHEAD_M), math.cos(pose.yaw), math.sin(pose.yaw)
    north, east, down = (np.array(list(product(*zip(*corners, strict=True)))) - camera.position).T
    half_width = (north * cos + east * sin) * math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)
    if half_width.min() <= 0:
        return None
    x = (1 + (east * cos - north * sin) / half_width).clip(0, 2)
    y = (0.5 + down / half_width / 2).clip(0, 1)
    return (x.min(), y.min(), x.max(), y.max()) if np.ptp(x) and np.ptp(y) else None


def patches_under(box: Box, grid: tuple[int, int]) -> np.ndarray:
    rows, columns = grid
    down = np.arange(math.floor(box[1] * rows), math.ceil(box[3] * rows))
    across = np.arange(math.floor(box[0] * columns / 2), math.ceil(box[2] * columns / 2))
    return (down[:, None] * columns + across).ravel()
