"""A teacher that keeps to a street's middle, turns on the spot at its corners, and corrects its course seldom."""

import cmath
import math

import numpy as np

from gela_envs.aerial.actions import DOWN, FORWARD, LEVEL_M, STEP_M, STOP, TURN_LEFT, TURN_RAD, TURN_RIGHT, UP
from gela_sim_bridge.pose import Pose

_ARRIVED_M = STEP_M / 2
_AHEAD_M, _LEAST_AHEAD_M = 30.0, 12.0  # how far along its leg it aims; the second near the leg's end
_DRIFT_RAD, _ALIGNED_RAD = math.radians(13), 0.51 * TURN_RAD  # it begins to turn at the first, and ends at the second
_CUT_M, _CUT_RAD = 10.0, math.radians(25)  # a drone that has turned so far, so near a corner, has taken it


class StreetFollower:
    """Follows (points, 3) waypoints. Ask for a `label` once at each pose."""

    def __init__(self, waypoints: np.ndarray) -> None:
        self._corners = [complex(north, east) for north, east, _ in waypoints.tolist()]
        self._down_m = waypoints.item(-1, 2)
        self._leg = 0
        self._latest: Pose | None = None

    def label(self, pose: Pose) -> int:
        was_turning = self._latest is None or self._latest.position == pose.position
        self._latest = pose
        legs = len(self._corners) - 1
        while self._leg < legs and self._has_ended_leg(pose):
            self._leg += 1
            was_turning = True
        if self._leg == legs:
            return STOP
        if abs(self._down_m - pose.z) > LEVEL_M:
            return DOWN if self._down_m > pose.z else UP
        way, left_m = self._way(self._leg), self._left_m(pose)
        ahead_m = min(max(left_m, _LEAST_AHEAD_M), _AHEAD_M)
        aim = self._corners[self._leg + 1] + way * (ahead_m - left_m)
        turn_rad = pose.bearing((aim.real, aim.imag))
        if abs(turn_rad) <= (_ALIGNED_RAD if was_turning else _DRIFT_RAD):
            return FORWARD
        return TURN_RIGHT if turn_rad > 0 else TURN_LEFT

    def _way(self, leg: int) -> complex:
        return cmath.rect(1, cmath.phase(self._corners[leg + 1] - self._corners[leg]))

    def _left_m(self, pose: Pose) -> float:
        """Returns how far the leg goes on."""
        return ((self._corners[self._leg + 1] - complex(pose.x, pose.y)) / self._way(self._leg)).real

    def _has_ended_leg(self, pose: Pose) -> bool:
        left_m = self._left_m(pose)
        if left_m <= _ARRIVED_M:
            return True
        if left_m > _CUT_M or self._leg + 2 == len(self._corners):
            return False
        way = self._way(self._leg)
        corner_rad = cmath.phase(self._way(self._leg + 1) / way)
        turned_rad = cmath.phase(cmath.rect(1, pose.yaw) / way)
        return abs(corner_rad) > _CUT_RAD and math.copysign(1, corner_rad) * turned_rad > _CUT_RAD
