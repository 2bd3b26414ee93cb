"""An agent's place in its episode, as one picture."""

from typing import TYPE_CHECKING

import numpy as np

from gela_envs.indoor.views import VIEW_HEADINGS
from gela_envs.pictures import panels

if TYPE_CHECKING:
    from gela_envs.aerial.world import AerialWorld
    from gela_envs.indoor.world import IndoorWorld

_LEAST_MAP_M, _NEARBY_M, _STOREY_M = 100.0, 8.0, 2.0


def flight_picture(world: "AerialWorld", slot: int) -> np.ndarray:
    """Colour, depth and the map. With no simulator, the map and the height."""
    info = {name: rows[0] for name, rows in world.describe(np.array([slot])).items()}
    route, reference = np.array(world.route(slot)), world.dataset.flight(world.find(info["episode_id"])).reference
    shown = [panels.map_panel(route[:, 1::-1], reference[:, 1::-1], info["pose"][3], _LEAST_MAP_M)]
    if frames := world.frames(slot):
        shown = [panels.frame_panel(frames[0]), panels.depth_panel(frames[1]), *shown]
    else:
        profiles = (np.stack([np.arange(len(rows)), -rows[:, 2]], axis=1) for rows in (route, reference))
        shown.append(panels.map_panel(next(profiles), next(profiles), np.pi / 2, _LEAST_MAP_M))
    status = f"{info['episode_id']}  step {len(route) - 1}  up {0 - route[-1, 2]:.0f} m  {info['ending']}"
    return panels.captioned(shown, status, info["instruction"])


def walk_picture(world: "IndoorWorld", slot: int) -> np.ndarray:
    """The way so far on the graph of the agent's storey, and the same close up."""
    info = {name: rows[0] for name, rows in world.describe(np.array([slot])).items()}
    episodes, episode = world.dataset.episodes, world.find(info["episode_id"])
    building = world.dataset.building_of(episode)
    route = building.positions[[building.node(row[0]) for row in world.route(slot)]]
    reference, edges = (
        building.positions[episodes.references.row(episode)],
        building.positions[np.argwhere(building.edges)],
    )
    storey = edges[np.abs(edges[..., 2] - route[-1, 2]).min(axis=1) < _STOREY_M][..., :2]
    way = route[:, :2], reference[:, :2], VIEW_HEADINGS[info["view_index"]], _NEARBY_M, storey
    shown = [panels.map_panel(*way, framing=storey.reshape(-1, 2)), panels.map_panel(*way, framing=route[-1:, :2])]
    return panels.captioned(shown, f"{info['episode_id']}  step {len(route) - 1}", info["instruction"])
