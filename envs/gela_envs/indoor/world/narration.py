"""A walk in words. Places have letters, so that the only whole numbers to choose from are the actions'."""

from functools import partial
from math import atan2, pi, sin
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from gela_core import InputError
from gela_core.reading import file_of
from gela_envs.contracts.world import STOP, Shared, World
from gela_envs.indoor.data.captions import DIRECTIONS, LEVELS, READABLE, read_captions
from gela_envs.indoor.data.views import COLUMNS, VIEW_HEADINGS, snap
from gela_envs.wrappers.narration import Narrated, Row, bearing

_SIDES = ("Ahead", "Right", "Behind", "Left")
_STAIR_M = 0.3  # floors are uneven by less


def narrated_walks(world: Any) -> World:
    options, scans = world.options, sorted(set(world.episode_scenes.tolist()))
    folder = options.captions or (Path(options.data) / "R2R/captions" if options.data else _built_in_captions())
    paths = {} if folder == "none" else {scan: file_of(Path(folder).expanduser(), scan) for scan in scans}
    captions = Captions(paths)
    for scan, path in paths.items():
        viewpoints = world.dataset.buildings[world.dataset.scans.index(scan)].viewpoints
        if absent := set(viewpoints) - captions.by_scan[scan].keys():
            raise InputError(f"{path} has no captions of viewpoint {min(absent)}. Get the file again.")
    return Narrated(world, partial(WalkNarrator, world, captions), list(paths.values()))


def _built_in_captions() -> Path:
    from gela_envs.indoor.houses.scenery import described_root  # slow to import

    return described_root() / "R2R/captions"


class Captions(Shared):
    def __init__(self, paths: dict[str, Path]) -> None:
        self.reopening = type(self), (paths,)
        for path in (each for each in paths.values() if not each.exists()):
            raise InputError(
                f"{path} is missing, and text observations need captions of the views; see docs/data.md. "
                f"Give the folder of {READABLE} as `captions`, or 'none' for directions alone. "
                "Its observations_summarized will not do, since that has no directions."
            )
        self.by_scan = {scan: dict(read_captions(path)) for scan, path in paths.items()}  # and then by viewpoint


class WalkNarrator:
    def __init__(self, world: World, captions: Captions) -> None:
        self._world, self._captions = world, captions
        self._letters: dict[str, str] = {}  # by viewpoint
        self._first_sight: dict[str, str] = {}  # likewise: from where it was seen, and as what
        self._visited: set[str] = set()
        self._done: list[str] = []
        self.choices: dict[int, str] = {}

    def take(self, action: int) -> None:
        self._done.append(f"At {self._here}: {self.choices.get(action, 'an action that was not allowed')}")

    def look(self, observation: Row, info: Row) -> None:
        self.text = self._world.options.task.narrated(info["instruction"])
        scan = self._world.episode_scenes[self._world.find(info["episode_id"])]
        self._around = self._captions.by_scan[scan][info["viewpoint"]] if self._captions.by_scan else []
        self._facing, self._here = VIEW_HEADINGS.item(observation["view_index"]), self._place(info["viewpoint"])
        self._visited.add(info["viewpoint"])
        self.choices = {STOP: "stop here"} | self._moves(observation, info)
        self.choices |= self._objects(observation, info) | self._far_moves(observation, info)
        left = max(self._world.options.max_steps - len(self._done), 0)
        self.history = "\n".join([*self._done, f"You are at {self._here}. Steps left, counting the stop: {left}."])
        sides = ((side, self._caption(quarter * pi / 2)) for quarter, side in enumerate(_SIDES))
        self.surroundings = "\n".join(f"{side}: {caption}" for side, caption in sides if caption)

    def _moves(self, observation: Row, info: Row) -> dict[int, str]:
        moves = {}
        for action, viewpoint in enumerate(info["candidates"], start=1):
            turn, elevation, metres = (
                float(observation[f"candidate_{name}"][action]) for name in ("heading", "elevation", "distance")
            )
            caption, rise = _of(self._caption(turn, elevation)), metres * sin(elevation)
            climb = f", {abs(rise):.1f} m {'up' if rise > 0 else 'down'}" * (abs(rise) >= _STAIR_M)
            moves[action] = f"go to {self._named(viewpoint)}, {bearing(turn)}, {metres:.1f} m{climb}{caption}"
            self._first_sight.setdefault(viewpoint, f"seen from {self._here}{caption}")
        return moves

    def _objects(self, observation: Row, info: Row) -> dict[int, str]:
        """Describes each object only by its box and by the caption of its view, since its name is the answer."""
        first, objects = len(observation["candidate_heading"]), {}
        for number in range(len(info.get("objects", ()))):
            turn, elevation = (float(observation[f"object_{name}"][number]) for name in ("heading", "elevation"))
            height = ("low", "at eye level", "high")[_level(elevation)]
            share = max(float(observation["object_size"][number].prod()), 0.01)
            objects[first + number] = (
                f"stop and point at an object, {bearing(turn)}, {height}, that fills {share:.0%} of a view"
                f"{_of(self._caption(turn, elevation))}"
            )
        return objects

    def _far_moves(self, observation: Row, info: Row) -> dict[int, str]:
        moves = {}
        for node, viewpoint in enumerate(info.get("nodes", ())):
            east, north, _ = observation["node_position"][node] - observation["node_position"][observation["node"]]
            way = f"{bearing(atan2(east, north) - self._facing)}, {observation['node_distance'][node]:.1f} m on foot"
            action = len(observation["action_mask"]) - len(observation["node_step"]) + node
            sight = "where you started" if node == 0 else self._first_sight.get(viewpoint, "")
            moves[action] = f"go by the known way to {self._named(viewpoint)}, {way}, {sight}"
        return moves

    def _caption(self, turn_rad: float, elevation_rad: float = 0.0) -> str:
        direction = round((self._facing + turn_rad) / (2 * pi) * DIRECTIONS) % DIRECTIONS
        return self._around[direction * len(LEVELS) + _level(elevation_rad)].strip() if self._around else ""

    def _named(self, viewpoint: str) -> str:
        return self._place(viewpoint) + " (visited)" * (viewpoint in self._visited)

    def _place(self, viewpoint: str) -> str:
        return f"place {self._letters.setdefault(viewpoint, _letters(len(self._letters)))}"


def _level(elevation_rad: float) -> int:
    return int(snap(0.0, elevation_rad)) // COLUMNS


def _of(caption: str) -> str:
    return f": {caption}" if caption else ""


def _letters(number: int) -> str:
    """Returns A to Z, then AA, as a spreadsheet names its columns."""
    more, last = divmod(number, len(ascii_uppercase))
    return (_letters(more - 1) if more else "") + ascii_uppercase[last]
