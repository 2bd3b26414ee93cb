"""RxR in the built-in houses: paths with a detour, in three languages. The Hindi and Telugu are model-written."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice, pairwise
from math import radians, tau
from pathlib import Path
from random import Random

from gela_core.cache import cached
from gela_core.files import write_lines
from gela_envs.indoor.data.views import VIEW_HEADINGS, snap, wrap
from gela_envs.indoor.houses import VERSION, write_vocabulary
from gela_envs.indoor.houses.directions import Guide
from gela_envs.indoor.houses.episodes import Record, every_house, routes
from gela_envs.language.vocabulary import Vocabulary

_VERSION = 1  # raise it whenever the output changes
_OTHER_LANGUAGES = ("hi-IN", "te-IN")
_WORDS = {
    "red": ("लाल", "ఎరుపు"),
    "blue": ("नीले", "నీలం"),
    "green": ("हरे", "ఆకుపచ్చ"),
    "yellow": ("पीले", "పసుపు"),
    "white": ("सफ़ेद", "తెలుపు"),
    "black": ("काले", "నలుపు"),
    "purple": ("बैंगनी", "ఊదా"),
    "orange": ("नारंगी", "నారింజ"),
    "sofa": ("सोफ़े", "సోఫా"),
    "chair": ("कुर्सी", "కుర్చీ"),
    "table": ("मेज़", "బల్ల"),
    "lamp": ("लैंप", "దీపం"),
    "cabinet": ("अलमारी", "బీరువా"),
    "bookcase": ("बुकशेल्फ़", "పుస్తకాల అర"),
    "plant": ("पौधे", "మొక్క"),
    "vase": ("फूलदान", "పూలకుండీ"),
    "statue": ("मूर्ति", "విగ్రహం"),
    "television": ("टीवी", "టీవీ"),
    "kitchen": ("रसोई", "వంటగది"),
    "bedroom": ("शयनकक्ष", "పడకగది"),
    "bathroom": ("स्नानघर", "స్నానాల గది"),
    "lounge": ("बैठक", "హాలు"),
    "office": ("दफ़्तर", "ఆఫీసు"),
    "dining room": ("भोजन कक्ष", "భోజనాల గది"),
    "hallway": ("गलियारे", "నడవ"),
    "gym": ("जिम", "జిమ్"),
    "ahead": ("सीधे जाएँ।", "నేరుగా వెళ్ళండి."),
    "left": ("बाएँ मुड़कर चलें।", "ఎడమవైపు తిరిగి నడవండి."),
    "right": ("दाएँ मुड़कर चलें।", "కుడివైపు తిరిగి నడవండి."),
    "back": ("पीछे मुड़कर चलें।", "వెనక్కి తిరిగి నడవండి."),
    "up": ("सीढ़ियों से ऊपर जाएँ।", "మెట్లు ఎక్కండి."),
    "down": ("सीढ़ियों से नीचे जाएँ।", "మెట్లు దిగండి."),
    "towards": ("की ओर चलें।", "వైపు నడవండి."),
    "stop by": ("के पास रुकें।", "దగ్గర ఆగండి."),
}


def rxr_root() -> Path:
    """Returns a folder with RxR/annotations and a vocabulary, which is generated on first use."""
    return cached("houses-rxr", (VERSION, _VERSION), _write)


def _write(root: Path) -> None:
    records: dict[str, list[Record]] = defaultdict(list)
    path_ids, instruction_ids = count(1), count(1)
    for guide, rng, splits in every_house("rxr"):
        unused = _detours(guide, rng)
        for split, (paths, _) in splits.items():
            for route in islice(unused, paths):
                heading, viewpoints = round(rng.uniform(0, tau), 3), guide.building.viewpoints
                path: Record = {"path_id": next(path_ids), "path": [viewpoints[node] for node in route]}
                start = {"scan": guide.house.scan, "heading": heading, "path": path["path"][:1]}
                records[split] += [
                    {"instruction_id": next(instruction_ids), "language": language, "instruction": text}
                    | start
                    | ({} if split == "test" else path)
                    for language, text in _instructions(guide, route, heading, rng).items()
                ]
    for split, some in records.items():
        name = "test_standard_public" if split == "test" else split
        write_lines(root / "RxR" / "annotations" / f"rxr_{name}_guide.jsonl.gz", some)
    write_vocabulary(root, Vocabulary.from_corpus((each["instruction"] for each in records["train"]), marks=True))


def _detours(guide: Guide, rng: Random) -> Iterator[list[int]]:
    """Yields routes by way of another viewpoint, often off the shortest way. As in RxR, none comes back to a node."""
    building = guide.building
    for start, *_, goal in routes(guide, rng):
        via = rng.randrange(len(building.viewpoints))
        route = building.shortest_route(start, via)[:-1] + building.shortest_route(via, goal)
        if len(set(route)) == len(route):
            yield route


def _instructions(guide: Guide, route: list[int], heading_rad: float, rng: Random) -> dict[str, str]:
    meanings = list(_meanings(guide, route, heading_rad, rng))
    others = {name: " ".join(_WORDS[each][index] for each in meanings) for index, name in enumerate(_OTHER_LANGUAGES)}
    return {rng.choice(["en-IN", "en-US"]): guide.describe(route, heading_rad, rng).text} | others


def _meanings(guide: Guide, route: list[int], heading_rad: float, rng: Random) -> Iterator[str]:
    """Yields the keys of `_WORDS` that tell a route. Both languages put the landmark first, and the verb last."""
    facing, spots = VIEW_HEADINGS[snap(heading_rad, 0.0)], guide.house.spots
    for node, following in pairwise(route):
        (view, heading), there = guide.view_and_heading(node, following), spots[following]
        if there.beside is guide.house.stairs:
            yield "up" if there.position[2] > spots[node].position[2] else "down"
        elif following == route[-1] and there.beside:
            yield from (*there.beside.words, "stop by")
        elif landmarks := guide.landmarks(node, following):
            yield from (*rng.choice(landmarks).words, "towards")
        else:
            turn = float(wrap(heading - facing))
            side = "right" if turn > 0 else "left"
            yield "ahead" if abs(turn) < radians(22) else side if abs(turn) < radians(140) else "back"
        facing = VIEW_HEADINGS[view]
