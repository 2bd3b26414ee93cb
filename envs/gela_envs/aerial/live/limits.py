"""What bounds a live flight."""

import math
from dataclasses import dataclass

from gela_core.errors import require_at_least
from gela_envs.aerial.actions import STOP, after
from gela_sim_bridge.pose import Pose

_ROUNDING_M = 1e-6


@dataclass(frozen=True)
class FlightLimits:
    """The bounds of a live flight. By default there are none."""

    max_height_m: float = math.inf  # above the flight's start
    max_distance_m: float = math.inf  # from there, over the ground
    max_time_s: float = math.inf
    clearance_m: float | None = None  # that a move must leave between the drone's middle and whatever is in its way

    def __post_init__(self) -> None:
        require_at_least(0, **vars(self))

    def objection(self, start: Pose, pose: Pose, action: int, elapsed_s: float) -> str | None:
        """Returns why an action must not be taken at `pose`, if it must not. The drone's guard keeps the clearance."""
        target = after(pose, action)
        if action == STOP:
            return None
        if (height_m := start.z - target.z) > self.max_height_m + _ROUNDING_M:
            return f"it would be {height_m:.0f} m above the start, and --max-height-m is {self.max_height_m:g}"
        if (distance_m := start.ground_distance(target)) > self.max_distance_m + _ROUNDING_M:
            return f"it would be {distance_m:.0f} m from the start, and --max-distance-m is {self.max_distance_m:g}"
        if elapsed_s >= self.max_time_s:
            return f"it has flown for {elapsed_s:.0f} s, and --max-time-s is {self.max_time_s:g}"
        return None


MULTIROTOR_LIMITS = FlightLimits(max_height_m=120, max_distance_m=500, max_time_s=900, clearance_m=1)
