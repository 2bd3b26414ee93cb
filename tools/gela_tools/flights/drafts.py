"""A folder of discretised flights on their way to a dataset: NAME.flight.json, with its plot in NAME.svg."""

from collections.abc import Callable, Collection
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from gela_core import InputError, SimulatorFault
from gela_core.cache import cache_root
from gela_core.files import replacing, write_json
from gela_core.reading import read_json, read_own
from gela_envs.aerial.actions import ACTIONS, DOWN, TURN_LEFT, TURN_RIGHT, UP, after, poses_along
from gela_envs.aerial.dataset import MOST_ROWS
from gela_envs.aerial.world.cameras import Cameras, has_collided
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions
from gela_tools.flights.discretising import discretise
from gela_tools.flights.recordings import Recording
from gela_tools.plots import path_plot

FORMAT_VERSION = 2  # which adds `overruled`
_SUFFIX = ".flight.json"
_MOST_MOVES = MOST_ROWS - 1  # and a STOP
_MOST_LIFTS = 2  # of the start off the ground


class Draft(msgspec.Struct):
    version: int
    scene: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    scenario: str  # such as "downtown"
    built_in: bool
    start: Pose
    moves: list[Annotated[int, msgspec.Meta(ge=1, lt=ACTIONS)]]
    deviation_m: tuple[float, float]
    instructions: list[str] = []
    overruled: dict[str, list[str]] = {}  # for an instruction, the advice that its writer set aside

    @property
    def poses(self) -> list[Pose]:
        return poses_along(self.start, self.moves)


def draft_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{_SUFFIX}"


def read_draft(folder: Path, name: str) -> Draft:
    if "/" in name or "\0" in name or not (path := draft_path(folder, name)).is_file():
        raise InputError(f"The flight {name} is no longer in its folder. Skip it.")
    return read_own(path, Draft, "flight", FORMAT_VERSION)


def draft_names(folder: Path) -> list[str]:
    return sorted(path.name.removesuffix(_SUFFIX) for path in folder.glob(f"[!.]*{_SUFFIX}"))


def read_drafts(folder: Path) -> dict[str, Draft]:
    if not (drafts := {name: read_draft(folder, name) for name in draft_names(folder)}):
        raise InputError(f"{folder} holds no flights. `gela data discretise` makes them.")
    return drafts


def save_descriptions(folder: Path, name: str, instructions: list[str], overruled: dict[str, list[str]]) -> None:
    """Saves a flight's instructions. The rest of the file stays, with any keys that its owner has added."""
    whole = read_json(path := draft_path(folder, name), dict[str, Any], "a flight")
    standing = {text: advice for text, advice in overruled.items() if advice and text in instructions}
    write_json(path, whole | {"version": FORMAT_VERSION, "instructions": instructions, "overruled": standing}, indent=1)


def add_draft(folder: Path, name: str, recording: Recording, scene: int, scenario: str, simulator: str) -> Draft:
    """Discretises a recording and saves it. Given a simulator, it refuses a flight that collides there."""
    if (path := draft_path(folder, name)).exists():  # it may have instructions
        raise InputError(f"{path} already exists. Give another --name.")
    moves, deviation = discretise(recording.poses)
    if not 1 <= len(moves) <= _MOST_MOVES:
        raise InputError(f"{name} has {len(moves):,} moves, and a flight needs from 1 to {_MOST_MOVES}. Fly it again.")
    built_in = "embedded" in (simulator, recording.simulator)
    draft = Draft(FORMAT_VERSION, scene, scenario, built_in, recording.poses[0], moves, deviation)
    if simulator != "none":
        with closing(Viewer(simulator)) as viewer:
            collides = cache(lambda pose: has_collided(viewer.look(scene, pose)[1]))
            draft = _off_the_ground(draft, collides)
            if (step := _first_collision(draft, collides)) is not None:
                raise InputError(f"{name} collides at step {step}, which fails the flight. Fly it with more room.")
        ends = (abs(draft.poses[end].z - recording.poses[end].z) for end in (0, -1))
        draft.deviation_m = deviation = deviation[0], max(deviation[1], *ends)
    caption = f"{name}: at most {deviation[0]:.1f} m across and {deviation[1]:.1f} m in height from the recording"
    with replacing(folder / f"{name}.svg") as scratch:
        scratch.write_text(path_plot(np.array(recording.poses), np.array(draft.poses), caption), encoding="utf-8")
    write_json(path, draft, indent=1)
    return draft


def _off_the_ground(draft: Draft, collides: Callable[[Pose], bool]) -> Draft:
    """Drops a first climb from the ground and a last descent onto it, which the benchmark counts as collisions."""
    for _ in range(_MOST_LIFTS):
        if collides(draft.start) and UP in draft.moves and _travel(draft.moves[: (at := draft.moves.index(UP))]) <= 1:
            draft = replace(draft, start=after(draft.start, UP), moves=draft.moves[:at] + draft.moves[at + 1 :])
    step = _first_collision(draft, collides)
    if step and draft.moves[step - 1] == DOWN and UP not in (rest := draft.moves[step:]) and _travel(rest) <= 1:
        return replace(draft, moves=draft.moves[: step - 1] + [move for move in rest if move != DOWN])
    return draft


def _travel(moves: list[int]) -> int:
    return sum(move not in (TURN_LEFT, TURN_RIGHT, UP, DOWN) for move in moves)


def _first_collision(draft: Draft, collides: Callable[[Pose], bool]) -> int | None:
    return next((step for step, pose in enumerate(draft.poses) if collides(pose)), None)


class Viewer:
    """Frames at any pose of any scene."""

    def __init__(self, address: str) -> None:
        options = SimulatorOptions()
        if (simulator := open_simulator(address, options, cache_root())) is None:
            raise InputError("These flights are not in the built-in cities. Give the --simulator that shows them.")
        self._cameras = Cameras(simulator, 1, options.rgb_size, options.depth_size, max_restarts=3)
        self._embedded = address == "embedded"
        self._restartable = address.startswith("airsim://")  # by its owner, with another scene

    def require_world_of(self, name: str, draft: Draft) -> None:
        if self._embedded and not draft.built_in:
            raise InputError(f"{name} is not in the built-in cities. Give the --simulator that shows it.")

    def showable(self, scenes: Collection[int]) -> Collection[int]:
        """Returns the scenes that the simulator can show now. If there are none, the error says which to start."""
        if self._restartable:
            self._cameras.close()
        return self._cameras.simulator.showable(scenes)

    def look(self, scene: int, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        self._cameras.simulator.showable([scene])
        if fault := self._cameras.look(0, scene, pose, new_episode=True):
            self._cameras.close()  # so that the scene is not given up for good
            raise SimulatorFault(fault)
        return self._cameras.rgb[0], self._cameras.depth[0]

    def close(self) -> None:
        self._cameras.close()
