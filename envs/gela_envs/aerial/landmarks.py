"""Where the landmarks that instructions name appear in a drone's frames. Only the built-in cities have such labels."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_json
from gela_envs.aerial.results import row_pose
from gela_envs.aerial.world import AerialWorld
from gela_envs.landmarks import Box, Sighting
from gela_envs.trajectory import Trajectory
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, FIELD_OF_VIEW_DEG

_TURNING_STEPS = 3  # a landmark comes into view this many turns before the drone faces it
_STRIDE = 4  # on the way to it, one frame is much like the next

_Point = tuple[float, float, float]


class _Phrase(msgspec.Struct):
    span: tuple[int, int]  # characters from and to
    box: tuple[_Point, _Point]  # opposite corners
    steps: tuple[int, int]  # the first and last that head for it


class _Episode(msgspec.Struct):
    episode_id: str | int
    phrases: list[_Phrase] = []


class _File(msgspec.Struct):
    episodes: list[_Episode]


class FlightLabels:
    """The `phrases` of a world's episodes, on a grid of (rows, columns) patches. It is a `Landmarks`."""

    def __init__(self, world: AerialWorld, grid: tuple[int, int]) -> None:
        episodes = read_json(world.dataset.path, _File, "an episode file with phrases").episodes
        self._world, self._grid = world, grid
        self._phrases = {str(episode.episode_id): episode.phrases for episode in episodes}
        self.counts = np.array([len(self._phrases[name]) for name in world.episode_ids])
        self.skipped: Counter[str] = Counter()
        if not self.counts.any():
            raise InputError(
                f"{world.dataset.path} has no `phrases`: real AerialVLN has no grounding labels. "
                "Pre-train in the built-in cities, or give --pretrain.grounding no losses."
            )

    def of(self, trajectory: Trajectory) -> list[Sighting]:
        text = self._world.dataset.texts[self._world.find(trajectory.episode_id)]
        return [each for phrase in self._phrases[trajectory.episode_id] for each in self._see(trajectory, text, phrase)]

    def _see(self, trajectory: Trajectory, text: str, phrase: _Phrase) -> Iterator[Sighting]:
        words = self._world.vocabulary.places(text, *phrase.span)
        words, (first, last) = words[words < len(trajectory.instruction)], phrase.steps
        for step in (*range(first - _TURNING_STEPS, first), *range(first, last, _STRIDE)):
            flown = len(words) and 0 <= step < trajectory.decisions
            if flown and (box := in_frame(phrase.box, row_pose(trajectory.route[step]))):
                yield Sighting(step, words, patches_under(box, self._grid), box)


def in_frame(corners: tuple[_Point, _Point], pose: Pose) -> Box | None:
    """A solid's outline in a square frame, whether or not something stands before it."""
    camera, cos, sin = pose.moved(CAMERA_AHEAD_M), math.cos(pose.yaw), math.sin(pose.yaw)
    north, east, down = (np.array(list(product(*zip(*corners, strict=True)))) - camera.position).T
    half_width = (north * cos + east * sin) * math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)
    if half_width.min() <= 0:
        return None
    x, y = (1 + (east * cos - north * sin) / half_width).clip(0, 2), (0.5 + down / half_width / 2).clip(0, 1)
    return (x.min(), y.min(), x.max(), y.max()) if np.ptp(x) and np.ptp(y) else None


def patches_under(box: Box, grid: tuple[int, int]) -> np.ndarray:
    rows, columns = grid
    down = np.arange(math.floor(box[1] * rows), math.ceil(box[3] * rows))
    across = np.arange(math.floor(box[0] * columns / 2), math.ceil(box[2] * columns / 2))
    return (down[:, None] * columns + across).ravel()
