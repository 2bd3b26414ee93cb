"""Frames for a world's agents, from a simulator that may fail."""

import logging
from collections import Counter

import numpy as np
from numba import njit

from gela_core import SimulatorFault
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Simulator

DEPTH_RANGE_M = 100.0

_LOST_IN_A_ROW = 3  # episodes of one scene, after which the rest of it is not tried
_log = logging.getLogger(__name__)


@njit(cache=True)
def has_collided(depth: np.ndarray) -> bool:
    """Whether over a tenth of the normalised depths are below 0.004, or 0.4 m. That is the benchmark's rule."""
    values = depth.ravel()
    near = 0
    for index in range(len(values)):
        near += values[index] < np.float32(0.004)
    return near > 0.1 * len(values)


@njit(cache=True)
def _normalise(depth_m: np.ndarray, depth: np.ndarray) -> None:
    """Scales metres to [0, 1] in one pass. NumPy would take three, and a tenth of a built-in frame's time."""
    for index in range(len(depth)):
        depth[index] = min(max(depth_m[index], np.float32(0)), np.float32(DEPTH_RANGE_M)) / np.float32(DEPTH_RANGE_M)


class Cameras:
    """Holds each agent's latest frame. After a fault the simulator restarts, and the flight goes on where it was."""

    def __init__(self, simulator: Simulator, agents: int, rgb_size: int, depth_size: int, max_restarts: int) -> None:
        self.simulator, self._max_restarts = simulator, max_restarts
        self.rgb = np.zeros((agents, rgb_size, rgb_size, 3), np.uint8)
        self.depth = np.zeros((agents, depth_size, depth_size, 1), np.float32)  # 1 is 100 m or more
        self._restarts = [0] * agents
        self._lost: Counter[int] = Counter()  # episodes in a row, by scene
        self._given_up: dict[int, str] = {}
        self._shown: set[int] = set()  # the scenes that have ever given a frame

    def look(self, agent: int, scene: int, pose: Pose, new_episode: bool) -> str | None:
        """Take a frame, or return why the episode cannot go on."""
        if new_episode:
            self._restarts[agent] = 0
        if scene in self._given_up:
            return self._given_up[scene]
        try:
            self.rgb[agent], depth_m = self._capture(agent, scene, pose)
        except SimulatorFault as error:
            self._lost[scene] += 1
            if scene not in self._shown or self._lost[scene] >= _LOST_IN_A_ROW:
                self._given_up[scene] = str(error)
            return str(error)
        _normalise(depth_m.ravel(), self.depth[agent].ravel())
        self._shown.add(scene)
        self._lost[scene] = 0
        return None

    def close(self) -> None:
        self.simulator.close()
        self._given_up.clear()
        self._lost.clear()

    def _capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        while True:
            try:
                return self.simulator.capture(agent, scene, pose)
            except SimulatorFault as error:
                if self._restarts[agent] >= self._max_restarts:
                    raise
                self._restarts[agent] += 1
                _log.warning("%s Trying again (%d of %d).", error, self._restarts[agent], self._max_restarts)
