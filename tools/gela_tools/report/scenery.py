"""What a report draws routes on and through: buildings' graphs, cities from above, and panoramas."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gela_envs.indoor.data.skybox import find_panoramas, read_skybox, render_panorama
from gela_envs.indoor.houses.scenery import house_panoramas
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.pictures.panels import as_data_uri
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.terrain import CELLS, PALETTE
from gela_sim_bridge.occupancy import CELL_M

_PANORAMA = 720  # pixels


def city_map(scene: int) -> dict[str, Any]:
    city = build_city(scene)
    shaded = PALETTE[city.materials] * (0.75 + city.heights_m / 160)[..., None]
    png = cv2.imencode(".png", shaded[::-1, :, ::-1].clip(0, 255).astype(np.uint8), [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]
    return {"image": f"data:image/png;base64,{b64encode(png.tobytes()).decode()}", "side": CELLS * CELL_M}


def building_map(world: IndoorWorld, scan: str, nodes: list[int], scans: Path | None) -> dict[str, Any]:
    building, pictures = world.dataset.buildings[world.dataset.scans.index(scan)], {}
    if nodes and scans:
        found = {
            each.viewpoint: each for each in find_panoramas(scans, world.dataset.root / "R2R/connectivity", [scan])
        }
        for node in nodes:
            panorama = found[building.viewpoints[node]]
            pictures[node] = render_panorama(read_skybox(panorama.files), panorama.rotation, _PANORAMA)
    elif nodes and world.options.data is None:
        pictures = dict(zip(nodes, house_panoramas(scan, _PANORAMA // 2)[nodes], strict=True))
    return {
        "nodes": building.positions.round(2).tolist(),
        "edges": np.argwhere(np.triu(building.edges)).tolist(),
        "panoramas": {node: as_data_uri(np.ascontiguousarray(picture), 75) for node, picture in pictures.items()},
    }
