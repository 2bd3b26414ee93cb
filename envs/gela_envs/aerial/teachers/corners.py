"""A teacher that heads for the route's next corner, which is what an instruction's words describe.

Look-ahead guidance leads back to the very line and height that the pilot flew, and no word tells a learner where those
are. This teacher forgives a drone for being beside the line or above it.
"""

import math
from collections import Counter
from itertools import pairwise

import numpy as np

from gela_envs.aerial.actions import DOWN, FORWARD, LEVEL_M, STEP_M, STOP, TURN_LEFT, TURN_RIGHT, UP
from gela_envs.aerial.teachers.progress import aside_m
from gela_sim_bridge.pose import Pose

_STRAIGHT_M = 9.0  # a leg strays no farther from its chord
_ARRIVED_M, _CUT_M = 4.0, 15.0  # from a corner; the second if the drone already faces the next
_ON_COURSE_RAD, _FACING_RAD = math.radians(10), math.radians(30)
_BEHIND_M, _AHEAD_M = 8.0, 3.0  # where along a leg the pilot's heights count


class Corners:
    """Follows a reference of (rows, 4) poses from corner to corner. Call `follow` at each pose."""

    def __init__(self, reference: np.ndarray) -> None:
        self._reference, self._ground = reference, reference[:, 0] + 1j * reference[:, 1]
        self._corners = [0, *corners_between(reference.tolist())]
        self._leg = 0
        self._just_arrived = False
        self.row = 0  # about where on the reference the drone was at the latest label

    @property
    def next_corner(self) -> list[float]:
        return self._reference[self._corners[min(self._leg + 1, len(self._corners) - 1)], :3].tolist()

    def follow(self, pose: Pose) -> tuple[float, float]:
        """Returns the bearing and the distance of the corner that the move into this pose was heading for."""
        corner = self.next_corner
        self._just_arrived = self._leg < len(self._corners) - 1 and self._has_arrived(pose)
        self._leg += self._just_arrived
        distance = pose.ground_distance(corner)
        return pose.bearing(corner) * (distance > _ARRIVED_M), distance

    def label(self, pose: Pose) -> int:
        arrived = self._just_arrived
        first, last = self._corners[self._leg], self._corners[min(self._leg + 1, len(self._corners) - 1)]
        if first == last:  # it is at the goal
            self.row = first if arrived else len(self._reference) - 1
            return DOWN if self._reference[-1, 2] - pose.z > LEVEL_M else STOP
        to_go = np.abs(self._ground[first : last + 1] - self._ground[last])
        behind = to_go - min(pose.ground_distance(self._reference[last]), to_go[0])
        self.row = first if arrived else first + max(int(np.abs(behind).argmin()), 1)
        turn, climb = self._turn(pose, last), self._climb(pose, self._reference[first : last + 1, 2], behind)
        climbs_first = self._reference[first + 1, 2] != self._reference[first, 2]
        return (climb or turn if climbs_first else turn or climb) or FORWARD

    def _has_arrived(self, pose: Pose) -> bool:
        start, corner, *later = self._corners[self._leg : self._leg + 3]
        chord, beyond = self._ground[corner] - self._ground[start], complex(*pose[:2]) - self._ground[corner]
        if abs(beyond) <= _ARRIVED_M or (beyond * chord.conjugate()).real >= 0:
            return bool(later) or abs(beyond) <= _CUT_M
        return bool(later) and abs(beyond) <= _CUT_M and abs(pose.bearing(self._reference[later[0]])) <= _FACING_RAD

    def _turn(self, pose: Pose, corner: int) -> int | None:
        off, distance = pose.bearing(self._reference[corner]), pose.ground_distance(self._reference[corner])
        if abs(off) <= _ON_COURSE_RAD or (abs(off) < math.pi / 3 and distance * math.sin(abs(off)) <= STEP_M):
            return None
        return TURN_RIGHT if off > 0 else TURN_LEFT

    @staticmethod
    def _climb(pose: Pose, downs: np.ndarray, behind: np.ndarray) -> int | None:
        """Climbs to where the pilot flew on from here, and descends to it only where the pilot has just descended."""
        leaving = np.flatnonzero(behind >= min(-_AHEAD_M, behind.max()))[-1]
        if downs[leaving] < pose.z - LEVEL_M:
            return UP
        descended = downs[: leaving + 1][behind[: leaving + 1] <= _BEHIND_M].min(initial=np.inf) < downs[leaving]
        return DOWN if descended and downs[leaving] > pose.z + LEVEL_M else None


def corners_between(rows: list[list[float]]) -> list[int]:
    """Returns the rows at which a route arrives at a corner or at its end, by Douglas and Peucker's rule.

    Of the points that lie well aside, one where the pilot turned on the spot is preferred.
    """
    turned = Counter(tuple(row[:2]) for row, later in pairwise(rows) if row[:3] == later[:3])
    found, waiting = [], [(0, len(rows) - 1)]
    while waiting:
        start, end = waiting.pop()
        asides = [aside_m(row, rows[start], rows[end]) for row in rows[start : end + 1]]
        if max(asides) > _STRAIGHT_M:
            worth = [
                (aside + STEP_M * turned[tuple(row[:2])]) * (aside > STEP_M)
                for aside, row in zip(asides, rows[start:], strict=False)
            ]
            corner = start + worth.index(max(worth))
            waiting += [(corner, end), (start, corner)]
        else:
            while end > start and rows[end - 1][:2] == rows[end][:2]:
                end -= 1
            found += [end] * (end > start)
    return found
