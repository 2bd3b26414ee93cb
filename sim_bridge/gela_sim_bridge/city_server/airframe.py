"""The body of `gela sim`'s multirotor: thrust, drag, weight and contacts, as of AirSim's 1 kg quadrotor."""

import math
from functools import lru_cache

import numpy as np

from gela_sim_bridge.airsim.structs import Contact
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M

STEP_S = 0.01

_GRAVITY = np.array([0.0, 0.0, 9.81])
_FULL_THRUST_M_S2 = 16.55
_DRAG_PER_M = np.array([0.0066, 0.0071, 0.135])  # along the body's axes, of the square of the speed
_TURNING_LAG_S = np.array([0.01, 0.013, 0.27])  # the rotors roll and pitch it far more readily than they yaw it
_BOUNCE = 0.55
# Its corners, north, east and down, from a pose. A pose on the ground has the ground's height.
_LOW_CORNER_M, _HIGH_CORNER_M = np.array([-0.5, -0.5, -0.3]), np.array([0.5, 0.5, -1e-6])
_DOWN = 2


class Airframe:
    def __init__(self, city: City, pose: Pose) -> None:
        self._city = city
        self.velocity, self.acceleration = np.zeros(3), np.zeros(3)  # north, east, down
        self.turning_rad_s = np.zeros(3)  # about its own axes
        self.contact: Contact | None = None  # the latest
        self._throttle = 0.0
        self.place(pose)
        self.resting = True  # it stays so until its rotors lift it

    @property
    def pose(self) -> Pose:
        north, east, down = self.position.tolist()
        return Pose(north, east, down, math.remainder(self.angles_rad[2], math.tau))

    def place(self, pose: Pose) -> None:
        """Teleports the airframe. As in AirSim, it keeps its speed."""
        self.position = np.array(pose.position, float)
        self._set_angles(np.array([0.0, 0.0, pose.yaw]))
        self.resting = False

    def step(self, throttle: float, wanted_turning_rad_s: np.ndarray, now_ns: int) -> None:
        thrust_m_s2 = self._throttle * _FULL_THRUST_M_S2  # its rotors take a step to answer
        self._throttle = throttle
        if self.resting and thrust_m_s2 < _GRAVITY[_DOWN]:
            return
        self.resting = False
        self._turn(wanted_turning_rad_s)
        own_velocity = self.velocity @ self.axes
        own_acceleration = -_DRAG_PER_M * own_velocity * np.abs(own_velocity)
        own_acceleration[_DOWN] -= thrust_m_s2
        self.acceleration = self.axes @ own_acceleration + _GRAVITY
        way_m = (self.velocity + self.acceleration * (STEP_S / 2)) * STEP_S
        self.velocity = self.velocity + self.acceleration * STEP_S
        self._travel(way_m, now_ns)

    def rest(self) -> None:
        self.velocity, self.acceleration, self.turning_rad_s = np.zeros(3), np.zeros(3), np.zeros(3)
        self._set_angles(np.array([0.0, 0.0, self.angles_rad[2]]))
        self.resting = True

    def _turn(self, wanted_rad_s: np.ndarray) -> None:
        self.turning_rad_s = self.turning_rad_s + (wanted_rad_s - self.turning_rad_s) * (STEP_S / _TURNING_LAG_S)
        roll, pitch, _ = self.angles_rad.tolist()
        about_ahead, about_right, about_down = self.turning_rad_s.tolist()
        yawing = (about_right * math.sin(roll) + about_down * math.cos(roll)) / math.cos(pitch)
        pitching = about_right * math.cos(roll) - about_down * math.sin(roll)
        rolling = about_ahead + yawing * math.sin(pitch)
        self._set_angles(self.angles_rad + STEP_S * np.array([rolling, pitching, yawing]))

    def _set_angles(self, angles_rad: np.ndarray) -> None:
        """Sets roll, pitch and yaw. SciPy's `Rotation` would take as long as the rest of a step."""
        self.angles_rad = angles_rad
        cos_roll, cos_pitch, cos_yaw = np.cos(angles_rad).tolist()
        sin_roll, sin_pitch, sin_yaw = np.sin(angles_rad).tolist()
        rolled = np.array([[1, 0, 0], [0, cos_roll, -sin_roll], [0, sin_roll, cos_roll]])
        pitched = np.array([[cos_pitch, 0, sin_pitch], [0, 1, 0], [-sin_pitch, 0, cos_pitch]])
        yawed = np.array([[cos_yaw, -sin_yaw, 0], [sin_yaw, cos_yaw, 0], [0, 0, 1]])
        self.axes = yawed @ pitched @ rolled  # its columns are ahead, right and down

    def _travel(self, way_m: np.ndarray, now_ns: int) -> None:
        if self._fits(self.position + way_m):
            self.position = self.position + way_m
            return
        for axis, along in enumerate(np.eye(3)):
            further = self.position + along * way_m[axis]
            if self._fits(further):
                self.position = further
            elif way_m[axis]:
                self._touch(axis, -np.sign(way_m[axis]) * along, now_ns)

    def _touch(self, axis: int, normal: np.ndarray, now_ns: int) -> None:
        """Handles a contact: the airframe comes to rest on what it descends onto, and bounces off all else."""
        if normal[_DOWN] < 0 and self.velocity[_DOWN] > np.abs(self.velocity[:_DOWN]).max():
            surface_m = CELL_M * round(self.position[_DOWN] / CELL_M)
            self.position = np.array([*self.position[:_DOWN], surface_m])
            self.rest()
        else:
            self.velocity = self.velocity - (1 + _BOUNCE) * self.velocity[axis] * np.abs(normal)
        self.contact = Contact(now_ns, normal, self.position, "city")

    def _fits(self, position: np.ndarray) -> bool:
        first = ((position + _LOW_CORNER_M) // CELL_M).tolist()
        last = ((position + _HIGH_CORNER_M) // CELL_M).tolist()
        return _is_free(self._city, tuple(first), tuple(last))


@lru_cache(maxsize=256)
def _is_free(city: City, first_cell: tuple[float, ...], last_cell: tuple[float, ...]) -> bool:
    first = np.array(first_cell, np.int64)
    north, east, down = np.array(last_cell, np.int64) - first + 1
    return not city.solid(first, (north, east, down)).any()
