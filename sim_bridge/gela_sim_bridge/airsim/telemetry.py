"""What a simulator tells of a vehicle. Vectors are north, east and down, in metres and seconds."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim.optics import Placement
from gela_sim_bridge.pose import Pose


class Motion(NamedTuple):
    position: np.ndarray
    rotation: Rotation
    velocity: np.ndarray
    turning_rad_s: np.ndarray  # about its own axes: ahead, right and down
    acceleration: np.ndarray

    @property
    def placement(self) -> Placement:
        return Placement(self.position, self.rotation)

    @property
    def pose(self) -> Pose:
        return self.placement.pose

    @property
    def speed_m_s(self) -> float:
        return math.hypot(*self.velocity)

    @property
    def underside(self) -> np.ndarray:
        """Returns the direction of its own down."""
        return self.rotation.as_matrix()[:, 2]

    @property
    def tilt_deg(self) -> float:
        return math.degrees(math.acos(min(self.underside[2], 1)))


class RotorState(NamedTuple):
    motion: Motion
    time_ns: int  # simulated
    says_landed: bool  # its controller judges by the throttle, so with a gamepad it says no on the ground


class Contact(NamedTuple):
    time_ns: int
    normal: np.ndarray  # of the surface that it touched
    position: np.ndarray  # the vehicle's
    object_name: str
