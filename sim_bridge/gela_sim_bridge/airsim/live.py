"""One vehicle of anyone's running simulator, flown with the mode, camera and image sizes that it happens to have."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress

import cv2
import numpy as np

from gela_core.errors import InputError, SimulatorFault, require_choice
from gela_core.signals import uninterrupted
from gela_sim_bridge.airsim.client import AirSimClient, Refusal
from gela_sim_bridge.airsim.frames import frame_requests, read_frame, trusted
from gela_sim_bridge.airsim.images import ImageRequest, ImageType
from gela_sim_bridge.airsim.multirotor import Multirotor
from gela_sim_bridge.airsim.optics import Optics
from gela_sim_bridge.airsim.settings import NOT_AHEAD, Settings
from gela_sim_bridge.occupancy import Occupancy
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import FIELD_OF_VIEW_DEG, Frame, SimulatorOptions, airsim_address

_RELEASE_DEADLINE_S = 10.0
_HALF_WIDTH_M = 0.5
_OWN_PARTS_M, _OWN_PARTS_SHARE = 0.4, 0.1  # so few pixels so near are its own rotors, as in the benchmark's depth rule
_log = logging.getLogger(__name__)


class LiveDrone:
    """A `Simulator` for one agent. Its frames are redrawn as the benchmark's camera would have taken them."""

    def __init__(
        self,
        address: str,
        options: SimulatorOptions,
        vehicle: str | None = None,
        camera: str | None = None,
        speed_m_s: float = 3.0,
    ) -> None:
        if not 0 < speed_m_s <= 50:
            raise InputError(f"The speed must be above 0 and at most 50 m/s, not {speed_m_s}.")
        self._address, self._options, self._speed_m_s = airsim_address(address), options, speed_m_s
        self._where = "The simulator at {}:{}".format(*self._address)
        self._client: AirSimClient | None = None
        try:
            client = self._connected()
            self.settings, vehicles = Settings.parse(client.settings(), self._where), client.vehicles()
            require_choice("vehicle", vehicle or vehicles[0], vehicles)
            self.vehicle = vehicle or vehicles[0]
            self.camera = camera or self.settings.front_camera(self.vehicle)
            self.multirotor = self._is_multirotor(client)
            self.raw = trusted(lambda: self._take(scene=-1, at=None), self._where)  # the latest frame, as it came
            self.pose = client.pose(self.vehicle)  # as last measured
        except SimulatorFault as error:
            self.close()
            raise InputError(f"{error} Check that it runs, and the address, vehicle and camera.") from None
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        colour, depth = ("{1}×{0}".format(*image.shape) for image in self.raw)
        mode = "Multirotor" if self.multirotor else "ComputerVision"
        return f"{self.vehicle} in {mode} mode, camera {self.camera}, colour {colour} and depth {depth}"

    @contextmanager
    def controlled(self, start: Pose | None) -> Iterator[Pose]:
        """Take control at `start`, or where the vehicle is, and yield the flight's first pose.

        However the block ends, the drone is left holding its place, and control is released.
        """
        try:
            if self.multirotor:  # first, since one that is put in the air with idle motors falls
                self._rotors().take_off()
            if start:
                self._connected().set_pose(self.vehicle, start)
            if start and self.multirotor:
                self._rotors().hover()  # or its controller would fly back
            yield start or self._connected().pose(self.vehicle)
        finally:
            with uninterrupted():
                self.close()  # an interrupt may have cut a message in two
                if self.multirotor:
                    self._release()

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        shown = self.settings.gela_scene
        if shown is not None and shown not in scenes:
            raise InputError(f"{self._where} shows scene {shown}, not {min(scenes)}. Start it with that one.")
        return scenes

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        def take() -> Frame:
            if self.multirotor:
                self._rotors().fly_to(pose, self._speed_m_s)
            else:
                self._connected().set_pose(self.vehicle, pose)
            return self._take(scene, None if self.multirotor else self.settings.lens(self.vehicle, self.camera, pose))

        try:
            self.raw = trusted(take, self._where)
            self.pose = self._connected().pose(self.vehicle)
        except SimulatorFault:
            self.close()
            raise
        sizes = self._options.rgb_size, self._options.depth_size
        fields = (self.settings.field_of_view(self.vehicle, *each[:2]) for each in self._requests(scene))
        return Frame(*map(as_benchmark_camera, self.raw, fields, sizes))

    @property
    def looks_ahead(self) -> bool:
        """Whether the way straight ahead is in its depth frames."""
        optics = Optics.of(self.settings, self.vehicle, self.camera, ImageType.DEPTH_PERSPECTIVE)
        ahead, right, down = optics.rotation().inv().apply([1, 0, 0])
        in_frame = 2 * optics.focal * max(abs(right) / optics.width, abs(down) / optics.height) < ahead
        return in_frame and self.camera not in NOT_AHEAD

    def room_ahead_m(self, scene: int) -> float:
        """How far the latest depth frame shows the way straight ahead to be free, for a body as wide as a drone's."""
        request, depth_m = self._requests(scene)[1], self.raw.depth_m
        optics = Optics.of(self.settings, self.vehicle, self.camera, request.image_type)
        points = optics.points(depth_m, planar=request.image_type == ImageType.DEPTH_VIS)
        if (own := depth_m.ravel() < _OWN_PARTS_M).mean() > _OWN_PARTS_SHARE:
            return 0.0
        points = points[~own]
        half_pixel = points[:, :1] * 0.5 / optics._replace(width=depth_m.shape[1]).focal
        in_the_way = (np.abs(points[:, 1:]) < _HALF_WIDTH_M + np.abs(half_pixel)).all(axis=1)
        return float(points[in_the_way, 0].min(initial=math.inf))

    def occupancy(self, agent: int, scene: int) -> Occupancy:
        raise InputError("A live flight has no occupancy grid. Leave out plan_round_obstacles.")

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _connected(self) -> AirSimClient:
        self._client = self._client or AirSimClient(*self._address, self._options.call_deadline_s)
        return self._client

    def _rotors(self) -> Multirotor:
        return Multirotor(self._connected(), self.vehicle, self._options.call_deadline_s / 2)

    def _requests(self, scene: int) -> list[ImageRequest]:
        return frame_requests(self.camera, scene in self._options.depth_vis_scenes)

    def _take(self, scene: int, at: Pose | None) -> Frame:
        client, requests = self._connected(), self._requests(scene)
        return read_frame(client.images(self.vehicle, requests), requests, client.sends_rgb, at)

    def _is_multirotor(self, client: AirSimClient) -> bool:
        """Settings with no SimMode leave the choice to a dialog, so the simulator itself is asked.

        A ComputerVision vehicle has no API in AirSim and Colosseum, and one of its own in Cosys-AirSim.
        """

        def answers(method: str) -> bool:
            with suppress(Refusal):
                client.call(method, self.vehicle)
                return True
            return False

        if self.settings.sim_mode == "ComputerVision" or not answers("isApiControlEnabled"):
            return False
        if not ((multirotor := answers("getMultirotorState")) or answers("getComputerVisionState")):
            raise InputError(f"{self.vehicle} cannot fly. Set SimMode to Multirotor or ComputerVision.")
        return multirotor

    def _release(self) -> None:
        try:
            with closing(AirSimClient(*self._address, _RELEASE_DEADLINE_S)) as client:
                if Multirotor(client, self.vehicle, _RELEASE_DEADLINE_S).release():
                    _log.warning("With no remote control the drone would fall, so the simulator is left paused.")
        except SimulatorFault as error:
            _log.warning("Control of %s may not have been released. %s", self.vehicle, error)


def as_benchmark_camera(image: np.ndarray, field_of_view_deg: float, size: int) -> np.ndarray:
    """A square picture of 90°, in which things keep their bearings. What the image lacks repeats its edge."""
    height, width = image.shape[:2]
    half_width = math.tan(math.radians(field_of_view_deg) / 2) / math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)
    side = round(width / half_width)  # of that square, in the image's pixels
    if not 1 <= side <= 8 * width:
        raise InputError(f"The camera sees {field_of_view_deg:g}°, and policies {FIELD_OF_VIEW_DEG}°. Set FOV_Degrees.")
    rows, columns = (np.clip(np.arange(side) + (have - side) // 2, 0, have - 1) for have in (height, width))
    square = image[rows[:, None], columns]
    # Depths across an edge must not be averaged.
    return cv2.resize(
        square, (size, size), interpolation=cv2.INTER_AREA if image.ndim == 3 else cv2.INTER_NEAREST_EXACT
    )
