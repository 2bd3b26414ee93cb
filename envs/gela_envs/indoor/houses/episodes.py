"""R2R paths and CVDN games in a built-in house, as the records of their annotation files."""

import math
from collections.abc import Iterator
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np

from gela_envs.indoor.data.views import VIEW_HEADINGS
from gela_envs.indoor.houses import SPLITS
from gela_envs.indoor.houses.directions import Guide, Mention, phrase_for
from gela_envs.indoor.houses.plan import build_house
from gela_envs.language.grammar import Passage, choose_words

Record = dict[str, Any]

_NODES = range(4, 8)  # as in R2R
_SHORTEST_M = 7.0
_PLANNER_MOVES = 5
_DETOUR_CHANCE = 0.25  # that a player steps aside and back before following an answer
_QUESTION = "(where should I go|which way now|where to next|can you help me)?"


def every_house(seed: str) -> Iterator[tuple[Guide, Random, dict[str, tuple[int, int]]]]:
    """Yields each house's guide, its own random numbers, and how many paths and games it has in each split."""
    for numbers, splits in SPLITS.items():
        for number in numbers:
            yield Guide(build_house(f"house-{number}")), Random(f"{seed}-{number}"), splits


def routes(guide: Guide, rng: Random) -> Iterator[list[int]]:
    """Yields shortest routes that end beside an object, in random order and each once."""
    spots = guide.house.spots
    goals = [node for node, spot in enumerate(spots) if spot.beside and spot.beside.sort == "object"]
    pairs = [(start, goal) for start in range(len(spots)) for goal in goals]
    rng.shuffle(pairs)
    for start, goal in pairs:
        far_enough = guide.building.distances[start, goal] >= _SHORTEST_M
        if far_enough and len(route := guide.building.shortest_route(start, goal)) in _NODES:
            yield route


def r2r_record(guide: Guide, path_id: int, route: list[int], rng: Random) -> tuple[Record, list[Passage[Mention]]]:
    heading = round(rng.uniform(0, 2 * math.pi), 3)
    passages = [guide.describe(route, heading, rng) for _ in range(3)]
    return {
        "scan": guide.house.scan,
        "path_id": path_id,
        "path": _viewpoints(guide, route),
        "heading": heading,
        "distance": round(guide.building.distances.item(route[0], route[-1]), 2),
        "instructions": [passage.text for passage in passages],
    }, passages


def cvdn_game(guide: Guide, game_id: int, rng: Random) -> tuple[Record, list[Record]]:
    """Returns a whole game, and its instances: one before any question, and one after each answer."""
    spots, distances = guide.house.spots, guide.building.distances
    target = rng.choice([spot for spot in spots if spot.beside and spot.beside.sort == "object"])
    goals = [node for node, spot in enumerate(spots) if spot.rooms == target.rooms]
    walked = [rng.choice(np.flatnonzero(distances[goals].min(axis=0) >= _SHORTEST_M).tolist())]
    assert target.beside is not None
    name, heading = choose_words(phrase_for(target.beside), rng), round(rng.uniform(0, 2 * math.pi), 3)
    turns: list[Record] = []
    instances = []
    while walked[-1] not in goals:
        here, nearest = walked[-1], goals[distances[walked[-1], goals].argmin()]
        planner = player = guide.building.shortest_route(here, nearest)[: _PLANNER_MOVES + 1]
        if rng.random() < _DETOUR_CHANCE:
            player = [here, rng.choice(np.flatnonzero(guide.building.edges[here]).tolist()), *planner]
        exchange = {"navigator": choose_words(_QUESTION, rng), "oracle": guide.describe(planner, heading, rng).text}
        asked = turns + [{"nav_idx": len(walked) - 1, "role": role, "message": text} for role, text in exchange.items()]
        instances += [
            {
                "game_idx": game_id,
                "scan": guide.house.scan,
                "target": name,
                "start_pano": {"pano": guide.building.viewpoints[here], "heading": heading, "elevation": 0},
                "dialog_history": history,
                "nav_history": _viewpoints(guide, walked),
                "end_panos": _viewpoints(guide, goals),
                "planner_path": _viewpoints(guide, planner),
                "player_path": _viewpoints(guide, player),
            }
            for history in ([asked] if turns else [[], asked])
        ]
        turns, walked = asked, walked + player[1:]
        heading = VIEW_HEADINGS.item(guide.view_and_heading(*list(pairwise(player))[-1])[0])
    return {"idx": game_id, "scan": guide.house.scan, "nav_steps": _viewpoints(guide, walked)}, instances


def _viewpoints(guide: Guide, nodes: list[int]) -> list[str]:
    return [guide.building.viewpoints[node] for node in nodes]
