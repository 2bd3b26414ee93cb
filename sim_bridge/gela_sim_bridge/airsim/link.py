"""Frames of the benchmark's sizes, by teleporting the vehicles of one AirSim server."""

from gela_core.errors import InputError
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.frames import frame_requests, read_frame, trusted
from gela_sim_bridge.airsim.official import OfficialClient
from gela_sim_bridge.airsim.settings import CAMERA, Settings
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, SimulatorOptions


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
