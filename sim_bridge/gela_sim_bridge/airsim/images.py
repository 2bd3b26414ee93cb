"""What both AirSim clients answer with. It needs only numpy, so that it loads beside the official client."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gela_sim_bridge.pose import Pose


class ImageType(IntEnum):
    SCENE = 0
    DEPTH_PLANAR = 1
    DEPTH_PERSPECTIVE = 2
    DEPTH_VIS = 3


class ImageRequest(NamedTuple):
    camera_name: str
    image_type: ImageType
    pixels_as_float: bool = False
    compress: bool = False


class Image(NamedTuple):
    data: np.ndarray  # flat: float32 values, raw colour bytes, or a PNG file's bytes
    width: int
    height: int
    position: Sequence[float]  # the camera's
    rotation_wxyz: Sequence[float]
    message: str

    @property
    def taken_at(self) -> Pose:
        return Pose.of(self.position, self.rotation_wxyz)
