"""One drone on one episode: where it has been, what it earns, and how it scores."""

import math

import numpy as np

from gela_envs.aerial.actions import STEP_M, STOP
from gela_envs.aerial.dataset import Flight
from gela_envs.aerial.teachers.progress import PathProgress
from gela_envs.aerial.teachers.teachers import Teacher
from gela_envs.aerial.world.metrics import flight_scores
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.contracts.world import Ending
from gela_sim_bridge.occupancy import Occupancy
from gela_sim_bridge.pose import Pose


class Drone:
    def __init__(self, episode: int, flight: Flight, options: AerialOptions, seed: int) -> None:
        self.episode, self.flight, self._options = episode, flight, options
        self.poses = [_pushed(flight.start, options.start_push_m, seed)]
        self.previous_action, self.ending = STOP, Ending.RUNNING
        self._progress = PathProgress([Pose(*row) for row in flight.reference.tolist()] or [flight.start])
        self._progress.update(self.pose)
        self._remaining_m = self._progress.remaining_m(self.pose)

    @property
    def pose(self) -> Pose:
        return self.poses[-1]

    @property
    def steps(self) -> int:
        return len(self.poses) - 1

    def hire_teacher(self, grid: Occupancy | None) -> Teacher:
        return Teacher(self._options.teacher, self.flight, self._progress, grid)

    def move_to(self, pose: Pose) -> None:
        self.poses.append(pose)
        self._progress.update(self.pose)
        if self.steps >= self._options.max_steps:
            self.ending = Ending.OUT_OF_STEPS

    def collect_reward(self) -> float:
        """For the latest step: STOP earns 2 + 2·nDTW on success, else −2; a collision −2; a move its progress."""
        if self.ending == Ending.STOPPED:
            scores = self.scores()
            return 2 + 2 * scores["ndtw"] if scores["sr"] else -2.0
        if self.ending == Ending.COLLIDED:
            return -2.0
        before, self._remaining_m = self._remaining_m, self._progress.remaining_m(self.pose)
        return (before - self._remaining_m) / STEP_M

    def scores(self) -> dict[str, float]:
        visited = [pose.position for pose in self.poses]
        return flight_scores(
            visited, self.flight.goal, self.flight.reference, may_succeed(self.ending, self._options.success)
        )


def may_succeed(ending: Ending, rule: str) -> bool:
    return ending == Ending.STOPPED or (rule == "any_ending" and ending != Ending.FAULT)


def _pushed(start: Pose, limit_m: float, seed: int) -> Pose:
    if not limit_m:
        return start
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=3)
    ahead, right, up = (direction / np.linalg.norm(direction) * rng.uniform(0, limit_m)).tolist()
    return start.moved(ahead, right, -abs(up), rng.uniform(-math.pi, math.pi))
