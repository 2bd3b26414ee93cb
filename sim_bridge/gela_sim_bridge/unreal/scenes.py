"""`unreal://FOLDER`: the published scenes, each started when an agent needs it."""

import os
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from gela_core.cache import cache_folder, digest
from gela_core.errors import InputError, SimulatorFault
from gela_core.identity.digests import named_digests
from gela_sim_bridge.airsim.voxels import scene_occupancy
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Occupancy, Simulator, SimulatorOptions
from gela_sim_bridge.unreal.adapters import scene_adapters
from gela_sim_bridge.unreal.process import VEHICLES, SceneProcess


class UnrealScenes(Simulator):
    """Unreal's scenes. Agents in the same scene share a process, two to each, and a change disturbs no other."""

    def __init__(self, folder: Path, options: SimulatorOptions, cache: Path, rank: int = 0) -> None:
        self._folder, self._options, self._cache, self._rank = folder, options, cache, rank
        self._scripts = find_scenes(folder)
        self._seats: dict[int, tuple[SceneProcess, int]] = {}  # each agent's process and vehicle
        self._grids: dict[tuple[int, int], Occupancy] = {}

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        if missing := sorted(set(scenes) - set(self._scripts)):
            raise InputError(
                f"{self._folder} has no env_{missing[0]}/LinuxNoEditor/AirVLN.sh at any depth (missing scenes: "
                f"{', '.join(map(str, missing))}). Unpack them there, or choose the others with `scenes`."
            )
        return scenes

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        process, vehicle = self._seat(agent, scene)
        try:
            return process.link.capture(vehicle, scene, pose)
        except SimulatorFault as error:
            process.stop()
            self._seats = {other: seat for other, seat in self._seats.items() if seat[0] is not process}
            raise SimulatorFault(f"{error} Its log is {process.log}.") from None

    def occupancy(self, agent: int, scene: int) -> Occupancy:
        if (agent, scene) not in self._grids:
            tiles = cache_folder("voxels", (scene, scene_digest(self._scripts[scene])))
            self._grids[agent, scene] = scene_occupancy(lambda: self._seat(agent, scene)[0].link, tiles)
        return self._grids[agent, scene]

    def close(self) -> None:
        for agent in list(self._seats):
            self._leave(agent)

    @cached_property
    def _adapters(self) -> tuple[int, ...]:
        """Returns the graphics adapters. They are found late, since a process that only lists episodes needs no GPU."""
        return scene_adapters(self._options.gpus)

    def _seat(self, agent: int, scene: int) -> tuple[SceneProcess, int]:
        if agent in self._seats and self._seats[agent][0].scene == scene:
            return self._seats[agent]
        self._leave(agent)
        taken = list(self._seats.values())
        seats = ((process, vehicle) for process, _ in taken if process.scene == scene for vehicle in range(VEHICLES))
        seat = next((seat for seat in seats if seat not in taken), None)
        if seat is None:
            gpu = self._adapters[(self._rank + agent // VEHICLES) % len(self._adapters)]
            seat = SceneProcess(scene, self._scripts[scene], gpu, self._options, self._cache / "unreal-logs"), 0
        self._seats[agent] = seat
        return seat

    def _leave(self, agent: int) -> None:
        process, _ = self._seats.pop(agent, (None, 0))
        if process and all(other is not process for other, _ in self._seats.values()):
            process.stop()


def find_scenes(folder: Path) -> dict[int, Path]:
    """Each scene's start script. Archives unpack to different depths, and people link scenes in from other disks."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds env_1, env_2 and so on; see docs/data.md.")
    scripts: dict[int, Path] = {}
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        here, children[:] = Path(parent), sorted(children)
        match = re.fullmatch(r"env_(\d+)", here.absolute().parent.name)
        if match and here.name == "LinuxNoEditor" and "AirVLN.sh" in files:
            scripts.setdefault(int(match[1]), here / "AirVLN.sh")
        if here.name == "LinuxNoEditor" or here.resolve() in seen:
            children.clear()
        seen.add(here.resolve())
    return scripts


def scene_digest(script: Path) -> str:
    """Returns a digest of a scene's start script and its packed content. Unreal writes its logs among the rest."""
    return digest(named_digests([script, *sorted(script.parent.glob("*/Content/Paks/*"))]))
