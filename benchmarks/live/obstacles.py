"""Seeded flights at a box, from every side, judged by the box's true place."""

import math
from typing import NamedTuple

import numpy as np

from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_LEFT, MOVE_RIGHT, UP, after
from gela_sim_bridge.pose import Pose

_OPEN_AIR_M = 1.3  # a move is in open air if the box is this far from all of it, and from its clearance beyond


class Box(NamedTuple):
    """The places of its faces, in metres north, east and down from where the vehicle spawns."""

    south: float
    north: float
    west: float
    east: float
    top: float
    bottom: float

    def distance_m(self, point: np.ndarray) -> float:
        nearest = np.clip(point, self[::2], self[1::2])
        return math.dist(point, nearest)

    def leaves_open(self, pose: Pose, action: int, clearance_m: float = 1.0) -> bool:
        origin = np.array(pose.position)
        way = after(pose, action).position - origin
        shares = np.linspace(0, 1 + clearance_m / np.linalg.norm(way), 100)
        return all(self.distance_m(origin + share * way) > _OPEN_AIR_M for share in shares)


def approach(box: Box, side: str, rng: np.random.Generator) -> tuple[Pose, int]:
    """Returns a start, and the action that leads from it to the box or past its edge. `side` is where the box lies."""
    north, east, down = rng.uniform(np.subtract(box[::2], 1), np.add(box[1::2], 1)).tolist()
    yaw = rng.uniform(-math.pi, math.pi)
    if side == "above":
        return Pose(north, east, box.bottom + rng.uniform(0.7, 7), yaw), UP
    if side == "below":
        return Pose(north, east, box.top - rng.uniform(0.7, 7), yaw), DOWN
    action = FORWARD if side == "ahead" else int(rng.choice([MOVE_LEFT, MOVE_RIGHT]))
    start = Pose(north, east, min(down, -1.5), yaw)
    back = np.subtract(start.position, after(start, action).position) / 50
    position, distance_m = np.array(start.position), rng.uniform(1, 12)
    while box.distance_m(position) < distance_m:
        position += back
    return Pose(*position.tolist(), yaw), action
