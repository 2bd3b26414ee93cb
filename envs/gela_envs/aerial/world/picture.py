"""A drone's place in its episode, as one picture."""

from typing import Any

import numpy as np

from gela_envs.pictures import panels

LEAST_MAP_M = 100.0


def flight_picture(
    info: dict[str, Any], route: np.ndarray, reference: np.ndarray, frames: tuple[np.ndarray, np.ndarray] | None
) -> np.ndarray:
    """Colour, depth and the map. With no simulator, the map and the height."""
    shown = [panels.map_panel(route[:, 1::-1], reference[:, 1::-1], info["pose"][3], LEAST_MAP_M)]
    if frames:
        shown = [panels.frame_panel(frames[0]), panels.depth_panel(frames[1]), *shown]
    else:
        profiles = (np.stack([np.arange(len(rows)), -rows[:, 2]], axis=1) for rows in (route, reference))
        shown.append(panels.map_panel(next(profiles), next(profiles), np.pi / 2, LEAST_MAP_M))
    status = f"{info['episode_id']}  step {len(route) - 1}  up {0 - route[-1, 2]:.0f} m  {info['ending']}"
    return panels.captioned(shown, status, info["instruction"])
