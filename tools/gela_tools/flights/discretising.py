"""From a continuous flight to the eight actions. Turns wait for the next move, which merges looking around."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gela_envs.aerial import actions
from gela_envs.aerial.actions import CLIMB_M, STEP_M, TURN_RAD, after
from gela_sim_bridge.pose import Pose

_STRIDE_M = 0.25  # between the points that are followed
_DEAD_AHEAD, _NEARLY_AHEAD, _ROUGHLY_AHEAD = map(math.radians, (10, 15, 25))
_SLACK_M = 1e-3  # a recording's numbers are rounded
_WAYS = {actions.FORWARD: 0.0, actions.MOVE_LEFT: -math.pi / 2, actions.MOVE_RIGHT: math.pi / 2}


class Discrete(NamedTuple):
    moves: list[int]
    # The farthest that the drone ever is from the pilot's place at that moment: over the ground, and in height.
    deviation_m: tuple[float, float]


def discretise(flown: Sequence[Pose]) -> Discrete:
    """Returns moves that follow a flight within 5 m and 2 m. One is made whenever the pilot is a whole unit away."""
    pose, moves, deviation = flown[0], [], (0.0, 0.0)
    for pilot, last in _closely(flown):
        while due := _moves_due(pose, pilot, STEP_M / 2 + 1 if last else STEP_M - _SLACK_M):
            for move in due:
                pose = after(pose, move)
            moves += due
        deviation = max(deviation[0], pose.ground_distance(pilot.position)), max(deviation[1], abs(pose.z - pilot.z))
    return Discrete(moves + _turns(math.remainder(flown[-1].yaw - pose.yaw, math.tau) / TURN_RAD), deviation)


def _closely(flown: Sequence[Pose]) -> Iterator[tuple[Pose, bool]]:
    for start, end in pairwise(flown):
        strides = math.ceil(math.dist(start.position, end.position) / _STRIDE_M)
        points = np.linspace(start.position, end.position, strides + 1)[1:].tolist() if strides > 1 else [end.position]
        for x, y, z in points:
            yield Pose(x, y, z, end.yaw), False
    yield flown[-1], True


def _moves_due(pose: Pose, pilot: Pose, reach_m: float) -> list[int]:
    """Returns the moves that catch up with the pilot. They climb early and descend late, to stay above roofs."""
    if pose.z - pilot.z > CLIMB_M / 2:
        return [actions.UP]
    if pilot.z - pose.z >= CLIMB_M - _SLACK_M:
        return [actions.DOWN]
    if pose.ground_distance(pilot.position) < reach_m:
        return []
    bearing, looking = pose.bearing(pilot.position), math.remainder(pilot.yaw - pose.yaw, math.tau)
    if abs(bearing) <= _DEAD_AHEAD:
        return [actions.FORWARD]
    turns = 0 if abs(looking) < 0.8 * TURN_RAD else round(looking / TURN_RAD)  # to face as the pilot does
    for move, way in _WAYS.items():
        if abs(math.remainder(bearing - turns * TURN_RAD - way, math.tau)) <= _ROUGHLY_AHEAD:
            return [*_turns(turns), move]
    return [*_turns(math.copysign(math.ceil((abs(bearing) - _NEARLY_AHEAD) / TURN_RAD), bearing)), actions.FORWARD]


def _turns(rightward: float) -> list[int]:
    return [actions.TURN_RIGHT if rightward > 0 else actions.TURN_LEFT] * round(abs(rightward))
