"""How far along its reference path a drone has come, and the point that it should look ahead to."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from gela_envs.aerial.actions import LEVEL_M
from gela_sim_bridge.pose import Pose

LOOK_AHEAD_MOVES = 10

_SAME_POSE = (0.1, 0.01)  # metres and radians
_STRAIGHT_M = 3.0  # looking ahead stops before the path strays this far from the line of sight
_ARRIVED_M = 4.0


class PathProgress:
    """Tracks a drone along a path. `index`, among its distinct points, only grows, so loops are flown in order."""

    def __init__(self, rows: Sequence[Pose]) -> None:
        self._rows = rows
        runs = [list(run) for _, run in groupby(range(len(rows)), key=lambda row: rows[row].position)]
        self._runs = runs  # the rows at each point: a turn repeats a position
        self._point_of = [index for index, run in enumerate(runs) for _ in run]
        self.points = [rows[run[0]].position for run in runs]
        backwards = (math.dist(*move) for move in pairwise(reversed(self.points)))
        self._remaining_m = list(accumulate(backwards, initial=0.0))[::-1]
        self._ahead: dict[int, int] = {}
        self.index = 0
        self.row: int | None = -1  # the row that the drone is exactly on, position and yaw; None if it is off the path

    def update(self, pose: Pose) -> None:
        """Notes the drone's pose. Call it at the start and after every step."""
        following = len(self._rows) if self.row is None else self.row + 1
        if following < len(self._rows) and pose.near(self._rows[following], *_SAME_POSE):
            self.row, self.index = following, self._point_of[following]
            return
        window = range(self.index, min(self.index + LOOK_AHEAD_MOVES + 1, len(self.points)))
        self.index = min(window, key=lambda index: math.dist(pose.position, self.points[index]))
        matching = (row for row in reversed(self._runs[self.index]) if pose.near(self._rows[row], *_SAME_POSE))
        self.row = next(matching, None)
        while self.row is None and not self.finished and _has_reached(pose, self.points[self.look_ahead()]):
            self.index = self.look_ahead()

    @property
    def nearest_row(self) -> int:
        """The drone's row. Off the path it is the first at its point, since the drone need not have turned there."""
        return self._runs[self.index][0] if self.row is None else self.row

    @property
    def finished(self) -> bool:
        return self.index == len(self.points) - 1

    def look_ahead(self) -> int:
        """Returns the point up to ten moves on. It is never round a corner, as a cut would contradict the words."""
        if self.index not in self._ahead:
            self._ahead[self.index] = self._end_of_straight(self.index)
        return self._ahead[self.index]

    def _end_of_straight(self, first: int) -> int:
        points = self.points
        last = min(first + LOOK_AHEAD_MOVES, len(points) - 1)
        for end in range(first + 2, last + 1):
            same_slope = _slope(points[end - 1], points[end]) == _slope(points[first], points[first + 1])
            if not same_slope or any(
                aside_m(each, points[first], points[end]) > _STRAIGHT_M for each in points[first:end]
            ):
                return end - 1
        return last

    def remaining_m(self, pose: Pose) -> float:
        """Returns the distance to the next point, and on along the path to its end."""
        following = min(self.index + 1, len(self.points) - 1)
        return math.dist(pose.position, self.points[following]) + self._remaining_m[following]


def _has_reached(pose: Pose, point: Sequence[float]) -> bool:
    return pose.ground_distance(point) <= _ARRIVED_M and abs(point[2] - pose.z) <= LEVEL_M


def _slope(start: Sequence[float], end: Sequence[float]) -> int:
    return (end[2] - start[2] > LEVEL_M) - (start[2] - end[2] > LEVEL_M)


def aside_m(point: Sequence[float], start: Sequence[float], end: Sequence[float]) -> float:
    """Returns the distance from a point to a segment, seen from above."""
    chord, offset = (complex(each[0] - start[0], each[1] - start[1]) for each in (end, point))
    return abs(offset - chord * min(max((offset / chord).real, 0), 1)) if chord else abs(offset)
