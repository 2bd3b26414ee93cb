"""The signs of a map's scene that `gela sim` shows. AirSim's protocol has no call for them."""

from functools import cached_property

from gela_core.errors import InputError
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.maps.scene import MapSimulator, is_scene
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Sign, Simulator, SimulatorOptions


class AirSimServer(Simulator):
    """A running simulator. If its settings name a scene's folder, signs are read from there."""

    def announced(self) -> Settings:
        """Returns the settings that the server gives."""
        raise NotImplementedError

    @property
    def has_signs(self) -> bool:  # type: ignore[override]
        return self.announced().gela_scene_folder is not None

    @property
    def credit(self) -> str:  # type: ignore[override]
        return self._map.credit if self._map else ""

    def signs(self, scene: int, pose: Pose) -> list[Sign]:
        return self._map.signs(scene, pose) if self._map else []

    @cached_property
    def _map(self) -> MapSimulator | None:
        folder = self.announced().gela_scene_folder
        if folder is not None and not is_scene(folder):
            raise InputError(f"The simulator shows the scene in {folder}, which is not here. Copy it to that path.")
        return None if folder is None else MapSimulator(folder, SimulatorOptions())
