"""AirSim's structs as a server sends and accepts them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.optics import Placement
from gela_sim_bridge.airsim.telemetry import Contact, Motion
from gela_sim_bridge.pose import Pose


@dataclass(frozen=True)
class Structs:
    as_arrays: bool  # as Colosseum sends them, and else as maps

    def struct(self, names: Sequence[str], values: Sequence[Any]) -> Any:
        return wire.struct(names, values, self.as_arrays)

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
        return wire.pose_parts(pose.position, pose.rotation_wxyz, self.as_arrays)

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
