"""The cameras of `gela sim`. Each has the mount and the field of view of its settings, and tilts with its vehicle."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.frames import DEPTH_VIS_RANGE_M
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.optics import Optics, Placement
from gela_sim_bridge.airsim.settings import CAMERA_ALIASES, Settings
from gela_sim_bridge.airsim.structs import Structs
from gela_sim_bridge.city.render import render_from, render_rays
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame

_MOST_IMAGES = 16  # in one call


class VehicleMoment(NamedTuple):
    """A vehicle at one moment."""

    vehicle: str
    pose: Pose
    tilt_rad: tuple[float, float]  # pitch and roll
    time_ns: int

    def lens(self, optics: Optics) -> Pose | Placement:
        """Returns where one of its cameras is: a `Pose` if that is level, since it is then drawn many times faster."""
        if optics.level and not any(self.tilt_rad):
            return optics.lens(self.pose)
        rotation = Rotation.from_euler("ZYX", [self.pose.yaw, *self.tilt_rad])
        return Placement(np.array(self.pose.position), rotation).carrying(optics.mount)


class CityCameras:
    def __init__(self, city: City, settings: Settings, structs: Structs, sends_rgb: bool) -> None:
        self._city, self._settings, self._structs, self._sends_rgb = city, settings, structs, sends_rgb
        self._remounted: dict[tuple[str, str], dict[str, Any]] = {}  # by vehicle and camera: changes to its optics

    def images(self, requests: list[Any], viewpoint: VehicleMoment) -> list[Any]:
        if len(requests) > _MOST_IMAGES:
            raise ValueError(f"at most {_MOST_IMAGES} images can be asked for at once")
        frames, replies = {}, []
        for request in (ImageRequest(*self._structs.fields(wire.IMAGE_REQUEST, each)) for each in requests):
            camera, kind = request.camera_name, request.image_type
            as_float, compress = bool(request.pixels_as_float), bool(request.compress)
            if (optics := self._optics(viewpoint.vehicle, camera, kind)) not in frames:
                frames[optics] = self._draw(optics, viewpoint)
            data, size = self._encoded(frames[optics], optics, request), (optics.width, optics.height)
            position, orientation = self._structs.pose_parts(viewpoint.lens(optics))
            payloads: tuple[Any, Any] = (b"", data) if as_float else (data, [])
            values = (*payloads, position, camera, orientation, viewpoint.time_ns, "", as_float, compress, *size, kind)
            replies.append(self._structs.struct(wire.IMAGE_RESPONSE, values))
        return replies

    def png(self, camera: str, kind: ImageType, viewpoint: VehicleMoment) -> Any:
        optics = self._optics(viewpoint.vehicle, camera, kind)
        return self._encoded(self._draw(optics, viewpoint), optics, ImageRequest(camera, kind, compress=True))

    def info(self, camera: str, viewpoint: VehicleMoment) -> Any:
        optics, struct = self._optics(viewpoint.vehicle, camera, ImageType.SCENE), self._structs.struct
        f = 2 * optics.focal / optics.width
        matrix = [
            [0.0, f, 0.0, 0.0],
            [0.0, 0.0, -f * optics.width / optics.height, 0.0],
            [0.0, 0.0, 0.0, 10.0],
            [-1.0, 0.0, 0.0, 0.0],
        ]
        pose = self._structs.pose(viewpoint.lens(optics))
        projection = struct(["matrix"], [matrix])
        return struct(("pose", "fov", "proj_mat"), (pose, float(optics.field_of_view_deg), projection))

    def remount(self, camera: str, encoded_pose: Any, vehicle: str) -> None:
        """Moves a camera. As in Unreal, the pose is from the vehicle, or from a multirotor camera's usual place."""
        name, mount = self._own_name(vehicle, camera), Placement.of(*self._structs.read_pose(encoded_pose))
        if self._settings.sim_mode == "Multirotor" and name not in self._settings.cameras(vehicle):
            mount = Optics.of(self._settings, vehicle, name, ImageType.SCENE).mount.carrying(mount)
        changes = {"offset_m": tuple(mount.position.tolist()), "rotation_wxyz": tuple(mount.rotation_wxyz)}
        self._remounted[vehicle, name] = changes

    def _own_name(self, vehicle: str, camera: str) -> str:
        name = camera if camera in self._settings.cameras(vehicle) else CAMERA_ALIASES.get(camera, camera)
        if name not in self._settings.camera_names(vehicle):
            raise ValueError(f"vehicle '{vehicle}' has no camera '{camera}'")
        return name

    def _optics(self, vehicle: str, camera: str, kind: int) -> Optics:
        name = self._own_name(vehicle, camera)
        optics = Optics.of(self._settings, vehicle, name, kind)
        if optics.field_of_view_deg >= 180:
            raise ValueError(f"camera '{camera}' needs FOV_Degrees under 180")
        return optics._replace(**self._remounted.get((vehicle, name), {}))

    def _draw(self, optics: Optics, viewpoint: VehicleMoment) -> Frame:
        lens = viewpoint.lens(optics)
        if isinstance(lens, Pose):
            return render_from(self._city, lens, optics.width, optics.height, optics.focal)
        return render_rays(self._city, tuple(lens.position), optics.rays(lens.rotation))

    def _encoded(self, frame: Frame, optics: Optics, request: ImageRequest) -> bytes | np.ndarray:
        kind = ImageType(request.image_type)
        if kind == ImageType.SCENE and not request.pixels_as_float:
            raw_rgb = self._sends_rgb and not request.compress
            picture = frame.rgb if raw_rgb else cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR)
        elif request.pixels_as_float:
            return _one_channel(frame, kind, optics.focal)
        else:
            grey = np.rint(np.clip(_one_channel(frame, kind, optics.focal), 0, 1) * 255).astype(np.uint8)
            picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        return (cv2.imencode(".png", picture)[1] if request.compress else picture).tobytes()


def _one_channel(frame: Frame, kind: ImageType, focal: float) -> np.ndarray:
    if kind == ImageType.SCENE:
        return frame.rgb[..., 0] / np.float32(255)
    if kind == ImageType.DEPTH_PERSPECTIVE:
        return frame.depth_m
    height, width = frame.depth_m.shape
    down, across = (np.arange(size) + 0.5 - size / 2 for size in (height, width))
    planar = frame.depth_m / np.sqrt(1 + (down[:, None] ** 2 + across**2) / focal**2)
    return planar if kind == ImageType.DEPTH_PLANAR else np.minimum(planar / DEPTH_VIS_RANGE_M, 1)
