"""A drone's pose: x, y, z in metres (north, east, down), and yaw in radians, which grows in a right turn.

The drone is always level. Quaternions exist only in files and on the wire, and are w, x, y, z here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Pose(NamedTuple):
    x: float
    y: float
    z: float
    yaw: float

    @classmethod
    def of(cls, position: Sequence[float], rotation_wxyz: Sequence[float]) -> "Pose":
        w, x, y, z = rotation_wxyz
        yaw = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        return cls(position[0], position[1], position[2], yaw)

    @property
    def position(self) -> tuple[float, float, float]:
        return self.x, self.y, self.z

    @property
    def rotation_wxyz(self) -> tuple[float, float, float, float]:
        return math.cos(self.yaw / 2), 0.0, 0.0, math.sin(self.yaw / 2)

    def moved(self, ahead_m: float = 0, right_m: float = 0, down_m: float = 0, turn_rad: float = 0) -> "Pose":
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        x, y = self.x + ahead_m * cos - right_m * sin, self.y + ahead_m * sin + right_m * cos
        return Pose(x, y, self.z + down_m, math.remainder(self.yaw + turn_rad, math.tau))

    def bearing(self, point: Sequence[float]) -> float:
        """The turn that faces a point, in [−π, π]."""
        return math.remainder(math.atan2(point[1] - self.y, point[0] - self.x) - self.yaw, math.tau)

    def ground_distance(self, point: Sequence[float]) -> float:
        return math.hypot(point[0] - self.x, point[1] - self.y)

    def near(self, other: "Pose", metres: float, radians: float) -> bool:
        turn = math.remainder(other.yaw - self.yaw, math.tau)
        return abs(turn) <= radians and math.dist(self.position, other.position) <= metres
