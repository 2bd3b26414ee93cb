"""The built-in houses' splits, and the files that hold them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np

from gela_core.files import write_json, write_lines
from gela_envs.contracts.landmarks import PhraseKind
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.data.gel_writer import GelPhrase, GelWriter
from gela_envs.indoor.data.graph import Building, Viewpoint
from gela_envs.indoor.data.views import snap
from gela_envs.indoor.houses import FEATURE_FILE, write_vocabulary
from gela_envs.indoor.houses.directions import Guide, Mention
from gela_envs.indoor.houses.episodes import Record, cvdn_game, every_house, r2r_record, routes
from gela_envs.indoor.houses.sight import Sight
from gela_envs.language.grammar import Passage
from gela_envs.language.vocabulary import Vocabulary

SKYBOX_TO_WORLD = np.array([(1, 0, 0), (0, 0, 1), (0, -1, 0)])  # face 3 looks along +y, and nothing tilts
_HIDDEN_IN_TEST = ("end_panos", "planner_path", "player_path", "game_idx")

_Path = tuple[Guide, Record, list[int], list[Passage[Mention]]]


def write_houses(root: Path) -> None:
    guides = []
    paths: dict[str, list[_Path]] = defaultdict(list)
    games: dict[str, list[tuple[Record, list[Record]]]] = defaultdict(list)
    ids = count(1)
    for guide, rng, splits in every_house("episodes"):
        guides.append(guide)
        unused = routes(guide, rng)
        for split, (path_count, game_count) in splits.items():
            for route in islice(unused, path_count):
                record, passages = r2r_record(guide, next(ids), route, rng)
                paths[split].append((guide, record, route, passages))
            games[split] += [cvdn_game(guide, next(ids), rng) for _ in range(game_count)]
    _write_buildings(root, guides)
    spoken = [turn["message"] for _, instances in games["train"] for turn in instances[-1]["dialog_history"]]
    written = [text for _, path, *_ in paths["train"] for text in path["instructions"]]
    vocabulary = Vocabulary.from_corpus(written + spoken)
    write_vocabulary(root, vocabulary)
    instance_ids = count(1)
    for split in paths:
        _write_r2r(root / "R2R" / "annotations", split, paths[split], vocabulary)
        instances = [{"inst_idx": next(instance_ids)} | each for _, instances in games[split] for each in instances]
        _write_cvdn(root / "CVDN", split, [game for game, _ in games[split]], instances)


def _write_buildings(root: Path, guides: list[Guide]) -> None:
    for guide in guides:
        write_json(root / "R2R" / "connectivity" / f"{guide.house.scan}_connectivity.json", _records(guide.building))
    panoramas = (
        (guide.house.scan, viewpoint, values)
        for guide in guides
        for viewpoint, values in zip(guide.building.viewpoints, guide.sight.features(), strict=True)
    )
    write_features(root / FEATURE_FILE, panoramas, compress=False)


def _records(building: Building) -> list[Viewpoint]:
    rows = zip(building.viewpoints, building.positions.tolist(), building.edges.tolist(), strict=True)
    return [
        Viewpoint(name, [*np.column_stack([SKYBOX_TO_WORLD, position]).ravel().tolist(), 0, 0, 0, 1], True, ways)
        for name, position, ways in rows
    ]


def _gel_lines(paths: list[_Path], writer: GelWriter) -> Iterator[Record]:
    """Yields the true landmark and box of every phrase in the paths' instructions, as lines of a GEL-R2R file."""
    box_of = cache(Sight.box)
    for guide, record, route, passages in paths:
        labels = {}
        for index, passage in enumerate(passages):
            phrases = []
            for start, end, mention in passage.phrases:
                thing = mention.thing
                if box := box_of(guide.sight, route[mention.step], thing):
                    kind: PhraseKind = "scene" if thing.sort == "room" else "object"
                    phrases.append(GelPhrase((start, end), " ".join(thing.words), kind, [(mention.step, box)]))
            labels[f"{record['path_id']}_{index}"] = passage.text, phrases
        yield writer.line(guide.building, route, int(snap(record["heading"], 0.0)), labels)


def _write_r2r(folder: Path, split: str, paths: list[_Path], vocabulary: Vocabulary) -> None:
    records = [record for _, record, *_ in paths]
    if split == "test":
        write_json(folder / "R2R_test.json", [each | {"path": each["path"][:1], "distance": 0} for each in records])
        return
    write_json(folder / f"R2R_{split}.json", records)
    write_lines(folder / "pretrain" / f"{split}_gel.jsonl", _gel_lines(paths, GelWriter(vocabulary)))


def _write_cvdn(folder: Path, split: str, games: list[Record], instances: list[Record]) -> None:
    if split == "test":
        blind = [{key: value for key, value in each.items() if key not in _HIDDEN_IN_TEST} for each in instances]
        write_json(folder / "annotations" / "test_cleaned.json", blind)
        return
    write_json(folder / "annotations" / f"{split}.json", instances)
    write_json(folder / "dialogs" / f"{split}.json", games)
