"""Looking in any direction, by turning one of the vehicle's cameras there and back."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gela_core.signals import uninterrupted
from gela_sim_bridge.airsim.client import AirSimClient, CallRefused
from gela_sim_bridge.airsim.frames import BadFrame, until_good
from gela_sim_bridge.airsim.images import Image, ImageRequest, ImageType
from gela_sim_bridge.airsim.optics import Optics, Placement
from gela_sim_bridge.airsim.settings import Settings

_SPARE_CAMERA = "back_center"  # policies seldom read it, and it has no gimbal
_NOSE_M, _BELLY_M = 0.45, 0.2  # how far the lens stands out from the vehicle's middle: sideways, and up or down
_OVERLAP_RAD = math.radians(5)  # of each view past the direction itself, and so the most that it may be off
_NARROWEST_DEG = 60
_FAR_M = 1000.0


class Blind(Exception):
    """The lookout cannot see that way. The message says why."""


class DepthPoints(NamedTuple):
    """What depth pixels show, as north, east and down from the vehicle's middle."""

    lens: np.ndarray  # (3,)
    points: np.ndarray  # (pixels, 3)
    pixel_rad: float  # the angle that one of them spans


class _DepthView(NamedTuple):
    depth_m: np.ndarray  # (height, width), along each pixel's ray
    lens: Placement  # as the simulator reports it


class _Camera(NamedTuple):
    """`simSetCameraPose` is relative to a socket: the vehicle, or the usual place of a built-in camera."""

    name: str
    socket: Placement  # on the vehicle
    own_mount: Placement  # in the socket


class Lookout:
    def __init__(self, client: Callable[[], AirSimClient], settings: Settings, vehicle: str, own_camera: str) -> None:
        """The lookout turns `own_camera`, the flight's, only if the vehicle has no spare one."""
        self._client, self._settings, self._vehicle, self._own_camera = client, settings, vehicle, own_camera

    def look(self, direction: np.ndarray) -> DepthPoints:
        """Returns what lies along a unit vector, and all round it.

        One view would miss what is just beside the lens. So it takes one to each side, and for a climb or a descent,
        where the drone is broad both ways, four.
        """
        with uninterrupted():  # or the camera could be left turned
            camera = self._camera
            optics = Optics.of(self._settings, self._vehicle, camera.name, ImageType.DEPTH_PERSPECTIVE)
            if not _NARROWEST_DEG <= (seen_deg := optics.field_of_view_deg) < 180:
                raise Blind(f"{camera.name} sees {seen_deg:g}°, and FOV_Degrees must be {_NARROWEST_DEG} to 179")
            body = self._client().placement(self._vehicle)
            try:
                views = [self._view_from(lens, camera, body) for lens in _lenses(body, direction, optics)]
            finally:
                self._mount(camera.name, camera.own_mount)
        height, width = views[0].depth_m.shape
        optics = optics._replace(width=width, height=height)
        points = np.concatenate([_points(view, optics) for view in views])
        return DepthPoints(views[0].lens.position - body.position, points - body.position, 1 / optics.focal)

    @cached_property
    def _camera(self) -> _Camera:
        """Finds the camera to turn. AirSim tells its place only in an image, and its socket only once it is there."""
        try:
            name, as_found = _SPARE_CAMERA, self._on_vehicle(_SPARE_CAMERA)
        except CallRefused:
            name, as_found = self._own_camera, self._on_vehicle(self._own_camera)
        self._mount(name, Placement(np.zeros(3), Rotation.identity()))
        socket = self._on_vehicle(name)
        own_mount = socket.mount_of(as_found)
        self._mount(name, own_mount)
        return _Camera(name, socket, own_mount)

    def _on_vehicle(self, camera: str) -> Placement:
        lens = self._view(camera).lens
        return self._client().placement(self._vehicle).mount_of(lens)

    def _mount(self, camera: str, mount: Placement) -> None:
        try:
            self._client().mount_camera(self._vehicle, camera, mount)
        except CallRefused as refusal:
            raise Blind(f"{camera} cannot be turned ({refusal})") from None

    def _view_from(self, lens: Placement, camera: _Camera, body: Placement) -> _DepthView:
        self._mount(camera.name, body.carrying(camera.socket).mount_of(lens))
        return self._view(camera.name, lens)

    def _view(self, camera: str, expected: Placement | None = None) -> _DepthView:
        try:
            return until_good(self._take, camera, expected)
        except BadFrame as fault:
            raise Blind(f"{camera} {fault}") from None

    def _take(self, camera: str, expected: Placement | None) -> _DepthView:
        request = ImageRequest(camera, ImageType.DEPTH_PERSPECTIVE, pixels_as_float=True)
        images = self._client().images(self._vehicle, [request])
        if len(images) != 1 or not _is_whole(images[0]):
            raise BadFrame("sends no usable depth")
        (image,) = images
        lens = Placement.of(image.position, image.rotation_wxyz)
        if expected is not None and not _is_at(lens, expected):
            raise BadFrame("does not turn that way")
        return _DepthView(image.data.reshape(image.height, image.width), lens)


def is_vertical(direction: np.ndarray) -> bool:
    return bool(abs(direction[2]) > math.sqrt(0.5))


def _lenses(body: Placement, direction: np.ndarray, optics: Optics) -> list[Placement]:
    """Returns views that fan out from one point, each with the direction just inside its edge."""
    north, east, down = direction
    along = Rotation.from_euler("ZY", [math.atan2(east, north), math.atan2(-down, math.hypot(north, east))])
    aside_rad = min(math.radians(optics.field_of_view_deg), math.pi / 2) / 2 - _OVERLAP_RAD
    out_m, count = (_BELLY_M, 4) if is_vertical(direction) else (_NOSE_M, 2)
    turns = (Rotation.from_euler("XZ", [math.tau * number / count, aside_rad]) for number in range(count))
    return [Placement(body.position + out_m * direction, along * turn) for turn in turns]


def _is_whole(image: Image) -> bool:
    sized = image.width > 0 and image.height > 0 and image.data.size == image.width * image.height
    return sized and any(image.rotation_wxyz) and image.data.dtype == np.float32 and not np.isnan(image.data).any()


def _is_at(lens: Placement, expected: Placement) -> bool:
    off = expected.mount_of(lens)
    return bool(off.rotation.magnitude() < _OVERLAP_RAD and np.linalg.norm(off.position) < 1)


def _points(view: _DepthView, optics: Optics) -> np.ndarray:
    rays = optics.rays(view.lens.rotation).reshape(-1, 3)
    lengths = view.depth_m.ravel().clip(0, _FAR_M) / np.linalg.norm(rays, axis=1)
    return view.lens.position + rays * lengths[:, None]
