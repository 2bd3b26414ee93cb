"""REVERIE in the built-in houses: its annotation files, and the boxes of the objects within 3 m."""

from collections import defaultdict
from itertools import count, islice
from math import tau
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from gela_core.cache import cached
from gela_core.files import write_json
from gela_envs.indoor.data.views import direction, wrap
from gela_envs.indoor.houses import VERSION, write_vocabulary
from gela_envs.indoor.houses.directions import Guide, phrase_for
from gela_envs.indoor.houses.episodes import Record, every_house, routes
from gela_envs.indoor.houses.plan import House, Thing
from gela_envs.indoor.houses.scenery import object_boxes
from gela_envs.language.grammar import choose_words
from gela_envs.language.vocabulary import Vocabulary

_VERSION = 1  # raise it whenever the output changes
_NEAR_M = 3.0
_ERRANDS = (
    "(Go|Walk|Head) to the {room}{floor} and (bring me|fetch|clean|check|touch) the {thing}{side}(.|)",
    "(Bring me|Find|Dust|Look at) the {thing} in the {room}{floor}(.|)",
)


def reverie_root() -> Path:
    """Returns a folder with REVERIE/annotations and a vocabulary, which is generated on first use."""
    return cached("houses-reverie", (VERSION, _VERSION), _write)


def _write(root: Path) -> None:
    boxes: dict[str, Any] = {}
    records: dict[str, list[Record]] = defaultdict(list)
    path_ids = count(1)
    for guide, rng, splits in every_house("reverie"):
        near, unused = _near_objects(guide), routes(guide, rng)
        boxes |= {f"{guide.house.scan}_{name}": near[node] for node, name in enumerate(guide.building.viewpoints)}
        for split, (paths, _) in splits.items():
            for route in islice(unused, paths):
                target = rng.choice(list(near[route[-1]]))
                records[split].append(_record(guide, next(path_ids), route, target, rng))
    folder = root / "REVERIE" / "annotations"
    write_json(folder / "BBoxes.json", boxes)
    for split, some in records.items():
        write_json(folder / f"REVERIE_{split}.json", list(map(_without_goal, some)) if split == "test" else some)
    write_vocabulary(root, Vocabulary.from_corpus(text for each in records["train"] for text in each["instructions"]))


def _near_objects(guide: Guide) -> list[dict[int, Any]]:
    """Returns the boxes of the objects near each viewpoint, by their numbers among the house's things."""
    things = guide.sight.things
    places = {number: _foot(guide.house, thing)[:2] for number, thing in enumerate(things) if thing.sort == "object"}
    return [
        {
            number: box
            for number, box in seen.items()
            if number in places and box["visible_pos"] and np.linalg.norm(places[number] - position[:2]) <= _NEAR_M
        }
        for seen, position in zip(object_boxes(guide.sight), guide.building.positions, strict=True)
    ]


def _foot(house: House, thing: Thing) -> np.ndarray:
    """Returns the middle of an object's base."""
    x1, y1, z, x2, y2, _ = house.boxes[house.owners.index(thing)]
    return np.array([(x1 + x2) / 2, (y1 + y2) / 2, z])


def _record(guide: Guide, path_id: int, route: list[int], target: int, rng: Random) -> Record:
    house, thing = guide.house, guide.sight.things[target]
    foot, corners = _foot(house, thing), np.array(house.boxes)
    beneath = np.flatnonzero(((corners[:, :3] <= foot) & (foot < corners[:, 3:])).all(axis=1))
    room = next(house.owners[box] for box in beneath if house.owners[box].sort == "room")
    storeys = any(spot.beside is house.stairs for spot in house.spots)
    floor = (" (upstairs|on level 2)" if foot[2] else " (downstairs|on level 1)") * storeys
    side = _side(guide, route[-1], thing)
    words = {"side": side, "room": phrase_for(room), "floor": floor, "thing": phrase_for(thing)}
    return {
        "id": f"{path_id}_{target}",
        "scan": house.scan,
        "path_id": path_id,
        "objId": target,
        "path": [guide.building.viewpoints[node] for node in route],
        "heading": round(rng.uniform(0, tau), 3),
        "instructions": [choose_words(errand.format(**words), rng) for errand in _ERRANDS],
    }


def _side(guide: Guide, node: int, thing: Thing) -> str:
    """Says on which side of the nearest other object a thing stands, as seen from a viewpoint."""
    here, foot = guide.building.positions[node], _foot(guide.house, thing)
    others = (each for each in guide.sight.things if each.sort == "object" and each is not thing)
    other = min(others, key=lambda each: float(np.linalg.norm(_foot(guide.house, each) - foot)))
    headings = direction(np.array([foot, _foot(guide.house, other)]) - here)[0]
    return f" to the {'right' if wrap(headings[0] - headings[1]) > 0 else 'left'} of the {phrase_for(other)}"


def _without_goal(record: Record) -> Record:
    kept = {key: record[key] for key in ("scan", "heading", "instructions")}
    return kept | {"id": str(record["path_id"]), "path": record["path"][:1]}
