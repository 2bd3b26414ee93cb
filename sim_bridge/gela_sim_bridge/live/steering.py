"""The velocities that bring a multirotor to a pose, at rest and level. Vectors are north, east and down.

AirSim's `moveToPosition` does not brake, and ignores a short move at a high speed. So a flight steers by velocity, and
looks again every `TICK_S`. Each command depends only on the state, so a late one does no lasting harm.
"""

import math

import numpy as np

from gela_sim_bridge.airsim.structs import Motion
from gela_sim_bridge.pose import Pose

TICK_S = 0.06
DESCENT_M_S = 0.7  # at most, so that any descent may be a landing

_BRAKING_M_S2 = 2.5
_CLOSING_PER_S, _CLIMBING_PER_S, _YAWING_PER_S = 1.45, 3.0, 5.0  # the speed for each metre or radian that is left
_YAW_DAMPING, _FASTEST_YAW_RAD_S = 1.0, 2.5

# simple_flight speeds up by 1.12 m/s² for each m/s that it lacks, once it has tilted. So it coasts for metres.
_SIMPLE_FLIGHT_PER_S = 1.12
_URGING_PER_S, _TILT_DAMPING, _HARDEST_M_S2 = 7.0, 0.9, 4.5

_THERE_M, _THERE_RAD = 0.12, math.radians(1)
_STILL_M_S, _STILL_RAD_S = 0.12, math.radians(3)
_STEADY_M_S2 = 0.17  # which in still air is a tilt of 1°


def velocity_to(target: Pose, motion: Motion, speed_m_s: float) -> np.ndarray:
    """Returns the velocity from which it can still stop at the target."""
    gap_m = target.position - motion.position
    across_m, down_m = math.hypot(*gap_m[:2]), gap_m[2]
    across_m_s = min(speed_m_s, _stopping_speed(across_m), _CLOSING_PER_S * across_m)
    vertical_m_s = min(speed_m_s, _stopping_speed(abs(down_m)), _CLIMBING_PER_S * abs(down_m))
    north_m_s, east_m_s = gap_m[:2] * (across_m_s / max(across_m, 1e-9))
    return np.array([north_m_s, east_m_s, min(math.copysign(vertical_m_s, down_m), DESCENT_M_S)])


def for_simple_flight(velocity: np.ndarray, motion: Motion) -> np.ndarray:
    """Returns the command that makes simple_flight take up a velocity briskly, without a change of height."""
    lacking = velocity - motion.velocity
    push = _URGING_PER_S * lacking[:2] - _TILT_DAMPING * motion.acceleration[:2]
    push *= _HARDEST_M_S2 / max(math.hypot(*push), _HARDEST_M_S2)
    across = push / _SIMPLE_FLIGHT_PER_S
    # Its throttle answers to what it lacks along its own down, which has a share of `across` while it is tilted.
    underside = motion.underside
    down = (lacking[2] - across @ underside[:2]) / max(underside[2], 0.5)
    return motion.velocity + np.append(across, down)


def yaw_rate_to(target: Pose, motion: Motion) -> float:
    """Returns radians a second."""
    rate = _YAWING_PER_S * _yaw_gap_rad(target, motion) - _YAW_DAMPING * motion.turning_rad_s[2]
    return float(np.clip(rate, -_FASTEST_YAW_RAD_S, _FASTEST_YAW_RAD_S))


def is_at_rest(motion: Motion) -> bool:
    """Tells whether it is at rest, by acceleration and not by tilt: a drone that stands in a wind is never level."""
    steady = math.hypot(*motion.acceleration[:2]) < _STEADY_M_S2
    return steady and motion.speed_m_s < _STILL_M_S and math.hypot(*motion.turning_rad_s) < _STILL_RAD_S


def has_arrived(target: Pose, motion: Motion) -> bool:
    return motion.pose.near(target, _THERE_M, _THERE_RAD) and is_at_rest(motion)


def _stopping_speed(distance_m: float) -> float:
    return math.sqrt(2 * _BRAKING_M_S2 * distance_m)


def _yaw_gap_rad(target: Pose, motion: Motion) -> float:
    return math.remainder(target.yaw - motion.pose.yaw, math.tau)
