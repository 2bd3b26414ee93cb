"""A walker's place in its episode, as one picture."""

from typing import Any

import numpy as np

from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.data.views import VIEW_HEADINGS
from gela_envs.pictures import panels

_NEARBY_M, _STOREY_M = 8.0, 2.0


def walk_picture(info: dict[str, Any], building: Building, path: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The way so far on the graph of the agent's storey, and the same close up. Both paths are nodes."""
    route, edges = building.positions[path], building.positions[np.argwhere(building.edges)]
    storey = edges[np.abs(edges[..., 2] - route[-1, 2]).min(axis=1) < _STOREY_M][..., :2]
    way = route[:, :2], building.positions[reference, :2], VIEW_HEADINGS[info["view_index"]], _NEARBY_M, storey
    shown = [panels.map_panel(*way, framing=storey.reshape(-1, 2)), panels.map_panel(*way, framing=route[-1:, :2])]
    return panels.captioned(shown, f"{info['episode_id']}  step {len(route) - 1}", info["instruction"])
