"""AirSim's settings.json: writing the benchmark's, and reading the parts that we need from anyone's."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from gela_core.errors import InputError
from gela_core.reading import text_lines
from gela_sim_bridge.airsim.images import ImageType
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, FIELD_OF_VIEW_DEG, LARGEST_FRAME

CAMERA = "front_0"
DEFAULT_PORT = 41451

# The other names of the cameras that every vehicle has.
CAMERA_ALIASES = {
    "": "front_center",
    "fpv": "front_center",
    "0": "front_center",
    "1": "front_right",
    "2": "front_left",
    "3": "bottom_center",
    "4": "back_center",
}
_LIMIT_BYTES = 10**6
_Pixels = Annotated[int, msgspec.Meta(ge=1, le=2 * LARGEST_FRAME)]


def benchmark_settings(port: int, vehicles: int, rgb_size: int, depth_size: int) -> dict[str, Any]:
    """Returns AerialVLN's settings, on loopback. Vehicles spawn at the origin, since poses are relative to that."""
    exposure = {"AutoExposureMaxBrightness": 1, "AutoExposureMinBrightness": 0.03}
    sizes = {ImageType.SCENE: rgb_size, ImageType.DEPTH_PERSPECTIVE: depth_size, ImageType.DEPTH_VIS: depth_size}
    captures = [
        {"ImageType": int(kind), "Width": size, "Height": size, "FOV_Degrees": FIELD_OF_VIEW_DEG, **exposure}
        for kind, size in sizes.items()
    ]
    origin = dict.fromkeys(("X", "Y", "Z", "Pitch", "Roll", "Yaw"), 0)
    camera = {**origin, "X": CAMERA_AHEAD_M, "CaptureSettings": captures}
    drone = {"VehicleType": "ComputerVision", **origin, "Cameras": {CAMERA: camera}}
    return {
        "SettingsVersion": 1.2,
        "ClockSpeed": 1,
        "SimMode": "ComputerVision",
        "ViewMode": "NoDisplay",
        "LocalHostIp": "127.0.0.1",  # without it, AirSim listens on every interface
        "ApiServerPort": port,
        "CameraDefaults": {**origin, "CaptureSettings": captures},
        "Recording": {"Enabled": False},
        "SubWindows": [],
        "Vehicles": {f"Drone_{number}": drone for number in range(1, vehicles + 1)},
    }


class _Capture(msgspec.Struct, rename="pascal"):
    image_type: int = 0
    width: _Pixels = 256
    height: _Pixels = 144
    field_of_view_deg: Annotated[float, msgspec.Meta(gt=0, lt=360)] = msgspec.field(default=90, name="FOV_Degrees")


class _CameraSettings(msgspec.Struct, rename="pascal"):
    capture_settings: list[_Capture] = []
    x: float = CAMERA_AHEAD_M
    y: float = 0
    z: float = 0
    yaw: float = 0  # degrees, as are the next two
    pitch: float = 0
    roll: float = 0


# Unreal's models hold the real mounts, which these are only near.
_BUILT_IN_CAMERAS = {
    "front_center": _CameraSettings(),
    "front_right": _CameraSettings(y=0.125),
    "front_left": _CameraSettings(y=-0.125),
    "bottom_center": _CameraSettings(x=0, pitch=-90),
    "back_center": _CameraSettings(x=-CAMERA_AHEAD_M, yaw=180),
}
_NOT_AHEAD = ("bottom_center", "back_center", "3", "4")


class _Vehicle(msgspec.Struct, rename="pascal"):
    vehicle_type: str = ""
    cameras: dict[str, _CameraSettings] = {}
    x: float | None = None
    y: float | None = None
    z: float | None = None


class Settings(msgspec.Struct, rename="pascal"):
    api_server_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = DEFAULT_PORT
    sim_mode: str = ""
    clock_speed: Annotated[float, msgspec.Meta(gt=0)] = 1
    camera_defaults: _CameraSettings = msgspec.field(default_factory=_CameraSettings)
    vehicles: dict[str, _Vehicle] = {}
    gela_scene: int | None = None  # `gela sim` says which city it shows; Unreal cannot
    gela_scene_folder: str | None = None  # and where that is, if it is a map's

    @classmethod
    def parse(cls, text: str, where: str) -> "Settings":
        try:
            return msgspec.json.decode(text.removeprefix("\ufeff") or "{}", type=cls, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{where}: {error}. Mend AirSim's settings.json.") from None

    def cameras(self, vehicle: str) -> dict[str, _CameraSettings]:
        return self.vehicles.get(vehicle, _Vehicle()).cameras

    def camera_names(self, vehicle: str) -> list[str]:
        """Returns the declared ones, and then the built-in ones."""
        return list(self.cameras(vehicle) | _BUILT_IN_CAMERAS)

    def spawn(self, vehicle: str) -> tuple[float, float, float]:
        """Returns the origin of a vehicle's poses in the world. AirSim ignores a place that lacks any of X, Y and Z."""
        declared = self.vehicles.get(vehicle, _Vehicle())
        x, y, z = declared.x, declared.y, declared.z
        return (0, 0, 0) if x is None or y is None or z is None else (x, y, z)

    def mount(self, vehicle: str, camera: str) -> _CameraSettings:
        built_in = _BUILT_IN_CAMERAS.get(CAMERA_ALIASES.get(camera, camera), _CameraSettings())
        return self.cameras(vehicle).get(camera, built_in)

    def has_simple_flight(self, vehicle: str) -> bool:
        """Returns whether AirSim's own flight controller flies it, and not PX4 or ArduPilot."""
        kind = self.vehicles.get(vehicle, _Vehicle()).vehicle_type
        return not kind.lower().startswith(("px4", "ardu"))

    def front_camera(self, vehicle: str) -> str:
        """Returns the benchmark's camera, or else the first declared one that looks ahead, or else the built-in one."""
        cameras = self.cameras(vehicle)
        ahead = (name for name, each in cameras.items() if not (each.yaw or each.pitch or name in _NOT_AHEAD))
        return CAMERA if CAMERA in cameras else next(ahead, "front_center")

    def lens(self, vehicle: str, camera: str, pose: Pose) -> Pose | None:
        """Where a camera is when its vehicle is at `pose`. None unless it is level and faces ahead."""
        mount = self.mount(vehicle, camera)
        return None if mount.yaw or mount.pitch or camera in _NOT_AHEAD else pose.moved(mount.x, mount.y, mount.z)

    def capture(self, vehicle: str, camera: str, kind: int) -> _Capture:
        """Returns the size in pixels of a camera's images of that kind, and the field of view across them."""
        captures = self.mount(vehicle, camera).capture_settings + self.camera_defaults.capture_settings
        return next((each for each in captures if each.image_type == kind), _Capture())


def read_settings(path: Path) -> tuple[Settings, str]:
    """A file's settings, and its text."""
    text = "\n".join(line for _, line in text_lines(path, "AirSim's settings.json", _LIMIT_BYTES))
    return Settings.parse(text, str(path)), text
