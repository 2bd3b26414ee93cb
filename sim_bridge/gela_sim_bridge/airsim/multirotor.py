"""Flying a vehicle in Multirotor mode, where it has weight and takes time."""

import math
import time
from contextlib import suppress
from typing import Any

from gela_core.errors import SimulatorFault
from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.client import AirSimClient, Refusal
from gela_sim_bridge.pose import Pose

_LANDED, _ANY_DIRECTION = 0, 0  # of AirSim's LandedState and DrivetrainType
_AUTOMATIC_LOOKAHEAD = (-1.0, 1.0)
_YAW_MARGIN_DEG = 1.0
_SOUTHMOST_DEG = 180 - _YAW_MARGIN_DEG  # AirSim does not wrap the gap to its target, so it could wait at 180°
_THERE = (0.3, math.radians(2 * _YAW_MARGIN_DEG))  # no need to move
_NEAR_ENOUGH = (1.0, math.radians(7.5))  # half of the smallest move
_APPROACHES = 3
_SETTLING_S = 10.0


class Multirotor:
    """`task_s` bounds each manoeuvre, and must be under the client's deadline."""

    def __init__(self, client: AirSimClient, vehicle: str, task_s: float) -> None:
        self._client, self._vehicle, self._task_s = client, vehicle, task_s

    def take_off(self) -> None:
        self._call("enableApiControl", True)
        if not (self._call("isApiControlEnabled") and self._call("armDisarm", True)):
            raise SimulatorFault(f"{self._vehicle} would not arm. Check that its remote control allows API control.")
        self._client.call("simPause", False)
        deadline = time.monotonic() + _SETTLING_S
        while self._state()["landed_state"] == _LANDED:
            try:
                self._call("takeoff", self._task_s)
                return
            except Refusal:  # AirSim refuses while a vehicle moves, as one does just after it spawns
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def hover(self) -> None:
        self._call("hover")

    def fly_to(self, target: Pose, speed_m_s: float) -> None:
        """AirSim often answers false after a good move, and overshoots. So the pose is what counts."""
        yaw_deg = min(max(math.degrees(target.yaw), -_SOUTHMOST_DEG), _SOUTHMOST_DEG)
        facing = self._client.struct(wire.YAW_MODE, [False, yaw_deg])
        pose = self._client.pose(self._vehicle)
        for approach in range(_APPROACHES):
            if pose.near(target, *(_NEAR_ENOUGH if approach else _THERE)):
                return
            if math.dist(pose.position, target.position) > _THERE[0]:
                way = (speed_m_s / (1 + approach), self._task_s, _ANY_DIRECTION, facing, *_AUTOMATIC_LOOKAHEAD)
                self._call("moveToPosition", *map(float, target.position), *way)
            self._call("rotateToYaw", yaw_deg, self._task_s, _YAW_MARGIN_DEG)  # which also holds the position
            pose = self._client.pose(self._vehicle)
        if not pose.near(target, *_NEAR_ENOUGH):
            gap = math.dist(pose.position, target.position)
            raise SimulatorFault(f"{self._vehicle} stays {gap:.1f} m from its next pose. Something is in its way.")

    def release(self) -> bool:
        """Stop, hover and give up control, leaving the motors armed. Tells whether the simulator was paused for it.

        AirSim's own flight controller then obeys the remote control. With none, that is no throttle, and a fall.
        """
        try:
            self._call("cancelLastTask")
            self.hover()
            with suppress(Refusal):
                if not self._client.fields(wire.RC_DATA, self._state()["rc_data"])["is_valid"]:
                    self._client.call("simPause", True)
                    return True
            return False
        finally:
            self._call("enableApiControl", False)

    def _state(self) -> dict[str, Any]:
        return self._client.fields(wire.MULTIROTOR_STATE, self._call("getMultirotorState"))

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._client.call(method, *arguments, self._vehicle)
