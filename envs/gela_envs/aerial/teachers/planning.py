"""Planning round obstacles. The search is over the drone's own actions, so a plan needs no steering."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from gela_envs.aerial.actions import ACTIONS, CLIMB_M, MOVES, STEP_M, TURN_RAD, after
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M, Occupancy

CLOSE_M = 7.5  # over the ground: near enough to a target to descend on it, or to stop

_WINDOW = (72, 72, 48)  # cells around the drone; a farther target is approached one window at a time
_MARGIN_M = 1.0  # covers the camera's mount and the collision rule's 0.4 m
_GREED = 1.5  # weighs the estimate of what is left: plans may be this much too long, and come far sooner
_MOST_STATES = 60_000
_HEADINGS = 24


def detour(grid: Occupancy, pose: Pose, straight_action: int, target: Sequence[float]) -> list[int] | None:
    """Returns the actions that lead round to a target: none if the straight way is clear, None if there is no way."""
    first = np.floor(np.divide(pose.position, CELL_M)).astype(np.int64) - np.array(_WINDOW) // 2
    solid, corner = np.ascontiguousarray(grid.solid(first, _WINDOW)), first * CELL_M
    start, end, moved = (
        np.array(point) - corner for point in (pose.position, target, after(pose, straight_action).position)
    )
    top = min(start[2], end[2])
    ways = [(start, moved), (start, (*start[:2], top)), ((*start[:2], top), (*end[:2], top)), ((*end[:2], top), end)]
    if all(_is_clear(solid, *way_start, *way_end) for way_start, way_end in ways):
        return []
    found, actions = _search(solid, np.array([*start, pose.yaw]), end, np.array(MOVES))
    return actions.tolist() if found else None


@njit(cache=True)
def _search(solid: np.ndarray, start: np.ndarray, end: np.ndarray, moves: np.ndarray) -> tuple[bool, np.ndarray]:
    """Returns whether there is a way, and its actions, by weighted A*. It visits each cell once for each heading."""
    poses, parents = np.empty((_MOST_STATES, 4)), np.zeros((_MOST_STATES, 3), np.int64)  # state, action, steps
    seen = np.zeros((*solid.shape, _HEADINGS), np.bool_)
    poses[0], states, waiting = start, 1, [(0.0, 0)]
    while waiting and states + ACTIONS < _MOST_STATES:
        state = heapq.heappop(waiting)[1]
        x, y, z, yaw = poses[state, 0], poses[state, 1], poses[state, 2], poses[state, 3]
        arrived = math.hypot(end[0] - x, end[1] - y) <= CLOSE_M and abs(end[2] - z) <= CLIMB_M / 2 + 0.01
        if arrived or not _inside(solid, x, y, z, STEP_M + _MARGIN_M):
            actions = np.empty(parents[state, 2], np.int64)
            for step in range(len(actions) - 1, -1, -1):
                actions[step], state = parents[state, 1], parents[state, 0]
            return True, actions
        for action in range(1, ACTIONS):
            ahead, right, down, turn = moves[action, 0], moves[action, 1], moves[action, 2], moves[action, 3]
            new_x = x + ahead * math.cos(yaw) - right * math.sin(yaw)
            new_y = y + ahead * math.sin(yaw) + right * math.cos(yaw)
            heading = round((yaw + turn - start[3]) / TURN_RAD) % _HEADINGS
            cell = (int(new_x / CELL_M), int(new_y / CELL_M), int((z + down) / CELL_M), heading)
            if seen[cell] or (turn == 0 and not _is_clear(solid, x, y, z, new_x, new_y, z + down)):
                continue
            seen[cell], steps = True, parents[state, 2] + 1
            poses[states], parents[states] = (new_x, new_y, z + down, yaw + turn), (state, action, steps)
            heapq.heappush(waiting, (steps + _GREED * _estimate(poses[states], end), states))
            states += 1
    return False, np.empty(0, np.int64)


@njit(cache=True)
def _estimate(pose: np.ndarray, end: np.ndarray) -> float:
    """Returns the steps to the end if nothing were in the way. Turns count half, since sidesteps can save them."""
    north, east = end[0] - pose[0], end[1] - pose[1]
    turn = abs((math.atan2(east, north) - pose[3] + math.pi) % math.tau - math.pi)
    return math.hypot(north, east) / STEP_M + abs(end[2] - pose[2]) / CLIMB_M + 0.5 * turn / TURN_RAD


@njit(cache=True)
def _is_clear(solid: np.ndarray, x: float, y: float, z: float, end_x: float, end_y: float, end_z: float) -> bool:
    """Whether a line keeps its margin from everything solid, as far as the window shows. Its start may be tight."""
    samples = math.ceil(math.sqrt((end_x - x) ** 2 + (end_y - y) ** 2 + (end_z - z) ** 2) / (0.9 * CELL_M))
    for sample in range(1, samples + 1):
        share = sample / samples
        north, east, down = x + (end_x - x) * share, y + (end_y - y) * share, z + (end_z - z) * share
        if not _inside(solid, north, east, down, _MARGIN_M):
            break
        for i in (int((north - _MARGIN_M) / CELL_M), int((north + _MARGIN_M) / CELL_M)):
            for j in (int((east - _MARGIN_M) / CELL_M), int((east + _MARGIN_M) / CELL_M)):
                if solid[i, j, int(down / CELL_M)]:
                    return False
    return True


@njit(cache=True)
def _inside(solid: np.ndarray, x: float, y: float, z: float, margin_m: float) -> bool:
    north, east, down = solid.shape[0] * CELL_M, solid.shape[1] * CELL_M, solid.shape[2] * CELL_M
    return min(x, y, z, north - x, east - y, down - z) > margin_m
