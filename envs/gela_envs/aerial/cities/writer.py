"""A built-in split's files."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from gela_core.files import write_json
from gela_envs.aerial.actions import STOP
from gela_envs.aerial.cities import SPLITS, VOCABULARY_FILE, directions, pilots, wording
from gela_envs.aerial.cities.routes import plan_route
from gela_envs.aerial.cities.stretches import Flown, Mention
from gela_envs.aerial.cities.wording import UNSEEN_WRITERS, WRITERS
from gela_envs.aerial.records import reference_rows, unlabelled_record
from gela_envs.language.grammar import Passage
from gela_envs.language.vocabulary import AERIAL_SPECIAL_TOKENS
from gela_sim_bridge.city.pilot_plan import PILOT_SCENES
from gela_sim_bridge.city.plan import build_city

_Told = list[Passage[Mention]]


def write_split(folder: Path, split: str) -> None:
    episodes = [episode for flight in _told_flights(split) for episode in _episodes(*flight, split != "test")]
    write_json(folder / f"{split}.json", {"episodes": episodes})
    words = directions.words() if SPLITS[split].words == "plain" else sorted({*directions.words(), *wording.words()})
    (folder / VOCABULARY_FILE).write_text("\n".join([*AERIAL_SPECIAL_TOKENS, *words]) + "\n", "utf-8")


def _told_flights(split: str) -> Iterator[tuple[str, int, Flown, _Told]]:
    """Yields each flight's name, its scene, the flight itself and its instructions."""
    recipe = SPLITS[split]
    lines = (files(__package__) / f"free/{split}.tsv").read_text("utf-8").splitlines() if recipe.words == "free" else []
    free = dict(line.split("\t") for line in lines)
    for scene in recipe.scenes:
        for name, flown, plain in _flights(recipe.retells or split, scene):
            rng = Random(f"{split}-{name}")
            if recipe.words == "free":
                told: _Told = [Passage(rng, free[name])] if name in free else []
            else:  # a varied split keeps one plain instruction, and val_unseen has one by a writer of its own
                told = plain if recipe.words == "plain" else plain[:1]
                while len(told) < recipe.instructions:
                    writers = UNSEEN_WRITERS if recipe.words == "unseen" and not told else WRITERS
                    told.append(wording.describe(flown, rng.choice(list(writers.values())), rng))
            yield name, scene, flown, told


def _flights(split: str, scene: int) -> Iterator[tuple[str, Flown, _Told]]:
    """Yields a scene's flights, each with its name and its plain instructions. Pilots' flights have none."""
    recipe, rng = SPLITS[split], Random(f"{split}-{scene}")
    for name in (f"{split}-{scene}-{number}" for number in range(recipe.flights)):
        if scene in PILOT_SCENES:
            yield name, pilots.plan_flight(build_city(scene), recipe.legs, rng), []
            continue
        route, passages = plan_route(build_city(scene), recipe, rng), dict[str, Passage[Mention]]()
        while len(passages) < recipe.instructions:
            passage = directions.describe(route, rng)
            passages[passage.text] = passage
        yield name, route, list(passages.values())


def _episodes(name: str, scene: int, flown: Flown, told: _Told, labelled: bool) -> Iterator[dict[str, Any]]:
    rows = np.round(reference_rows(flown.poses), 4).tolist()
    labels = {"goals": [{"position": rows[-1][:3]}], "reference_path": rows, "actions": [*flown.actions, STOP]}
    for index, passage in enumerate(told):
        record = unlabelled_record(f"{name}_{index}", name, scene, passage.text, flown.poses[0])
        yield record | labels | {"phrases": [_phrase(*phrase) for phrase in passage.phrases]} if labelled else record


def _phrase(start: int, end: int, mention: Mention) -> dict[str, Any]:
    """Returns a label, which published files lack: a name's characters, its box, and the steps that head for it."""
    place, stretch = mention
    name = f"{place.colour} {place.kind}".strip()
    return {"span": [start, end], "landmark": name, "box": place.box, "steps": stretch.steps}
