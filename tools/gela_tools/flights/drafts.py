"""A folder of discretised flights on their way to a dataset: NAME.flight.json, with its plot in NAME.svg."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from gela_core import InputError, SimulatorFault
from gela_core.cache import cache_root
from gela_core.files import replacing, write_json
from gela_core.reading import read_own
from gela_envs.aerial.actions import ACTIONS, STEP_LIMIT, poses_along
from gela_envs.aerial.cameras import Cameras, has_collided
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions
from gela_tools.flights.discretising import discretise
from gela_tools.flights.recordings import Recording
from gela_tools.plots import path_plot

FORMAT_VERSION = 1
_SUFFIX = ".flight.json"
_MOST_MOVES = STEP_LIMIT - 1  # and a STOP


class Draft(msgspec.Struct):
    version: int
    scene: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    scenario: str  # such as "downtown"
    built_in: bool
    start: Pose
    moves: list[Annotated[int, msgspec.Meta(ge=1, lt=ACTIONS)]]
    deviation_m: tuple[float, float]
    instructions: list[str] = []

    @property
    def poses(self) -> list[Pose]:
        return poses_along(self.start, self.moves)


def draft_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{_SUFFIX}"


def read_drafts(folder: Path) -> dict[str, Draft]:
    paths = sorted(folder.glob(f"[!.]*{_SUFFIX}"))
    drafts = {path.name.removesuffix(_SUFFIX): read_own(path, Draft, "flight", FORMAT_VERSION) for path in paths}
    if not drafts:
        raise InputError(f"{folder} holds no flights. `gela data discretise` makes them.")
    return drafts


def add_draft(folder: Path, name: str, recording: Recording, scene: int, scenario: str, simulator: str) -> Draft:
    """With a simulator, the discrete flight is flown too, and refused if it collides by the benchmark's rule."""
    if (path := draft_path(folder, name)).exists():  # it may have instructions
        raise InputError(f"{path} already exists. Give another --name.")
    moves, deviation = discretise(recording.poses)
    if not 1 <= len(moves) <= _MOST_MOVES:
        raise InputError(f"{name} has {len(moves):,} moves, and a flight needs from 1 to {_MOST_MOVES}. Fly it again.")
    built_in = simulator == "embedded" or recording.built_in_scene is not None
    draft = Draft(FORMAT_VERSION, scene, scenario, built_in, recording.poses[0], moves, deviation)
    if simulator != "none":
        with closing(Viewer(simulator)) as viewer:
            for step, pose in enumerate(draft.poses):
                if has_collided(viewer.look(scene, pose)[1]):
                    raise InputError(f"{name} collides at step {step}, which fails the flight. Fly it with more room.")
    caption = f"{name}: at most {deviation[0]:.1f} m across and {deviation[1]:.1f} m in height from the recording"
    with replacing(folder / f"{name}.svg") as scratch:
        scratch.write_text(path_plot(np.array(recording.poses), np.array(draft.poses), caption), encoding="utf-8")
    write_json(path, draft, indent=1)
    return draft


class Viewer:
    """Frames at any pose of any scene."""

    def __init__(self, address: str) -> None:
        options = SimulatorOptions()
        if (simulator := open_simulator(address, options, cache_root())) is None:
            raise InputError("These flights are not in the built-in cities. Give the --simulator that shows them.")
        self._cameras = Cameras(simulator, 1, options.rgb_size, options.depth_size, max_restarts=3)

    def look(self, scene: int, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        self._cameras.simulator.showable([scene])
        if fault := self._cameras.look(0, scene, pose, new_episode=True):
            raise SimulatorFault(fault)
        return self._cameras.rgb[0], self._cameras.depth[0]

    def close(self) -> None:
        self._cameras.close()
