"""AirSim's settings.json: writing the benchmark's, and reading the parts that we need from anyone's."""

from typing import Annotated, Any

import msgspec

from gela_sim_bridge.airsim.images import ImageType
from gela_sim_bridge.errors import InputError
from gela_sim_bridge.simulator import CAMERA_AHEAD_M, FIELD_OF_VIEW_DEG, LARGEST_FRAME

CAMERA = "front_0"
DEFAULT_PORT = 41451

_Pixels = Annotated[int, msgspec.Meta(ge=1, le=2 * LARGEST_FRAME)]


def benchmark_settings(port: int, vehicles: int, rgb_size: int, depth_size: int) -> dict[str, Any]:
    """AerialVLN's, but on loopback. All vehicles spawn at the origin, since a pose is relative to its spawn point."""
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


class _Camera(msgspec.Struct, rename="pascal"):
    capture_settings: list[_Capture] = []


class _Vehicle(msgspec.Struct, rename="pascal"):
    cameras: dict[str, _Camera] = {}
    x: float = 0
    y: float = 0
    z: float = 0


class Settings(msgspec.Struct, rename="pascal"):
    api_server_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = DEFAULT_PORT
    camera_defaults: _Camera = msgspec.field(default_factory=_Camera)
    vehicles: dict[str, _Vehicle] = {}
    gela_scene: int | None = None  # `gela sim` says which city it shows; Unreal cannot

    @classmethod
    def parse(cls, text: str, where: str) -> "Settings":
        try:
            return msgspec.json.decode(text.removeprefix("\ufeff") or "{}", type=cls, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{where}: {error}. Mend AirSim's settings.json.") from None

    def cameras(self, vehicle: str) -> dict[str, _Camera]:
        return self.vehicles.get(vehicle, _Vehicle()).cameras

    def spawn(self, vehicle: str) -> tuple[float, float, float]:
        declared = self.vehicles.get(vehicle, _Vehicle())
        return declared.x, declared.y, declared.z

    def size(self, vehicle: str, camera: str, kind: int) -> tuple[int, int]:
        """Width and height."""
        captures = self.cameras(vehicle).get(camera, _Camera()).capture_settings + self.camera_defaults.capture_settings
        capture = next((each for each in captures if each.image_type == kind), _Capture())
        return capture.width, capture.height
