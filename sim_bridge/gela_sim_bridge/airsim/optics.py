"""Cameras: where each is mounted, and which way its pixels look. A vehicle's frame is ahead, right and down."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import focal_length


class Placement(NamedTuple):
    """A pose that need not be level."""

    position: np.ndarray
    rotation: Rotation

    @classmethod
    def of(cls, position: Sequence[float], rotation_wxyz: Sequence[float]) -> "Placement":
        return cls(np.array(position, float), Rotation.from_quat(rotation_wxyz, scalar_first=True))

    @property
    def rotation_wxyz(self) -> list[float]:
        return self.rotation.as_quat(scalar_first=True).tolist()

    @property
    def pose(self) -> Pose:
        """Returns it without its tilt."""
        return Pose.of(self.position.tolist(), self.rotation_wxyz)

    def carrying(self, mount: "Placement") -> "Placement":
        """Returns where a thing is that is mounted so on this."""
        return Placement(self.position + self.rotation.apply(mount.position), self.rotation * mount.rotation)

    def mount_of(self, carried: "Placement") -> "Placement":
        """Returns how a thing is mounted on this. It is the inverse of `carrying`."""
        back = self.rotation.inv()
        return Placement(back.apply(carried.position - self.position), back * carried.rotation)


class Optics(NamedTuple):
    offset_m: tuple[float, float, float]
    rotation_wxyz: tuple[float, float, float, float]
    width: int
    height: int
    field_of_view_deg: float

    @classmethod
    def of(cls, settings: Settings, vehicle: str, camera: str, kind: int) -> "Optics":
        mount, capture = settings.mount(vehicle, camera), settings.capture(vehicle, camera, kind)
        rotation_wxyz = _quaternion(mount.yaw, mount.pitch, mount.roll)
        return cls((mount.x, mount.y, mount.z), rotation_wxyz, capture.width, capture.height, capture.field_of_view_deg)

    @property
    def level(self) -> bool:
        return not any(self.rotation_wxyz[1:3])

    @property
    def focal(self) -> float:
        return focal_length(self.width, self.field_of_view_deg)

    @property
    def mount(self) -> Placement:
        return Placement.of(self.offset_m, self.rotation_wxyz)

    def lens(self, vehicle: Pose) -> Pose:
        """Returns the pose of a level camera on a level vehicle."""
        return vehicle.moved(*self.offset_m, Pose.of(self.offset_m, self.rotation_wxyz).yaw)

    def rays(self, rotation: Rotation) -> np.ndarray:
        """Returns each pixel's direction for a lens so turned, to 1 m along the optical axis: (height, width, 3)."""
        down, right = np.indices((self.height, self.width)) + 0.5
        own = np.stack([np.full_like(down, self.focal), right - self.width / 2, down - self.height / 2], axis=-1)
        return own / self.focal @ rotation.as_matrix().T


@cache
def _quaternion(yaw_deg: float, pitch_deg: float, roll_deg: float) -> tuple[float, float, float, float]:
    turn = Rotation.from_euler("ZYX", [yaw_deg, pitch_deg, roll_deg], degrees=True)
    return tuple(turn.as_quat(scalar_first=True).tolist())
