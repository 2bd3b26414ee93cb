"""`airsim://HOST:PORT`: a simulator that someone else has started, showing one scene."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from gela_core.errors import InputError, SimulatorFault
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.airsim.served_map import AirSimServer
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.airsim.voxels import scene_occupancy
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Occupancy, SimulatorOptions

_RECONNECT_PAUSE_S = 1.0


class RunningAirSim(AirSimServer):
    def __init__(self, host: str, port: int, options: SimulatorOptions) -> None:
        self._host, self._port, self._options = host, port, options
        self._link: Link | None = None
        self._grids: dict[int, Occupancy] = {}

    def announced(self) -> Settings:
        return self._connected().settings

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        try:
            shown = self._connected().settings.gela_scene
        except SimulatorFault as error:
            raise InputError(f"{error} Start it, or check the address.") from None
        where, listed = f"The simulator at {self._host}:{self._port}", ", ".join(map(str, sorted(scenes)))
        if shown is None and len(scenes) > 1:
            raise InputError(f"{where} shows one scene, but the flights are in {listed}. Say which with `scenes`.")
        if shown is not None and shown not in scenes:
            raise InputError(f"{where} shows scene {shown}, but the flights are in {listed}. Start one of those.")
        return scenes if shown is None else [shown]

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        try:
            if (shown := self._connected().settings.gela_scene) not in (None, scene):  # it has been started anew
                raise SimulatorFault(f"The simulator now shows scene {shown}. Start it with {scene}.")
            return self._connected().capture(agent, scene, pose)
        except SimulatorFault:
            self.close()
            time.sleep(_RECONNECT_PAUSE_S)  # it is not ours to restart, but its owner may
            raise

    def occupancy(self, agent: int, scene: int) -> Occupancy:
        if scene not in self._grids:
            self._grids[scene] = scene_occupancy(self._connected, self._scratch / str(scene))
        return self._grids[scene]

    def close(self) -> None:
        if self._link:
            self._link.client.close()
        self._link = None

    @cached_property
    def _scratch(self) -> Path:
        """Returns a temporary folder for exported grids, since the port may later show another map."""
        folder = tempfile.mkdtemp(prefix="gela-voxels-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)  # not in `close`: grids outlive a connection
        return Path(folder)

    def _connected(self) -> Link:
        self._link = self._link or Link(self._host, self._port, self._options)
        return self._link
