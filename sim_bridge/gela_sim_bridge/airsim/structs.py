"""AirSim's structs, as we hold them and as they are sent. Vectors are north, east and down, in metres and seconds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim import wire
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


@dataclass(frozen=True)
class Structs:
    as_arrays: bool  # as Colosseum sends them, and else as maps

    def struct(self, names: Sequence[str], values: Sequence[Any]) -> Any:
        return list(values) if self.as_arrays else dict(zip(names, values, strict=True))

    def fields(self, names: Sequence[str], encoded: Any) -> list[Any]:
        if not isinstance(encoded, list if self.as_arrays else dict) or len(encoded) < len(names):
            raise TypeError(f"expected {'an array' if self.as_arrays else 'a map'} of {', '.join(names)}")
        return wire.fields(names, encoded)

    def read_pose(self, encoded: Any) -> tuple[list[float], list[float]]:
        """Returns the position, and the quaternion with w first, as AirSim keeps them: in 32 bits."""
        position, orientation = self.fields(wire.POSE, encoded)
        numbers = finite(*self.fields(wire.VECTOR, position), *self.fields(wire.QUATERNION, orientation))
        rounded = np.array(numbers, np.float32).tolist()
        return rounded[:3], rounded[3:]

    def vector(self, values: Iterable[float]) -> Any:
        return self.struct(wire.VECTOR, [float(value) for value in values])

    def pose_parts(self, pose: Pose | Placement) -> list[Any]:
        """Returns the position and the orientation."""
        orientation = self.struct(wire.QUATERNION, [float(value) for value in pose.rotation_wxyz])
        return [self.vector(pose.position), orientation]

    def pose(self, pose: Pose | Placement) -> Any:
        return self.struct(wire.POSE, self.pose_parts(pose))

    def kinematics(self, motion: Motion) -> Any:
        pose = self.pose_parts(motion.placement)
        rates = motion.velocity, motion.turning_rad_s, motion.acceleration, np.zeros(3)
        return self.struct(wire.KINEMATICS, [*pose, *map(self.vector, rates)])

    def collision(self, has_collided: bool, latest: Contact | None) -> Any:
        contact = latest or Contact(0, np.zeros(3), np.zeros(3), "")
        normal, position = self.vector(contact.normal), self.vector(contact.position)
        values = has_collided, 0.0, contact.time_ns, normal, position, position, contact.object_name, -1
        return self.struct(wire.COLLISION, values)


def finite(*values: Any) -> list[float]:
    """Returns a client's numbers as floats."""
    numbers = [float(value) for value in values]
    if not all(abs(number) < 1e9 for number in numbers):
        raise ValueError("every number must be finite")
    return numbers
