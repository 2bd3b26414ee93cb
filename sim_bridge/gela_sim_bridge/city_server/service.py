"""A built-in city behind AirSim's methods."""

import time
from collections.abc import Callable
from typing import Any, NoReturn

import cv2
import msgspec
import numpy as np

from gela_core.errors import require_choice
from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.client import Dialect
from gela_sim_bridge.airsim.frames import DEPTH_VIS_RANGE_M
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.optics import Optics
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render, render_from, render_rays
from gela_sim_bridge.city_server.rotors import rotor_methods
from gela_sim_bridge.city_server.vehicle import ORIGIN, Vehicle
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame

_FRONT_CAMERAS = ("front_center", "0", "")  # besides those that the settings declare
_MOST_IMAGES = 16  # in one call
_KINEMATICS = (*wire.POSE, "linear_velocity", "angular_velocity", "linear_acceleration", "angular_acceleration")


class CityService:
    """Vehicles stay level and see no other vehicle. Each camera has the mount and field of view of its settings."""

    def __init__(self, scene: int, settings_text: str, dialect: Dialect = "airsim") -> None:
        self.settings = Settings.parse(settings_text, "The settings")
        require_choice("SimMode", self.settings.sim_mode or "ComputerVision", ("ComputerVision", "Multirotor"))
        unparsed = msgspec.json.decode(settings_text or "{}", type=dict[str, msgspec.Raw])
        self._settings_text = msgspec.json.encode(unparsed | {"GelaScene": scene}).decode()
        self._city, self._cosys, self._arrays = build_city(scene), dialect == "cosys", dialect == "colosseum"
        self._multirotor = self.settings.sim_mode == "Multirotor"
        names = self.settings.vehicles or ["SimpleFlight" if self._multirotor else "ComputerVision"]
        self._vehicles = {name: Vehicle(self._city, self.settings.clock_speed) for name in names}
        self._paused = False
        render(self._city, ORIGIN, 8, 8)  # compile now, so that no client waits for it

    def methods(self) -> dict[str, Callable[..., Any]]:
        cameras: dict[str, Callable[..., Any]] = {
            "simGetImages": lambda requests, vehicle, _external: self._images(requests, vehicle),
            "simGetImage": lambda camera, kind, vehicle, _external: self._png(camera, kind, vehicle),
            "simGetCameraInfo": lambda camera, vehicle, _external: self._camera_info(camera, vehicle),
        }
        if self._cosys:
            cameras |= {"simGetImages": self._images, "simGetCameraInfo": self._camera_info}
        methods: dict[str, Callable[..., Any]] = cameras | {
            "ping": lambda: True,
            "getServerVersion": lambda: 4 if self._cosys else 1,
            "getMinRequiredClientVersion": lambda: 1,
            "getSettingsString": lambda: self._settings_text,
            "listVehicles": lambda: list(self._vehicles),
            "reset": self._reset,
            "simPause": lambda paused: setattr(self, "_paused", bool(paused)),
            "simIsPaused": lambda: self._paused,
            "simSetVehiclePose": self._teleport,
            "simGetVehiclePose": lambda vehicle: self._encode_pose(self._pose(vehicle)),
            "simGetGroundTruthKinematics": self.kinematics,
            "simGetCollisionInfo": self.collision,
            "enableApiControl": lambda _enabled, vehicle: _no_vehicle_api(vehicle),
            "isApiControlEnabled": _no_vehicle_api,
            "armDisarm": lambda _arm, vehicle: _no_vehicle_api(vehicle),
            "simRunConsoleCommand": lambda _command: _refuse("runs no console commands"),
            "simCreateVoxelGrid": lambda _centre, _x, _y, _z, _resolution, _path: _refuse("writes no files"),
        }
        if self._multirotor:
            return methods | rotor_methods(self)
        return methods | self._cosys_camera_methods() if self._cosys else methods

    def _cosys_camera_methods(self) -> dict[str, Callable[..., Any]]:
        """Only in Cosys-AirSim does a ComputerVision vehicle have an API."""
        return {
            "enableApiControl": lambda enabled, name: self.vehicle(name).control(bool(enabled)),
            "isApiControlEnabled": lambda name: self.vehicle(name).controlled,
            "armDisarm": lambda _arm, name: bool(self.vehicle(name)),
            "getComputerVisionState": lambda name: {
                "kinematics_estimated": self.kinematics(name),
                "timestamp": time.time_ns(),
            },
        }

    def vehicle(self, name: str) -> Vehicle:
        return self._vehicles[self._name(name)]

    def _reset(self) -> None:
        for vehicle in self._vehicles.values():
            vehicle.reset()

    def _name(self, vehicle: str) -> str:
        if vehicle != "" and vehicle not in self._vehicles:
            raise ValueError(f"Vehicle Sim-API for '{vehicle}' is not available")
        return vehicle or next(iter(self._vehicles))

    def _pose(self, vehicle: str) -> Pose:
        return self.vehicle(vehicle).pose

    def _teleport(self, encoded: Any, _ignore_collision: bool, vehicle: str) -> None:
        position, orientation = self.fields(wire.POSE, encoded)
        numbers = [
            float(value) for value in self.fields(wire.VECTOR, position) + self.fields(wire.QUATERNION, orientation)
        ]
        if not all(abs(value) < 1e9 for value in numbers):
            raise ValueError("a pose must be finite")
        rounded = np.array(numbers, np.float32).tolist()
        self.vehicle(vehicle).place(Pose.of(rounded[:3], rounded[3:]))

    def _images(self, requests: list[Any], vehicle: str) -> list[Any]:
        if len(requests) > _MOST_IMAGES:
            raise ValueError(f"at most {_MOST_IMAGES} images can be asked for at once")
        pose, frames, replies = self._pose(vehicle), {}, []
        for request in (ImageRequest(*self.fields(wire.IMAGE_REQUEST, each)) for each in requests):
            camera, kind = request.camera_name, request.image_type
            as_float, compress = bool(request.pixels_as_float), bool(request.compress)
            if (optics := self._optics(vehicle, camera, kind)) not in frames:
                frames[optics] = self._draw(optics, pose)
            data, size = self._encode_image(frames[optics], optics, request), (optics.width, optics.height)
            position, orientation = self._lens_parts(optics, pose)
            payloads: tuple[Any, Any] = (b"", data) if as_float else (data, [])
            values = (*payloads, position, camera, orientation, time.time_ns(), "", as_float, compress, *size, kind)
            replies.append(self.struct(wire.IMAGE_RESPONSE, values))
        return [reply | {"annotation_name": ""} for reply in replies] if self._cosys else replies

    def _png(self, camera: str, kind: ImageType, vehicle: str) -> Any:
        frame = self._draw(optics := self._optics(vehicle, camera, kind), self._pose(vehicle))
        return self._encode_image(frame, optics, ImageRequest(camera, kind, compress=True))

    def _draw(self, optics: Optics, pose: Pose) -> Frame:
        if optics.level:
            return render_from(self._city, optics.lens(pose), optics.width, optics.height, optics.focal)
        return render_rays(self._city, optics.lens(pose).position, optics.rays(pose.yaw))

    def _lens_parts(self, optics: Optics, pose: Pose) -> list[Any]:
        """The position and the orientation."""
        parts = wire.pose_parts(optics.lens(pose), self._arrays)
        if not optics.level:
            parts[1] = self.struct(wire.QUATERNION, optics.rotation(pose.yaw).as_quat(scalar_first=True).tolist())
        return parts

    def _encode_image(self, frame: Frame, optics: Optics, request: ImageRequest) -> bytes | np.ndarray:
        kind = ImageType(request.image_type)
        if kind == ImageType.SCENE and not request.pixels_as_float:
            raw_rgb = self._cosys and not request.compress
            picture = frame.rgb if raw_rgb else cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR)
        elif request.pixels_as_float:
            return _one_channel(frame, kind, optics.focal)
        else:
            grey = np.rint(np.clip(_one_channel(frame, kind, optics.focal), 0, 1) * 255).astype(np.uint8)
            picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        return (cv2.imencode(".png", picture)[1] if request.compress else picture).tobytes()

    def _optics(self, vehicle: str, camera: str, kind: int) -> Optics:
        name = self._name(vehicle)
        if camera not in (*self.settings.cameras(name), *_FRONT_CAMERAS):
            raise ValueError(f"vehicle '{name}' has no camera '{camera}'")
        if (optics := Optics.of(self.settings, name, camera, kind)).field_of_view_deg >= 180:
            raise ValueError(f"camera '{camera}' needs FOV_Degrees under 180")
        return optics

    def _camera_info(self, camera: str, vehicle: str) -> Any:
        optics = self._optics(vehicle, camera, ImageType.SCENE)
        f = 2 * optics.focal / optics.width
        matrix = [
            [0.0, f, 0.0, 0.0],
            [0.0, 0.0, -f * optics.width / optics.height, 0.0],
            [0.0, 0.0, 0.0, 10.0],
            [-1.0, 0.0, 0.0, 0.0],
        ]
        pose = self.struct(wire.POSE, self._lens_parts(optics, self._pose(vehicle)))
        return self.struct(
            ("pose", "fov", "proj_mat"), (pose, float(optics.field_of_view_deg), self.struct(["matrix"], [matrix]))
        )

    def kinematics(self, vehicle: str) -> Any:
        still = self.struct(wire.VECTOR, [0.0] * 3)
        return self.struct(_KINEMATICS, [*wire.pose_parts(self._pose(vehicle), self._arrays), *[still] * 4])

    def collision(self, vehicle: str) -> Any:
        """Teleports do not sweep, so this tells only whether the vehicle is inside something now."""
        pose, none = self._pose(vehicle), self.struct(wire.VECTOR, [0.0] * 3)
        inside, position = self.vehicle(vehicle).is_inside(pose), wire.pose_parts(pose, self._arrays)[0]
        values = (inside, 0.0, time.time_ns(), none, position if inside else none, position, "city" * inside, -1)
        return self.struct(wire.COLLISION, values)

    def _encode_pose(self, pose: Pose) -> Any:
        return self.struct(wire.POSE, wire.pose_parts(pose, self._arrays))

    def struct(self, names: Any, values: Any) -> Any:
        return wire.struct(names, values, self._arrays)

    def fields(self, names: tuple[str, ...], encoded: Any) -> list[Any]:
        if not isinstance(encoded, list if self._arrays else dict) or len(encoded) < len(names):
            raise TypeError(f"expected {'an array' if self._arrays else 'a map'} of {', '.join(names)}")
        return wire.fields(names, encoded)


def _one_channel(frame: Frame, kind: ImageType, focal: float) -> np.ndarray:
    if kind == ImageType.SCENE:
        return frame.rgb[..., 0] / np.float32(255)
    if kind == ImageType.DEPTH_PERSPECTIVE:
        return frame.depth_m
    height, width = frame.depth_m.shape
    down, across = (np.arange(size) + 0.5 - size / 2 for size in (height, width))
    planar = frame.depth_m / np.sqrt(1 + (down[:, None] ** 2 + across**2) / focal**2)
    return planar if kind == ImageType.DEPTH_PLANAR else np.minimum(planar / DEPTH_VIS_RANGE_M, 1)


def _no_vehicle_api(vehicle: str) -> NoReturn:
    raise ValueError(f"Vehicle API for '{vehicle}' is not available in ComputerVision mode")


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"this server {what}")
