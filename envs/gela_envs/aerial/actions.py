"""The drone's eight actions. Each is a teleport: there is no physics, noise or boundary."""

import math
from collections.abc import Iterable
from itertools import accumulate

from gela_sim_bridge.pose import Pose

STOP, FORWARD, TURN_LEFT, TURN_RIGHT, UP, DOWN, MOVE_LEFT, MOVE_RIGHT = range(8)
ACTIONS = 8
NAMES = ("stop", "forward", "turn left", "turn right", "up", "down", "move left", "move right")
STEP_LIMIT = 500  # the benchmark's, for an episode
STEP_M, CLIMB_M, TURN_RAD = 5.0, 2.0, math.radians(15)
LEVEL_M = CLIMB_M / 2 + 0.01  # no climb brings two heights that are this near any nearer

# Ahead, right, down, turn.
MOVES = (
    (0.0, 0.0, 0.0, 0.0),
    (STEP_M, 0.0, 0.0, 0.0),
    (0.0, 0.0, 0.0, -TURN_RAD),
    (0.0, 0.0, 0.0, TURN_RAD),
    (0.0, 0.0, -CLIMB_M, 0.0),
    (0.0, 0.0, CLIMB_M, 0.0),
    (0.0, -STEP_M, 0.0, 0.0),
    (0.0, STEP_M, 0.0, 0.0),
)


def after(pose: Pose, action: int) -> Pose:
    return pose.moved(*MOVES[action])


def poses_along(start: Pose, moves: Iterable[int]) -> list[Pose]:
    return list(accumulate(moves, after, initial=start))


def action_between(pose: Pose, later: Pose) -> int:
    """Returns the move that comes nearest to leading from one pose to the other."""

    def miss(action: int) -> float:
        moved = after(pose, action)
        return math.dist(moved.position, later.position) + abs(math.remainder(moved.yaw - later.yaw, math.tau))

    return min(range(FORWARD, ACTIONS), key=miss)
