"""A camera as the settings describe it, in its vehicle's frame: ahead, right and down."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import focal_length


class Optics(NamedTuple):
    offset_m: tuple[float, float, float]
    angles_deg: tuple[float, float, float]  # yaw, pitch and roll
    width: int
    height: int
    field_of_view_deg: float

    @classmethod
    def of(cls, settings: Settings, vehicle: str, camera: str, kind: int) -> "Optics":
        mount, size = settings.mount(vehicle, camera), settings.size(vehicle, camera, kind)
        angles = mount.yaw, mount.pitch, mount.roll
        return cls((mount.x, mount.y, mount.z), angles, *size, settings.field_of_view(vehicle, camera, kind))

    @property
    def level(self) -> bool:
        return not any(self.angles_deg[1:])

    @property
    def focal(self) -> float:
        return focal_length(self.width, self.field_of_view_deg)

    def lens(self, vehicle: Pose) -> Pose:
        return vehicle.moved(*self.offset_m, math.radians(self.angles_deg[0]))

    def rotation(self, vehicle_yaw_rad: float = 0.0) -> Rotation:
        return Rotation.from_euler("ZYX", np.add(np.radians(self.angles_deg), (vehicle_yaw_rad, 0, 0)))

    def rays(self, vehicle_yaw_rad: float = 0.0) -> np.ndarray:
        """(height, width, 3): each pixel's direction, as far as 1 m along the optical axis."""
        down, right = np.indices((self.height, self.width)) + 0.5
        own = np.stack([np.full_like(down, self.focal), right - self.width / 2, down - self.height / 2], axis=-1)
        return own / self.focal @ self.rotation(vehicle_yaw_rad).as_matrix().T

    def points(self, depth_m: np.ndarray, planar: bool) -> np.ndarray:
        """(pixels, 3): where each pixel of a depth frame lies."""
        rays = self._replace(height=len(depth_m), width=depth_m.shape[1]).rays()
        lengths = depth_m if planar else depth_m / np.linalg.norm(rays, axis=-1)
        return (rays * lengths[..., None] + self.offset_m).reshape(-1, 3)
