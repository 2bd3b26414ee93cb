"""Frames that can be trusted, from one AirSim server."""

import math
import time

import cv2
import numpy as np

from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.images import Client, Image, ImageRequest, ImageType
from gela_sim_bridge.airsim.official import OfficialClient
from gela_sim_bridge.airsim.settings import CAMERA, Settings
from gela_sim_bridge.errors import InputError, SimulatorFault
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, SimulatorOptions

DEPTH_VIS_RANGE_M = 100.0

_PAUSES_S = (0, 0, 0.02, 0.1, 0.3, 1.0)  # before each try
# The smallest move is 2 m or 15°, so a frame from the pose before is always outside these; the camera's mount is not.
_SAME_POSE = (1.0, math.radians(5))


class _BadFrame(Exception):
    pass


class Link:
    def __init__(self, host: str, port: int, options: SimulatorOptions) -> None:
        self._where, self._options = f"The simulator at {host}:{port}", options
        kind = OfficialClient if options.client == "official" else AirSimClient
        self.client: Client = kind(host, port, options.call_deadline_s)
        try:
            self.settings = Settings.parse(self.client.settings(), self._where)
            names = self.client.vehicles()
            # A pose is relative to its vehicle's spawn point, so only those that spawn together are interchangeable.
            self._vehicles = [name for name in names if self.settings.spawn(name) == self.settings.spawn(names[0])]
        except BaseException:
            self.client.close()
            raise

    def capture(self, seat: int, scene: int, pose: Pose) -> Frame:
        """Agents share a vehicle if there are too few, which is safe because each frame starts with a teleport.

        A uniform frame may be the sky, the inside of a wall, or a failed capture: it counts once it repeats.
        """
        vehicle, uniform = self._vehicles[seat % len(self._vehicles)], None
        requests = self._requests(vehicle, scene)
        for pause_s in _PAUSES_S:
            if pause_s:
                time.sleep(pause_s)
            self.client.set_pose(vehicle, pose)
            try:
                frame = self._checked(self.client.images(vehicle, requests), requests, pose)
            except _BadFrame as error:
                fault = str(error)
                continue
            flat = _uniform_values(frame)
            if flat in ((None, None), uniform):
                return frame
            uniform, fault = flat, "uniform and did not repeat"
        raise SimulatorFault(f"{self._where} sent {len(_PAUSES_S)} bad frames in a row; the last was {fault}.")

    def _requests(self, vehicle: str, scene: int) -> list[ImageRequest]:
        camera = CAMERA if CAMERA in self.settings.cameras(vehicle) else "front_center"
        depth = ImageRequest(camera, ImageType.DEPTH_PERSPECTIVE, pixels_as_float=True)
        if scene in self._options.depth_vis_scenes:
            depth = ImageRequest(camera, ImageType.DEPTH_VIS, compress=True)
        return [ImageRequest(camera, ImageType.SCENE), depth]

    def _checked(self, images: list[Image], requests: list[ImageRequest], pose: Pose) -> Frame:
        rgb_size, depth_size = sizes = self._options.rgb_size, self._options.depth_size
        if len(images) != len(requests):
            raise _BadFrame("incomplete")
        for image, request, size in zip(images, requests, sizes, strict=True):
            if not (image.width and image.height and image.data.size):
                raise _BadFrame(f"empty ({image.message})" if image.message else "empty")
            if (image.width, image.height) != (size, size):  # no retry would cure this
                raise InputError(
                    f"{self._where} sends {image.width}×{image.height} for image type {request.image_type:d}, "
                    f"but {size}×{size} is needed. Change its CaptureSettings, or rgb_size and depth_size."
                )
            if not image.taken_at.near(pose, *_SAME_POSE):
                raise _BadFrame("stale: it was taken at another pose")
        colour, depth = (image.data for image in images)
        if requests[1].compress:
            picture = cv2.imdecode(depth, cv2.IMREAD_COLOR)
            depth = depth[:0] if picture is None else picture[..., 1] * np.float32(DEPTH_VIS_RANGE_M / 255)
        if (colour.size, depth.size) != (3 * rgb_size**2, depth_size**2) or np.isnan(depth).any():
            raise _BadFrame("cut short or damaged")
        rgb = colour.reshape(rgb_size, rgb_size, 3)
        rgb = rgb.copy() if self.client.sends_rgb else cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB)
        return Frame(rgb, depth.reshape(depth_size, depth_size))


def _uniform_values(frame: Frame) -> tuple[bytes | None, float | None]:
    """The one colour and the one depth, each None if there are several. Clouds can move in a sky of one depth."""
    colour, nearest = frame.rgb.ravel(), float(frame.depth_m.min())
    return colour[:3].tobytes() if np.array_equal(
        colour[3:], colour[:-3]
    ) else None, nearest if nearest == frame.depth_m.max() else None
