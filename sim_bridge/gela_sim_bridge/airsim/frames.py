"""From an AirSim server, by teleporting its vehicles, to frames that can be trusted."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import tenacity

from gela_core.errors import InputError, SimulatorFault
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.images import Image, ImageRequest, ImageType
from gela_sim_bridge.airsim.official import OfficialClient
from gela_sim_bridge.airsim.settings import CAMERA, Settings
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, SimulatorOptions

DEPTH_VIS_RANGE_M = 100.0
_RETRY_PAUSES_S = (0, 0.02, 0.1, 0.3, 1.0)  # before each try but the first
_TRIES = 1 + len(_RETRY_PAUSES_S)

# The smallest move is 2 m or 15°, so a frame from the pose before is outside these; the camera's mount is not.
_SAME_POSE = (1.0, math.radians(5))


class BadFrame(Exception):
    """A frame is damaged or stale. Asking again may give a good one."""


# Calls a function again after each `BadFrame`, and raises the last. Threads may share it.
until_good = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(BadFrame),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _RETRY_PAUSES_S)),
    stop=tenacity.stop_after_attempt(_TRIES),
    reraise=True,
)


def frame_requests(camera: str, depth_vis: bool) -> list[ImageRequest]:
    """Returns the requests for a colour image and a depth image, in that order."""
    depth = ImageRequest(camera, ImageType.DEPTH_PERSPECTIVE, pixels_as_float=True)
    return [
        ImageRequest(camera, ImageType.SCENE),
        ImageRequest(camera, ImageType.DEPTH_VIS, compress=True) if depth_vis else depth,
    ]


def read_frame(images: Sequence[Image], requests: Sequence[ImageRequest], is_rgb: bool, at: Pose | None) -> Frame:
    """The answer to `frame_requests`, at whatever sizes it has. `at` is where it should have been taken."""
    if len(images) != len(requests):
        raise BadFrame("incomplete")
    for image in images:
        if not (image.width > 0 and image.height > 0 and image.data.size):
            raise BadFrame(f"empty ({image.message})" if image.message else "empty")
        if at and not image.taken_at.near(at, *_SAME_POSE):
            raise BadFrame("stale: it was taken at another pose")
    colour, depth = (image.data for image in images)
    colour_shape, depth_shape = ((image.height, image.width) for image in images)
    if requests[1].compress:
        picture = cv2.imdecode(depth, cv2.IMREAD_COLOR)
        depth = depth[:0] if picture is None else picture[..., 1] * np.float32(DEPTH_VIS_RANGE_M / 255)
    if (colour.size, depth.size) != (3 * math.prod(colour_shape), math.prod(depth_shape)) or np.isnan(depth).any():
        raise BadFrame("cut short or damaged")
    rgb = colour.reshape(*colour_shape, 3)
    return Frame(rgb.copy() if is_rgb else cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB), depth.reshape(depth_shape))


def trusted(take: Callable[[], Frame], where: str) -> Frame:
    """Takes a good frame. A uniform one may be the sky, a wall or a failed capture, so it counts once it repeats."""
    last_uniform = None

    def take_and_check() -> Frame:
        nonlocal last_uniform
        frame = take()
        uniform = _uniform_values(frame)
        if uniform in ((None, None), last_uniform):
            return frame
        last_uniform = uniform
        raise BadFrame("uniform and did not repeat")

    try:
        return until_good(take_and_check)
    except BadFrame as fault:
        raise SimulatorFault(f"{where} sent {_TRIES} bad frames in a row; the last was {fault}.") from None


def _uniform_values(frame: Frame) -> tuple[bytes | None, float | None]:
    """The one colour and the one depth, each None if there are several. Clouds can move in a sky of one depth."""
    colour, nearest = frame.rgb.ravel(), float(frame.depth_m.min())
    one_colour, one_depth = np.array_equal(colour[3:], colour[:-3]), nearest == frame.depth_m.max()
    return colour[:3].tobytes() if one_colour else None, nearest if one_depth else None


class Link:
    def __init__(self, host: str, port: int, options: SimulatorOptions) -> None:
        self._where, self._options = f"The simulator at {host}:{port}", options
        kind = OfficialClient if options.client == "official" else AirSimClient
        self.client: AirSimClient | OfficialClient = kind(host, port, options.call_deadline_s)
        try:
            self.settings = Settings.parse(self.client.settings(), self._where)
            names = self.client.vehicles()
            # A pose is relative to its vehicle's spawn point, so only those that spawn together are interchangeable.
            self.spawn = self.settings.spawn(names[0])
            self._vehicles = [name for name in names if self.settings.spawn(name) == self.spawn]
        except BaseException:
            self.client.close()
            raise

    def capture(self, seat: int, scene: int, pose: Pose) -> Frame:
        """Teleports a vehicle and takes a frame. So agents can safely share a vehicle if there are too few."""
        vehicle, options = self._vehicles[seat % len(self._vehicles)], self._options
        camera = CAMERA if CAMERA in self.settings.cameras(vehicle) else "front_center"
        requests = frame_requests(camera, scene in options.depth_vis_scenes)

        def take() -> Frame:
            self.client.set_pose(vehicle, pose)
            images = self.client.images(vehicle, requests)
            for image, request, size in zip(images, requests, (options.rgb_size, options.depth_size), strict=False):
                if image.width and image.height and image.data.size and (image.width, image.height) != (size, size):
                    raise InputError(  # no retry would cure this
                        f"{self._where} sends {image.width}×{image.height} for image type {request.image_type:d}, "
                        f"but {size}×{size} is needed. Change its CaptureSettings, or rgb_size and depth_size."
                    )
            return read_frame(images, requests, self.client.sends_rgb, self.settings.lens(vehicle, camera, pose))

        return trusted(take, self._where)
