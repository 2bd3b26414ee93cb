"""The methods that Multirotor mode adds to `gela sim`: arming, taking off and flying to a pose."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gela_sim_bridge.airsim import wire
from gela_sim_bridge.pose import Pose

# A released vehicle stays where it is, as if a pilot held it. So the remote control counts as connected.
_REMOTE_CONTROL = (0, *[0.0] * 6, 0, "", True, True)


def rotor_methods(service: Any) -> dict[str, Callable[..., Any]]:
    """`service` is the `CityService` that offers them."""

    def move(
        x: float,
        y: float,
        z: float,
        speed_m_s: float,
        timeout_s: float,
        _drivetrain: int,
        yaw_mode: Any,
        _lookahead: float,
        _adaptive_lookahead: float,
        name: str,
    ) -> Future[bool]:
        vehicle, (is_rate, yaw_deg) = service.vehicle(name), service.fields(wire.YAW_MODE, yaw_mode)
        target = Pose(float(x), float(y), float(z), vehicle.pose.yaw if is_rate else math.radians(yaw_deg))
        return vehicle.fly(target, float(speed_m_s), float(timeout_s))

    def turn(yaw_deg: float, timeout_s: float, _margin_deg: float, name: str) -> Future[bool]:
        vehicle = service.vehicle(name)
        return vehicle.fly(vehicle.pose._replace(yaw=math.radians(yaw_deg)), 1.0, float(timeout_s))

    def hover(name: str) -> bool:
        service.vehicle(name).cancel()
        return True

    def state(name: str) -> Any:
        place = service.struct(("latitude", "longitude", "altitude"), [0.0] * 3)
        sensed = service.collision(name), service.kinematics(name), place, time.time_ns()
        remote = service.struct(wire.RC_DATA, _REMOTE_CONTROL)
        return service.struct(wire.MULTIROTOR_STATE, (*sensed, int(service.vehicle(name).flying), remote))

    return {
        "enableApiControl": lambda enabled, name: service.vehicle(name).control(bool(enabled)),
        "isApiControlEnabled": lambda name: service.vehicle(name).controlled,
        "armDisarm": lambda armed, name: service.vehicle(name).arm(bool(armed)),
        "takeoff": lambda timeout_s, name: service.vehicle(name).take_off(float(timeout_s)),
        "moveToPosition": move,
        "rotateToYaw": turn,
        "hover": hover,
        "cancelLastTask": lambda name: service.vehicle(name).cancel(),
        "getMultirotorState": state,
    }
