"""The methods that Multirotor mode adds to `gela sim`: arming, taking off, flying and landing."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.structs import Structs, finite
from gela_sim_bridge.city_server import manoeuvres
from gela_sim_bridge.city_server.clock import Clock
from gela_sim_bridge.city_server.controller import CENTRED_THROTTLE, STILL, Goal
from gela_sim_bridge.city_server.vehicle import Quadrotor

_FACING_THE_WAY = 1  # of AirSim's DrivetrainType


class RotorMethods:
    """The calls that fly a multirotor. Each is made inside the clock's `present`."""

    def __init__(self, quadrotor: Callable[[str], Quadrotor], clock: Clock, structs: Structs) -> None:
        self._quadrotor, self._clock, self._structs = quadrotor, clock, structs

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {
            "enableApiControl": lambda enabled, name: self._quadrotor(name).control(bool(enabled)),
            "isApiControlEnabled": lambda name: self._quadrotor(name).controlled,
            "armDisarm": lambda armed, name: self._quadrotor(name).controller.arm(bool(armed)),
            "takeoff": self._take_off,
            "land": self._land,
            "moveByVelocity": self._move_by_velocity,
            "moveToPosition": self._move_to_position,
            "rotateToYaw": self._rotate_to_yaw,
            "hover": self._hover,
            "cancelLastTask": lambda name: self._quadrotor(name).cancel(),
            "getMultirotorState": self._state,
        }

    def _take_off(self, timeout_s: float, name: str) -> Future[bool]:
        quadrotor = self._quadrotor(name)
        return self._clock.begin(quadrotor, manoeuvres.taking_off(quadrotor.controller, _seconds(timeout_s)))

    def _land(self, timeout_s: float, name: str) -> Future[bool]:
        quadrotor = self._quadrotor(name)
        return self._clock.begin(quadrotor, manoeuvres.landing(quadrotor.controller, _seconds(timeout_s)))

    def _move_by_velocity(
        self, north: float, east: float, down: float, duration_s: float, drivetrain: int, yaw_mode: Any, name: str
    ) -> Future[bool]:
        velocity = np.array(finite(north, east, down))
        goal = self._facing(drivetrain, yaw_mode, velocity)._replace(vector=velocity)
        quadrotor = self._quadrotor(name)
        return self._clock.begin(quadrotor, manoeuvres.at_velocity(quadrotor.controller, goal, _seconds(duration_s)))

    def _move_to_position(
        self,
        north: float,
        east: float,
        down: float,
        speed_m_s: float,
        timeout_s: float,
        drivetrain: int,
        yaw_mode: Any,
        lookahead_m: float,
        _adaptive_lookahead: float,
        name: str,
    ) -> Future[bool]:
        quadrotor, target = self._quadrotor(name), np.array(finite(north, east, down))
        speed_m_s, lookahead_m = finite(speed_m_s, lookahead_m)
        if speed_m_s <= 0:
            raise ValueError("a speed must be positive")
        facing = self._facing(drivetrain, yaw_mode, target - quadrotor.airframe.position)
        timeout_s = _seconds(timeout_s)
        manoeuvre = manoeuvres.to_position(quadrotor.controller, target, speed_m_s, timeout_s, facing, lookahead_m)
        return self._clock.begin(quadrotor, manoeuvre)

    def _rotate_to_yaw(self, yaw_deg: float, timeout_s: float, margin_deg: float, name: str) -> Future[bool]:
        quadrotor = self._quadrotor(name)
        yaw_rad, margin_rad = map(math.radians, finite(yaw_deg, margin_deg))
        manoeuvre = manoeuvres.to_yaw(quadrotor.controller, yaw_rad, _seconds(timeout_s), margin_rad)
        return self._clock.begin(quadrotor, manoeuvre)

    def _hover(self, name: str) -> bool:
        """Ends the manoeuvre under way. As in AirSim, it sends the controller nothing."""
        self._quadrotor(name).cancel()
        return False

    def _facing(self, drivetrain: int, yaw_mode: Any, way: np.ndarray) -> Goal:
        is_rate, degrees = self._structs.fields(wire.YAW_MODE, yaw_mode)
        radians = math.radians(*finite(degrees))
        if is_rate:
            return STILL._replace(yaw_rate_rad_s=radians)
        if drivetrain == _FACING_THE_WAY:
            radians += math.atan2(way[1], way[0])
        return STILL._replace(yaw_rad=radians)

    def _state(self, name: str) -> Any:
        """Returns a multirotor's state. As in AirSim, that holds no contact: `simGetCollisionInfo` does."""
        quadrotor, structs = self._quadrotor(name), self._structs
        remote = dict.fromkeys(wire.RC_DATA, 0.0) | {
            "timestamp": 0,
            "throttle": CENTRED_THROTTLE if quadrotor.gamepad else 0.0,
            "switches": 0,
            "vendor_id": "",
            "is_initialized": quadrotor.gamepad,
            "is_valid": quadrotor.gamepad,
        }
        state = (
            structs.collision(False, None),
            structs.kinematics(quadrotor.motion()),
            structs.struct(("latitude", "longitude", "altitude"), [0.0] * 3),
            self._clock.now_ns,
            int(quadrotor.controller.flying),
            structs.struct(wire.RC_DATA, list(remote.values())),
        )
        return structs.struct(wire.MULTIROTOR_STATE, state)


def _seconds(value: float) -> float:
    """Reads a duration. The official client's default for "no timeout" is 3e38."""
    return finite(min(value, 1e8))[0]
