"""From AirSim's images to a frame that can be trusted."""

import math
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from gela_core.errors import SimulatorFault
from gela_sim_bridge.airsim.images import Image, ImageRequest, ImageType
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame

DEPTH_VIS_RANGE_M = 100.0
RETRY_PAUSES_S = (0, 0, 0.02, 0.1, 0.3, 1.0)  # before each try

# The smallest move is 2 m or 15°, so a frame from the pose before is outside these; the camera's mount is not.
_SAME_POSE = (1.0, math.radians(5))


class BadFrame(Exception):
    """Asking again may give a good one."""


def frame_requests(camera: str, depth_vis: bool) -> list[ImageRequest]:
    """Colour, then depth."""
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
    """A uniform frame may be the sky, the inside of a wall, or a failed capture: it counts once it repeats."""
    uniform = None
    for pause_s in RETRY_PAUSES_S:
        if pause_s:
            time.sleep(pause_s)
        try:
            frame = take()
        except BadFrame as error:
            fault = str(error)
            continue
        flat = _uniform_values(frame)
        if flat in ((None, None), uniform):
            return frame
        uniform, fault = flat, "uniform and did not repeat"
    raise SimulatorFault(f"{where} sent {len(RETRY_PAUSES_S)} bad frames in a row; the last was {fault}.")


def _uniform_values(frame: Frame) -> tuple[bytes | None, float | None]:
    """The one colour and the one depth, each None if there are several. Clouds can move in a sky of one depth."""
    colour, nearest = frame.rgb.ravel(), float(frame.depth_m.min())
    one_colour, one_depth = np.array_equal(colour[3:], colour[:-3]), nearest == frame.depth_m.max()
    return colour[:3].tobytes() if one_colour else None, nearest if one_depth else None
