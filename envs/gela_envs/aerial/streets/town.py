"""Splits of generated flights in a user's own scene."""

from pathlib import Path
from random import Random

import numpy as np

from gela_core.errors import require_at_least
from gela_core.files import require_new, write_json
from gela_core.progress import tracked
from gela_envs.aerial.streets.flights import Streetscape
from gela_envs.aerial.streets.generating import random_flights, told_episodes
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.maps.variants import MIRRORED

SPLITS = ("train", "val_seen", "val_unseen")
_UNSEEN_SHARE = 0.25  # of the streets
_VALIDATION_SHARE = 0.1  # as many routes as train has


def write_town_splits(folder: Path, routes: int, instructions: int, seed: int) -> dict[str, int]:
    """Writes the splits into a scene's folder, and returns how many episodes each has.

    val_unseen keeps to the streets at one end of the scene, which the others never enter. Half of train's flights
    are in the scene's mirror image.
    """
    require_at_least(1, routes=routes, instructions=instructions)
    streets, mirrored = (Streetscape(open_scene(folder, each)) for each in (0, MIRRORED))
    for split in SPLITS:
        require_new(folder / f"{split}.json")
    is_unseen = _at_one_end(streets.graph.nodes)
    few = max(round(_VALIDATION_SHARE * routes), 1)
    parts = [  # the one that is likeliest to find too few streets comes first
        ("val_unseen", streets, is_unseen, few),
        ("val_seen", streets, ~is_unseen, few),
        ("train", streets, ~is_unseen, routes - routes // 2),
        ("train", mirrored, ~is_unseen, routes // 2),
    ]
    rng = Random(seed)
    episodes: dict[str, list] = {split: [] for split in SPLITS}
    for split, scape, allowed, count in parts:
        for flight in tracked(random_flights(scape, allowed, count, rng), f"{split} routes", count):
            name = f"{split}-{len(episodes[split]) // instructions}"
            episodes[split] += told_episodes(flight, name, instructions)
    for split, records in episodes.items():
        write_json(folder / f"{split}.json", {"credit": streets.scene.credit, "episodes": records})
    return {split: len(records) for split, records in episodes.items()}


def _at_one_end(nodes: np.ndarray) -> np.ndarray:
    """Tells which nodes are at the southern end, or at the western one if the streets reach farther that way."""
    if not len(nodes):
        return np.zeros(0, bool)
    lengthwise_m = nodes[:, np.ptp(nodes, axis=0).argmax()]
    return lengthwise_m < np.quantile(lengthwise_m, _UNSEEN_SHARE)
