"""AirSim's manoeuvres. Each commands the controller, yields to wait a period, and returns the call's answer."""

import math
from collections.abc import Generator

import numpy as np

from gela_sim_bridge.city_server.controller import STILL, FlightController, Goal

PERIOD_S = 0.02
Manoeuvre = Generator[None, None, bool]

_NEAR_ENOUGH_M = 0.5
_LOOKAHEAD_S, _LEAST_LOOKAHEAD_M = 0.6, 0.75
_TAKE_OFF_M, _TAKE_OFF_M_S, _LANDING_M_S = 2.0, 0.5, 0.2
_STILL_M_S, _STILL_RAD_S = 0.05, 0.01
_PERIODS_AT_REST = 10  # which end a landing


def at_velocity(controller: FlightController, goal: Goal, duration_s: float) -> Manoeuvre:
    for _ in _periods(duration_s):
        controller.command(goal)
        yield
    return True


def to_position(
    controller: FlightController,
    target: np.ndarray,
    speed_m_s: float,
    timeout_s: float,
    facing: Goal,
    lookahead_m: float,
) -> Manoeuvre:
    """It chases a point that runs ahead of it along a straight line, and ends without braking.

    Once that point is the target, it gives up as soon as it gains no ground, so a move shorter than the lookahead is
    never begun. A negative `lookahead_m` is chosen by the speed.
    """
    if lookahead_m < 0:
        lookahead_m = max(_LOOKAHEAD_S * speed_m_s, _LEAST_LOOKAHEAD_M)
    airframe, start = controller.airframe, controller.airframe.position
    length_m = math.dist(start, target)
    direction = (target - start) / max(length_m, 1e-9)
    done_m = gained_m = astray_m = 0.0
    for _ in _periods(timeout_s):
        chased_m = min(done_m + lookahead_m + astray_m, length_m)
        if chased_m == length_m and gained_m <= 0:
            return False
        gap_m = start + chased_m * direction - airframe.position
        controller.command(facing._replace(vector=_towards(gap_m, speed_m_s)))
        yield
        if done_m == length_m:
            return True
        along_m = float((airframe.position - start) @ direction)
        astray_m = math.dist(airframe.position, start + along_m * direction)
        gained_m = along_m - done_m
        done_m = min(max(along_m, done_m), length_m)
    return False


def to_yaw(controller: FlightController, yaw_rad: float, timeout_s: float, margin_rad: float) -> Manoeuvre:
    """It makes for the place where it began, and ends when the yaw is right, however fast it is flying."""
    airframe = controller.airframe
    staying = Goal(airframe.position, is_position=True)
    for _ in _periods(timeout_s):
        gap_rad = airframe.pose.yaw - math.remainder(yaw_rad, math.tau)  # which AirSim does not wrap
        facing_it = abs(gap_rad) <= margin_rad
        controller.command(staying if facing_it else staying._replace(yaw_rad=yaw_rad))
        if facing_it and abs(airframe.turning_rad_s[2]) <= _STILL_RAD_S:
            return True
        yield
    return False


def taking_off(controller: FlightController, timeout_s: float) -> Manoeuvre:
    if (speed_m_s := np.linalg.norm(controller.airframe.velocity)) > _STILL_M_S:
        raise ValueError(f"a vehicle that is moving, at {speed_m_s:.2f} m/s, cannot take off")
    above = controller.airframe.position - (0, 0, _TAKE_OFF_M)
    return to_position(controller, above, _TAKE_OFF_M_S, timeout_s, STILL, lookahead_m=-1)


def landing(controller: FlightController, timeout_s: float) -> Manoeuvre:
    at_rest = 0
    for _ in _periods(timeout_s):
        controller.command(Goal(np.array([0, 0, _LANDING_M_S])))
        yield
        at_rest = at_rest + 1 if controller.airframe.velocity[2] <= _STILL_M_S else 0
        if at_rest > _PERIODS_AT_REST:
            return True
    return False


def _periods(seconds: float) -> range:
    return range(round(seconds / PERIOD_S))


def _towards(gap_m: np.ndarray, speed_m_s: float) -> np.ndarray:
    """Returns the velocity for a gap. It takes no notice of half a metre, nor of so much in height."""
    distance_m = np.linalg.norm(gap_m)
    if distance_m < _NEAR_ENOUGH_M:
        return np.zeros(3)
    velocity = gap_m * (speed_m_s / distance_m)
    if abs(gap_m[2]) <= _NEAR_ENOUGH_M:
        velocity[2] = 0
    return velocity
