"""Writes one of map2seq's splits as an episode file, with the teacher's flights and the grounding labels."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from gela_core.files import write_json
from gela_core.progress import tracked
from gela_envs.aerial.map2seq.files import ROUTES_FILE, Map2SeqFiles, RouteRecord
from gela_envs.aerial.map2seq.scene import scene_folder
from gela_envs.aerial.streets.flights import StreetFlight, Streetscape
from gela_envs.aerial.streets.generating import intricate_flights, random_flights, told_episodes
from gela_envs.aerial.streets.names import name_labels
from gela_envs.aerial.streets.sides import mirrored_text, turn_labels
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.maps.variants import VARIANTS

_HELD_OUT_SHARE = 1 / 8
_NEW_ROUTES = 3  # for each of fit's
_TRIES = 3  # for each new route; most random ones are too plain to teach much
_TELLINGS = 3  # of each new route
_Route = tuple[RouteRecord, list[int]]


class SplitWriter:
    def __init__(self, files: Map2SeqFiles) -> None:
        self._files = files
        self._scene = scene_folder(files)
        self._streets = Streetscape(open_scene(self._scene))
        self._numbers, _ = files.nodes()
        self._nodes: dict[str, list[int]] = {}  # of each flight

    def write(self, split: str, folder: Path) -> None:
        if split in self._files.splits:
            episodes = list(self._told_by_people(self._files.routes(split, self._numbers), self._streets))
        elif split == "augmented":
            episodes = list(self._augmented(self._parts["fit"]))
        else:
            episodes = list(self._told_by_people(self._parts[split], self._streets))
        write_json(folder / f"{split}.json", {"episodes": episodes})
        write_json(folder / ROUTES_FILE, self._nodes)

    @cached_property
    def _parts(self) -> dict[str, list[_Route]]:
        routes = self._files.routes("train", self._numbers)
        goals_north_m = self._streets.graph.nodes[[nodes[-1] for _, nodes in routes], 0]
        held_out = set(np.argsort(-goals_north_m, kind="stable")[: math.ceil(_HELD_OUT_SHARE * len(routes))].tolist())
        return {
            "held_out": [route for number, route in enumerate(routes) if number in held_out],
            "fit": [route for number, route in enumerate(routes) if number not in held_out],
        }

    def _told_by_people(self, routes: Iterable[_Route], streets: Streetscape) -> Iterator[dict[str, Any]]:
        names, texts, flights = [], [], []
        for record, nodes in routes:
            name, text = str(record.instructions_id), record.navigation_text
            heading_rad = math.radians(record.start_heading)
            if variant := streets.scene.variant:
                name += f"-variant-{variant}"
                north, east = (math.cos(heading_rad), math.sin(heading_rad)) @ VARIANTS[variant]
                heading_rad = math.atan2(east, north)
            if streets.scene.is_mirrored:
                text = mirrored_text(text)
            names.append(name)
            texts.append(text)
            flights.append(StreetFlight(streets, nodes, heading_rad))
            self._nodes[name] = nodes
        for name, text, flight, turns in zip(names, texts, flights, turn_labels(texts, flights), strict=True):
            phrases = sorted(turns + name_labels(text, flight), key=lambda phrase: phrase.span)
            yield flight.record(name, name, text, phrases)

    def _augmented(self, routes: list[_Route]) -> Iterator[dict[str, Any]]:
        allowed = np.zeros(len(self._numbers), bool)
        allowed[[node for _, nodes in routes for node in nodes]] = True
        rng = Random("augmented")
        for variant in range(len(VARIANTS)):
            streets = Streetscape(open_scene(self._scene, variant))
            yield from self._told_by_people(routes, streets)
            count = _NEW_ROUTES * len(routes) // len(VARIANTS)
            flights = intricate_flights(random_flights(streets, allowed, _TRIES * count, rng), _TRIES)
            for flight in tracked(flights, "new routes", count):
                name = f"new-{len(self._nodes)}"
                self._nodes[name] = flight.nodes
                yield from told_episodes(flight, name, _TELLINGS)
