"""The flight controller of `gela sim`'s multirotor. It has the gains and the habits of AirSim's simple_flight."""

import math
from typing import NamedTuple

import numpy as np

from gela_sim_bridge.city_server.airframe import STEP_S, Airframe

_SILENCE_S = 0.06  # after which it holds its place
_IDLE_THROTTLE, CENTRED_THROTTLE = 0.067, 0.5  # with no remote control, and with a gamepad left alone
_LEAST_THROTTLE = 0.3  # while it follows a goal
_HOMING_PER_S, _FASTEST_HOMING_M_S = 1.5, 6.0
_TILT_RAD_PER_M_S, _MOST_TILT_RAD = 0.114, 0.571
_TURNING_PER_S, _FASTEST_TURNING_RAD_S = 6.25, 2.5
_THROTTLE_PER_M_S = 1.0  # of too fast a descent. The trim grows by as much each second.
_TRIM_LEAK_PER_S = 0.033
_STILL_M_S = 0.08


class Goal(NamedTuple):
    """A velocity to fly at, or a position to make for. Both are north, east and down."""

    vector: np.ndarray
    is_position: bool = False
    yaw_rad: float | None = None  # None turns at the next field's rate
    yaw_rate_rad_s: float = 0.0


STILL = Goal(np.zeros(3))


class FlightController:
    def __init__(self, airframe: Airframe, gamepad: bool) -> None:
        self.airframe = airframe
        self._remote_throttle = CENTRED_THROTTLE if gamepad else _IDLE_THROTTLE
        self._goal: Goal | None = None  # None obeys the remote control
        self._silent_s = math.inf  # it stays infinite after a silence, so each command is followed by one hold
        self._trim = 0.0
        self.controlled, self.armed = False, True
        self.flying = gamepad  # it judges by its throttle, and not by the ground

    @property
    def idle(self) -> bool:
        """Returns whether nothing will change until it is told something."""
        return self.airframe.resting and self._goal is None

    def control(self, enabled: bool) -> None:
        """Gives or takes API control. Both load the remote control's sticks, so a drone in the air begins to fall."""
        self.controlled, self._goal = enabled, None

    def arm(self, armed: bool) -> bool:
        if self.controlled and armed != self.armed:
            self.armed, self._goal = armed, None
        return self.controlled

    def command(self, goal: Goal) -> None:
        if self.controlled and self.armed:
            self._aim(goal)
            self._silent_s = 0.0

    def step(self, now_ns: int) -> None:
        airframe = self.airframe
        if self.controlled and self.armed and self.flying and _SILENCE_S < self._silent_s < math.inf:
            self._aim(Goal(airframe.position, is_position=True))
            self._silent_s = math.inf
        self._silent_s += STEP_S
        if self._goal is None:
            throttle = self._remote_throttle if self.armed else 0.0
            turning = self._turning_to(0.0, 0.0, STILL)
        else:
            ahead, right, down = self._lacking_m_s(self._goal).tolist()
            throttle = self._throttle(down)
            turning = self._turning_to(_tilt_for(right), -_tilt_for(ahead), self._goal)
        airframe.step(throttle, turning, now_ns)
        if throttle > _IDLE_THROTTLE:
            self.flying |= not airframe.resting
        elif np.abs(airframe.velocity).max() < _STILL_M_S:
            self.flying = False

    def _aim(self, goal: Goal) -> None:
        if self._goal is None or self._goal.is_position != goal.is_position:
            self._trim = 0.0
        self._goal = goal

    def _lacking_m_s(self, goal: Goal) -> np.ndarray:
        """Returns the velocity that it lacks, along its own axes.

        simple_flight turns each axis of a position into its own frame apart from the others. So it holds its place
        well only while it faces roughly north or south, and circles ever wider at about 65° from those.
        """
        airframe = self.airframe
        if not goal.is_position:
            return (goal.vector - airframe.velocity) @ airframe.axes
        homing = np.clip(_HOMING_PER_S * (goal.vector - airframe.position), -_FASTEST_HOMING_M_S, _FASTEST_HOMING_M_S)
        return homing * airframe.axes.diagonal() - airframe.velocity @ airframe.axes

    def _throttle(self, lacking_down_m_s: float) -> float:
        lift = -_THROTTLE_PER_M_S * lacking_down_m_s
        self._trim = _within(0.5, self._trim + STEP_S * (lift - _TRIM_LEAK_PER_S * self._trim))
        return max(0.5 + _within(0.5, lift + self._trim), _LEAST_THROTTLE)

    def _turning_to(self, roll_rad: float, pitch_rad: float, goal: Goal) -> np.ndarray:
        roll, pitch, yaw = self.airframe.angles_rad.tolist()
        yawing = goal.yaw_rate_rad_s if goal.yaw_rad is None else _turning_for(goal.yaw_rad - yaw)
        return np.array([_turning_for(roll_rad - roll), _turning_for(pitch_rad - pitch), yawing])


def _tilt_for(lacking_m_s: float) -> float:
    return _within(_MOST_TILT_RAD, _TILT_RAD_PER_M_S * lacking_m_s)


def _turning_for(gap_rad: float) -> float:
    return _within(_FASTEST_TURNING_RAD_S, _TURNING_PER_S * math.remainder(gap_rad, math.tau))


def _within(bound: float, value: float) -> float:
    return min(max(value, -bound), bound)
