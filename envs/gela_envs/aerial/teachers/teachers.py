"""Teachers for the air. All but the recorded one answer from any pose, as DAgger needs."""

import math
from collections.abc import Sequence
from typing import Literal

from gela_envs.aerial.actions import DOWN, FORWARD, LEVEL_M, STEP_M, STOP, TURN_LEFT, TURN_RAD, TURN_RIGHT, UP, after
from gela_envs.aerial.dataset import Flight
from gela_envs.aerial.teachers import planning
from gela_envs.aerial.teachers.corners import Corners
from gela_envs.aerial.teachers.progress import PathProgress
from gela_envs.aerial.teachers.streets import StreetFollower
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Occupancy

TeacherName = Literal["lag", "goal", "recorded", "corners", "streets"]


class Teacher:
    """One episode's teacher. With an occupancy grid, it plans round whatever blocks the straight way."""

    def __init__(self, name: TeacherName, flight: Flight, progress: PathProgress, grid: Occupancy | None) -> None:
        self._name, self._flight, self._progress, self._grid = name, flight, progress, grid
        self._plan: dict[Pose, int] = {}  # what to do at each pose of the latest detour
        self.unreachable = False  # the grid showed no way to the latest target, so the label heads straight for it
        self._corners = Corners(flight.reference)
        self._streets = StreetFollower(flight.waypoints) if name == "streets" else None
        self._followed, self._actions_fit = 0, flight.actions_fit
        self.corner = 0.0, 0.0  # the bearing and the distance of the leg's end, at the latest label

    @property
    def row(self) -> int:
        """The row of the reference path that the drone had come to at the latest label."""
        return self._corners.row if self._name == "corners" else self._progress.nearest_row

    def label(self, pose: Pose, steps: int) -> int:
        recorded, progress = self._flight.actions, self._progress
        if steps >= self._followed:  # a label may be asked for again after a simulator's fault
            self.corner, self._followed = self._corners.follow(pose), steps + 1
        if self._name == "corners":
            return self._round_obstacles(pose, self._corners.label(pose), self._corners.next_corner)
        if self._streets:
            action = self._streets.label(pose)
            if self._grid is None:  # then there is no need to look ahead, which is slow
                return action
            return self._round_obstacles(pose, action, progress.points[progress.look_ahead()])
        if self._name == "recorded":
            return recorded.item(steps) if steps < len(recorded) else STOP
        if self._name == "goal":
            return self._head_for(pose, self._flight.goal, self._flight.goal, last=True)
        if progress.row is not None and self._actions_fit:
            return recorded.item(progress.row)
        ahead = progress.look_ahead()
        is_last = ahead == len(progress.points) - 1
        return self._head_for(pose, progress.points[progress.index], progress.points[ahead], is_last)

    def _head_for(self, pose: Pose, nearest: Sequence[float], target: Sequence[float], last: bool) -> int:
        return self._round_obstacles(pose, steer(pose, nearest, target, last), target)

    def _round_obstacles(self, pose: Pose, action: int, target: Sequence[float]) -> int:
        self.unreachable = False
        if self._grid is None or action == STOP:
            return action
        if pose not in self._plan:
            actions = planning.detour(self._grid, pose, action, target)
            self.unreachable = actions is None
            self._plan, at = {}, pose
            for planned in actions or ():
                self._plan[at], at = planned, after(at, planned)
        return self._plan.pop(pose, action)


def steer(pose: Pose, nearest: Sequence[float], target: Sequence[float], last: bool) -> int:
    """Climb first; descend only over the path, where it is known to be clear; otherwise turn or fly on.

    `nearest` is the path's point beside the drone. A target that the drone would pass closely needs no turn.
    """
    below, distance = target[2] - pose.z, pose.ground_distance(target)
    if below < -LEVEL_M:
        return UP
    over_path = pose.ground_distance(nearest) <= planning.CLOSE_M and nearest[2] - pose.z > LEVEL_M
    if below > LEVEL_M and (distance <= planning.CLOSE_M or over_path):
        return DOWN
    if last and distance <= planning.CLOSE_M:
        return STOP
    turn = pose.bearing(target)
    if abs(turn) <= TURN_RAD * 0.51 or (abs(turn) < math.pi / 4 and distance * math.sin(abs(turn)) <= STEP_M):
        return FORWARD
    return TURN_RIGHT if turn > 0 else TURN_LEFT
