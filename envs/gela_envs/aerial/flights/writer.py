"""A built-in split's files."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from gela_core.files import write_json
from gela_envs.aerial.actions import STOP
from gela_envs.aerial.flights import directions
from gela_envs.aerial.flights.routes import Leg, Route, plan_route
from gela_envs.aerial.flights.splits import SPLITS, VOCABULARY_FILE
from gela_envs.grammar import Passage
from gela_envs.text import AERIAL_SPECIAL_TOKENS
from gela_sim_bridge.city.plan import build_city

_INSTRUCTIONS = 3


def write_split(folder: Path, split: str) -> None:
    episodes = [episode for scene in SPLITS[split].scenes for episode in _episodes(split, scene)]
    write_json(folder / f"{split}.json", {"episodes": episodes})
    (folder / VOCABULARY_FILE).write_text("\n".join([*AERIAL_SPECIAL_TOKENS, *directions.words()]) + "\n", "utf-8")


def _episodes(split: str, scene: int) -> Iterator[dict[str, Any]]:
    rng = Random(f"{split}-{scene}")
    for number in range(SPLITS[split].flights):
        route, name = plan_route(build_city(scene), SPLITS[split], rng), f"{split}-{scene}-{number}"
        start, labels = route.poses[0], {} if split == "test" else _labels(route)
        passages: dict[str, Passage[Leg]] = {}
        while len(passages) < _INSTRUCTIONS:
            passage = directions.describe(route, rng)
            passages[passage.text] = passage
        for index, passage in enumerate(passages.values()):
            yield {
                "episode_id": f"{name}_{index}",
                "trajectory_id": name,
                "scene_id": scene,
                "instruction": {"instruction_text": passage.text},
                "start_position": start.position,
                "start_rotation": start.rotation_wxyz,
                **labels,
                **({"phrases": [_phrase(*phrase) for phrase in passage.phrases]} if labels else {}),
            }


def _labels(route: Route) -> dict[str, Any]:
    rows = np.round([(pose.x, pose.y, pose.z, 0, 0, pose.yaw) for pose in route.poses], 4).tolist()
    return {"goals": [{"position": rows[-1][:3]}], "reference_path": rows, "actions": [*route.actions, STOP]}


def _phrase(start: int, end: int, leg: Leg) -> dict[str, Any]:
    """Not in the published files: the characters that name a landmark, its box, and the steps that head for it."""
    mark, (north, east), half = leg.landmark, leg.landmark.centre, leg.landmark.half_width_m
    box = [[north - half, east - half, -mark.height_m], [north + half, east + half, 0]]
    return {
        "span": [start, end],
        "landmark": f"{mark.colour} {mark.kind}",
        "box": box,
        "steps": [leg.first_step, leg.last_step],
    }
