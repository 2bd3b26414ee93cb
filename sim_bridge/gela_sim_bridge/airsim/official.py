"""The official `airsim` package as a back end, for those who want it. It is far slower than our client."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gela_core.errors import InputError, SimulatorFault
from gela_sim_bridge.airsim.images import Image, ImageRequest
from gela_sim_bridge.pose import Pose


class OfficialClient:
    sends_rgb = False

    def __init__(self, host: str, port: int, deadline_s: float = 60.0) -> None:
        try:
            import airsim
            from msgpackrpc.error import RPCError
        except ImportError:
            raise InputError(
                "The `airsim` package is not installed. See docs/simulators.md, or use our client."
            ) from None
        self._airsim, self._errors, self._where = airsim, (RPCError, OSError), f"The simulator at {host}:{port}"
        self._client = airsim.VehicleClient(host, port, timeout_value=deadline_s)
        self._call("ping")

    def settings(self) -> str:
        return self._call("getSettingsString")

    def vehicles(self) -> list[str]:
        return self._call("listVehicles")

    def set_pose(self, vehicle: str, pose: Pose) -> None:
        airsim, (w, x, y, z) = self._airsim, pose.rotation_wxyz
        sent = airsim.Pose(airsim.Vector3r(*map(float, pose.position)), airsim.Quaternionr(x, y, z, w))
        self._call("simSetVehiclePose", sent, True, vehicle)

    def images(self, vehicle: str, requests: Sequence[ImageRequest]) -> list[Image]:
        asked = [self._airsim.ImageRequest(name, int(kind), *flags) for name, kind, *flags in requests]
        return [_image(reply) for reply in self._call("simGetImages", asked, vehicle)]

    def export_voxels(self, centre: Sequence[float], size_m: int, cell_m: float, path: str) -> bool:
        position = self._airsim.Vector3r(*map(float, centre))
        return self._call("simCreateVoxelGrid", position, size_m, size_m, size_m, cell_m, path)

    def close(self) -> None:
        self._client.client.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._client, method)(*arguments)
        except self._errors as error:
            raise SimulatorFault(f"{self._where} gave no usable answer to {method} ({error}).") from None


def _image(reply: Any) -> Image:
    if reply.pixels_as_float:
        data = np.array(reply.image_data_float, np.float32)
    else:
        data = np.frombuffer(reply.image_data_uint8, np.uint8)
    at, facing = reply.camera_position, reply.camera_orientation
    position, rotation_wxyz = (at.x_val, at.y_val, at.z_val), (facing.w_val, facing.x_val, facing.y_val, facing.z_val)
    return Image(data, reply.width, reply.height, position, rotation_wxyz, reply.message)
