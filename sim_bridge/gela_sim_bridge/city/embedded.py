"""The built-in cities, rendered in this process."""

import numpy as np

from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Simulator


class EmbeddedCities(Simulator):
    def __deepcopy__(self, _: object) -> "EmbeddedCities":
        return self

    def city(self, scene: int) -> City:
        return build_city(scene)

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        # AirSim's protocol carries float32, so round alike: frames are then the very ones that `gela sim` sends.
        sent = np.array([*pose.position, *pose.rotation_wxyz], np.float32).tolist()
        city, pose = self.city(scene), Pose.of(sent[:3], sent[3:])
        rgb_size, depth_size = self.options.rgb_size, self.options.depth_size
        frame = render(city, pose, rgb_size, rgb_size)
        if depth_size == rgb_size:
            return frame
        return Frame(frame.rgb, render(city, pose, depth_size, depth_size).depth_m)

    def occupancy(self, agent: int, scene: int) -> City:
        return self.city(scene)
