"""How a report shows the episodes of each kind of world: as walks, as flights, or as any world can be shown."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gela_core import InputError
from gela_envs import Attempt, Ending, Task, World
from gela_envs.aerial.actions import NAMES, action_between
from gela_envs.aerial.records import row_pose
from gela_envs.aerial.task import AerialTask
from gela_envs.contracts.world import Arrays
from gela_envs.indoor.data.skybox import find_panoramas, read_skybox, render_panorama
from gela_envs.indoor.data.views import VIEW_HEADINGS
from gela_envs.indoor.houses.scenery import house_panoramas
from gela_envs.indoor.maps.world import has_map
from gela_envs.indoor.tasks.base import IndoorTask
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.pictures import panels
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.maps.picture import from_above
from gela_sim_bridge.maps.scene import MapSimulator
from gela_sim_bridge.simulator import CELL_M

_FRAME = 128  # pixels
_MOST_CITIES = 48
_STOP_CHOICE = -1
_PANORAMA = 720  # pixels


class PlainView:
    """Shows an episode by its actions' numbers, and by the world's own pictures if it draws any."""

    kind = "plain"  # tells the page's script which way to draw
    browsed = 120  # episodes, by default

    def __init__(self, world: Any) -> None:
        self.world = world

    @staticmethod
    def file_options(options: Any) -> Any:
        """Returns the options for retracing a result file, where no policy reads anything."""
        return options.for_baseline()

    def replay_options(self, seeing: bool) -> Any:
        """Returns the options for retracing an entry. `seeing` tells whether anything will look at the frames."""
        return self.world.options

    def action_names(self) -> Sequence[str]:
        return ["stop", *(f"action {number}" for number in range(1, self.world.action_space.n))]

    def paths(self, attempt: Attempt) -> tuple[list[Any], list[Any]]:
        """Returns a point for each state of the route, and for each of the reference path."""
        return list(range(len(self.actions(attempt)) + (attempt.ending != Ending.STOPPED))), []

    def actions(self, attempt: Attempt) -> Sequence[int]:
        """Returns the actions that retrace an attempt's route. A STOP follows them."""
        return attempt.actions or ()

    def choices(self, info: Arrays, row: int) -> tuple[list[int], dict[str, Any]]:
        """What the page calls each action in a state, and anything else that it draws the state by."""
        return list(range(self.world.action_space.n)), {}

    def picture(self, world: World, slot: int) -> np.ndarray | None:
        with suppress(InputError):
            return world.picture(slot)
        return None

    def why_no_pictures(self, scans: Path | None) -> str:
        """Returns why no episode can have pictures and how to get them, or "" if they can."""
        with closing(self.world.options.open()) as world:
            world.start(first := np.zeros(1, np.int64), first, first.astype(np.uint64))
            draws = self.picture(world, 0) is not None
        return "" if draws else "This world draws no pictures. To have them, write its method `picture`."

    def maps(self, records: Iterable[dict[str, Any]], scans: Path | None) -> dict[str, Any]:
        """Returns the map of each scene that the records are in."""
        return {}


class WalkView(PlainView):
    kind, browsed = "walks", 2500

    def paths(self, attempt: Attempt) -> tuple[list[Any], list[Any]]:
        dataset, episode = self.world.dataset, self.world.dataset.find(attempt.episode_id)
        route = dataset.building_of(episode).walk([row[0] for row in attempt.route])
        return route, dataset.episodes.references.row(episode).tolist()

    def actions(self, attempt: Attempt) -> Sequence[int]:
        if has_map(self.world) and attempt.actions is not None:
            return attempt.actions
        dataset, route = self.world.dataset, np.array(self.paths(attempt)[0])
        rows = dataset.graph.first_row[dataset.episodes.buildings[dataset.find(attempt.episode_id)]] + route[:-1]
        return (1 + (dataset.graph.neighbours[rows] == route[1:, None]).argmax(axis=1)).tolist()

    def choices(self, info: Arrays, row: int) -> tuple[list[int], dict[str, Any]]:
        """Calls a move by the node that it leads to. Naming an object counts as a way to stop."""
        building = self.world.dataset.building_of(self.world.dataset.find(info["episode_id"][row]))
        moves = list(map(building.node, info["candidates"][row]))
        choices = [_STOP_CHOICE, *moves, *[_STOP_CHOICE] * (self.world.action_space.n - 1 - len(moves))]
        if "nodes" in info:
            first = len(choices) - self.world.observation_space["node_step"].shape[0]
            choices[first : first + len(info["nodes"][row])] = map(building.node, info["nodes"][row])
        return choices, {"heading": round(VIEW_HEADINGS.item(info["view_index"][row]), 2)}

    def picture(self, world: World, slot: int) -> None:
        """Returns no picture, since the page draws from the maps' panoramas."""

    def why_no_pictures(self, scans: Path | None) -> str:
        if scans or self.world.options.data is None:
            return ""
        return "Real panoramas are in Matterport3D's scans. To see them, make the report again with --scans FOLDER."

    def maps(self, records: Iterable[dict[str, Any]], scans: Path | None) -> dict[str, Any]:
        visited: dict[str, set[int]] = {}  # in each scan, the nodes that need a panorama
        for record in records:
            visited.setdefault(record["scene"], set()).update(record["route"] if record.get("pictured") else ())
        return {scan: _building_map(self.world, scan, sorted(nodes), scans) for scan, nodes in visited.items()}


class FlightView(PlainView):
    kind = "flights"

    @staticmethod
    def file_options(options: Any) -> Any:
        if options.simulator != "embedded":
            return options.for_baseline()
        if not (options.built_in or options.map_folder):
            return options.for_baseline().changed(simulator="none")
        return options.for_baseline().changed(rgb_size=_FRAME, depth_size=_FRAME)

    def replay_options(self, seeing: bool) -> Any:
        return self.world.options.changed(collisions=False, **{} if seeing else {"simulator": "none"})

    def action_names(self) -> Sequence[str]:
        return NAMES

    def paths(self, attempt: Attempt) -> tuple[list[Any], list[Any]]:
        reference = self.world.dataset.flight(self.world.dataset.find(attempt.episode_id)).reference
        return np.round(self._poses(attempt), 2).tolist(), reference[:, :3].round(1).tolist()

    def actions(self, attempt: Attempt) -> Sequence[int]:
        return [action_between(*move) for move in pairwise(self._poses(attempt))]

    def picture(self, world: Any, slot: int) -> np.ndarray | None:
        if frames := world.frames(slot):
            return np.hstack([panels.frame_panel(frames[0], _FRAME), panels.depth_panel(frames[1], _FRAME)])
        return None

    def why_no_pictures(self, scans: Path | None) -> str:
        if self.world.options.simulator != "none":
            return ""
        return "Frames come from a simulator. To see them, make the report again with --simulator."

    def maps(self, records: Iterable[dict[str, Any]], scans: Path | None) -> dict[str, Any]:
        """Returns the maps of built-in cities, and of scenes that are made from maps. Unreal's have none."""
        scenes = list(dict.fromkeys(record["scene"] for record in records))[:_MOST_CITIES]
        options = self.world.options
        is_named = options.simulator.startswith("map://")
        folder = options.simulator.removeprefix("map://") if is_named else options.map_folder
        if folder:
            shown = MapSimulator(folder, options)
            return {scene: _city_map(shown.city(int(scene))) | {"credit": shown.credit} for scene in scenes}
        return {scene: _city_map(build_city(int(scene))) for scene in scenes if options.built_in}

    @staticmethod
    def _poses(attempt: Attempt) -> list[Any]:
        if any(len(row) != 7 for row in attempt.route):
            raise InputError(
                f"Episode {attempt.episode_id}: a report needs each row's quaternion. Give x, y, z, qx, qy, qz, qw."
            )
        return list(map(row_pose, attempt.route))


def view_of(task: Task) -> type[PlainView]:
    return WalkView if isinstance(task, IndoorTask) else FlightView if isinstance(task, AerialTask) else PlainView


def _city_map(city: City) -> dict[str, Any]:
    png = cv2.imencode(".png", from_above(city)[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 6])[1]
    height_m, width_m = (CELL_M * cells for cells in city.heights_m.shape)
    return {"image": f"data:image/png;base64,{b64encode(png.tobytes()).decode()}", "width": width_m, "height": height_m}


def _building_map(world: IndoorWorld, scan: str, nodes: list[int], scans: Path | None) -> dict[str, Any]:
    building, pictures = world.dataset.buildings[world.dataset.scans.index(scan)], {}
    if nodes and scans:
        panoramas = find_panoramas(scans, world.dataset.root / "R2R/connectivity", [scan])
        found = {each.viewpoint: each for each in panoramas}
        for node in nodes:
            panorama = found[building.viewpoints[node]]
            pictures[node] = render_panorama(read_skybox(panorama.files), panorama.rotation, _PANORAMA)
    elif nodes and world.options.data is None:
        pictures = dict(zip(nodes, house_panoramas(scan, _PANORAMA // 2)[nodes], strict=True))
    shown = {node: panels.as_data_uri(np.ascontiguousarray(picture), 75) for node, picture in pictures.items()}
    return {
        "nodes": building.positions.round(2).tolist(),
        "edges": np.argwhere(np.triu(building.edges)).tolist(),
        "panoramas": shown,
    }
