"""One vehicle of anyone's running simulator, with the mode, camera and image sizes that it happens to have."""

import math
import time
from collections.abc import Collection
from contextlib import suppress

import cv2
import numpy as np

from gela_core.errors import InputError, SimulatorFault, require_choice
from gela_sim_bridge.airsim.client import AirSimClient, CallRefused
from gela_sim_bridge.airsim.frames import frame_requests, read_frame, trusted
from gela_sim_bridge.airsim.images import ImageRequest
from gela_sim_bridge.airsim.served_map import AirSimServer
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.live.multirotor import Multirotor
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import FIELD_OF_VIEW_DEG, Frame, Occupancy, SimulatorOptions, airsim_address


class LiveDrone(AirSimServer):
    """A `Simulator` for one agent. Its frames are redrawn as the benchmark's camera would have taken them."""

    def __init__(
        self,
        address: str,
        options: SimulatorOptions,
        vehicle: str | None = None,
        camera: str | None = None,
        speed_m_s: float = 3.0,
    ) -> None:
        if not 0.1 <= speed_m_s <= 50:
            raise InputError(f"The speed must be from 0.1 to 50 m/s, not {speed_m_s}.")
        self._address, self._options = airsim_address(address), options
        self._where = "The simulator at {}:{}".format(*self._address)
        self._client: AirSimClient | None = None
        self.rotors: Multirotor | None = None
        try:
            client = self.connected()
            self.settings, vehicles = Settings.parse(client.settings(), self._where), client.vehicles()
            require_choice("vehicle", vehicle or vehicles[0], vehicles)
            self.vehicle = vehicle or vehicles[0]
            self.camera = camera or self.settings.front_camera(self.vehicle)
            if self._is_multirotor(client):
                simple_flight = self.settings.has_simple_flight(self.vehicle)
                self.rotors = Multirotor(self.connected, self.vehicle, speed_m_s, simple_flight)
            self.raw = self._first_frame()  # the latest frame, as it came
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

    @property
    def multirotor(self) -> bool:
        return self.rotors is not None

    def measure(self) -> Pose:
        self.pose = self.connected().pose(self.vehicle)
        return self.pose

    def clocks_s(self) -> tuple[float, float]:
        """Returns the real time and the simulated one, each from an origin of its own."""
        real_s = time.monotonic()
        return real_s, self.rotors.state().time_ns / 1e9 if self.rotors else real_s

    def announced(self) -> Settings:
        return self.settings

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        shown = self.settings.gela_scene
        if shown is not None and shown not in scenes:
            raise InputError(f"{self._where} shows scene {shown}, not {min(scenes)}. Start it with that one.")
        return scenes

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        """Returns the frame at a pose. A camera is put there, while a multirotor has flown there already."""

        def take() -> Frame:
            if self.multirotor:
                return self._take(scene, at=None)
            self.connected().set_pose(self.vehicle, pose)
            return self._take(scene, self.settings.lens(self.vehicle, self.camera, pose))

        try:
            self.raw = trusted(take, self._where)
            self.measure()
        except SimulatorFault:
            self.close()
            raise
        return self.latest_frame(scene)

    def latest_frame(self, scene: int) -> Frame:
        sizes = self._options.rgb_size, self._options.depth_size
        fields = (self.settings.capture(self.vehicle, *each[:2]).field_of_view_deg for each in self._requests(scene))
        return Frame(*map(as_benchmark_camera, self.raw, fields, sizes))

    def occupancy(self, agent: int, scene: int) -> Occupancy:
        raise InputError("A live flight has no occupancy grid. Leave out plan_round_obstacles.")

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def connected(self) -> AirSimClient:
        return self._client or self.reconnect(self._options.call_deadline_s)

    def reconnect(self, deadline_s: float) -> AirSimClient:
        self.close()
        self._client = AirSimClient(*self._address, deadline_s)
        return self._client

    def _first_frame(self) -> Frame:
        try:
            return trusted(lambda: self._take(scene=-1, at=None), self._where)
        except CallRefused:  # AirSim says only "map::at" of a camera that it lacks
            require_choice("camera", self.camera, self.settings.camera_names(self.vehicle))
            raise

    def _requests(self, scene: int) -> list[ImageRequest]:
        return frame_requests(self.camera, scene in self._options.depth_vis_scenes)

    def _take(self, scene: int, at: Pose | None) -> Frame:
        client, requests = self.connected(), self._requests(scene)
        return read_frame(client.images(self.vehicle, requests), requests, client.sends_rgb, at)

    def _is_multirotor(self, client: AirSimClient) -> bool:
        """Settings with no SimMode leave the choice to a dialog, so the simulator itself is asked.

        A ComputerVision vehicle has no API in AirSim and Colosseum, and one of its own in Cosys-AirSim.
        """

        def answers(method: str) -> bool:
            with suppress(CallRefused):
                client.call(method, self.vehicle)
                return True
            return False

        if self.settings.sim_mode == "ComputerVision" or not answers("isApiControlEnabled"):
            return False
        if not ((multirotor := answers("getMultirotorState")) or answers("getComputerVisionState")):
            raise InputError(f"{self.vehicle} cannot fly. Set SimMode to Multirotor or ComputerVision.")
        return multirotor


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
    interpolation = cv2.INTER_AREA if image.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(square, (size, size), interpolation=interpolation)
