"""The built-in cities, rendered in this process."""

from collections.abc import Collection

import numpy as np

from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, SimulatorOptions


class EmbeddedCities:
    def __init__(self, options: SimulatorOptions) -> None:
        self._rgb_size, self._depth_size = options.rgb_size, options.depth_size

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        return scenes

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        # AirSim's protocol carries float32, so round alike: frames are then the very ones that `gela sim` sends.
        sent = np.array([*pose.position, *pose.rotation_wxyz], np.float32).tolist()
        city, pose = build_city(scene), Pose.of(sent[:3], sent[3:])
        frame = render(city, pose, self._rgb_size, self._rgb_size)
        if self._depth_size == self._rgb_size:
            return frame
        return Frame(frame.rgb, render(city, pose, self._depth_size, self._depth_size).depth_m)

    def occupancy(self, agent: int, scene: int) -> City:
        return build_city(scene)

    def close(self) -> None:
        """There is nothing to release."""
