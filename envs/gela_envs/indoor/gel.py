"""Reading GEL-R2R's files: a line for each path, with every phrase's tokens, and its landmark's boxes and views."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_lines
from gela_envs.hub import BERT
from gela_envs.indoor.boxes import width
from gela_envs.indoor.houses.layout import VOCABULARY_FILE
from gela_envs.indoor.views import VIEWS
from gela_envs.indoor.world import IndoorWorld
from gela_envs.landmarks import Box, PhraseKind, Sighting
from gela_envs.text import Vocabulary
from gela_envs.trajectory import Trajectory

_PLACES = (
    "room hall hallway corridor kitchen bedroom bathroom restroom washroom lounge office study closet garage gym "
    "library lobby foyer entry entryway entrance balcony patio porch deck terrace area landing pantry den house "
    "building yard garden courtyard basement attic theater theatre spa sauna walkway"
)


def phrase_kind(words: Sequence[str]) -> PhraseKind:
    """The published files do not say which phrases name scenes. Here, they are those that end in a place."""
    return "scene" if words[-1].lower().removesuffix("s") in _PLACES.split() else "object"


class _Line(msgspec.Struct):
    """Indices are the instruction, its phrase, and that phrase's box."""

    path: list[str]
    instr_ids: list[str | int]
    instr_encodings: list[list[int]]
    text_tokenid_indices: list[list[list[int | bool]]]  # despite the names, this and the views are 0/1 masks
    landmark_source_pano_indices: list[list[list[int]]]
    landmark_bbox_coords: list[list[list[Box]]]
    landmark_patches_coords: list[list[list[list[int | bool]]]]
    landmark_types: list[list[str]] | None = None


class GelLabels:
    """A file's labels for the episodes of a world, in that world's tokens. It is a `Landmarks`."""

    def __init__(self, path: Path, world: IndoorWorld, kind: PhraseKind = "all") -> None:
        self.path, self._world, self._kind = path, world, kind
        self.counts = np.zeros(len(world.episode_ids), np.int64)
        self.skipped: Counter[str] = Counter()
        self._sightings: dict[str, list[Sighting]] = {}
        for number, line in read_lines(path, _Line, "a GEL-R2R file"):
            try:
                self._add(line)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
        if not self._sightings:
            raise InputError(f"{path} has no labels. Download or make it again.")

    def of(self, trajectory: Trajectory) -> list[Sighting]:
        return [each for each in self._sightings.get(trajectory.episode_id, ()) if each.step < trajectory.decisions]

    def _add(self, line: _Line) -> None:
        kinds = line.landmark_types or [[""] * len(masks) for masks in line.text_tokenid_indices]
        per_phrase = line.landmark_source_pano_indices, line.landmark_bbox_coords, line.landmark_patches_coords
        columns = line.instr_ids, line.instr_encodings, line.text_tokenid_indices, kinds, *per_phrase
        for name, ids, *phrases in _aligned("instruction", *columns):
            episode = self._episode(str(name), line.path)
            found = [each for phrase in _aligned("phrase", *phrases) for each in self._read(line, episode, ids, phrase)]
            self._sightings[str(name)], self.counts[episode] = found, len(found)

    def _episode(self, name: str, path: list[str]) -> int:
        dataset, episode = self._world.dataset, self._world.find(name)
        viewpoints = dataset.building_of(episode).viewpoints
        if path != [viewpoints[node] for node in dataset.episodes.references.row(episode)]:
            raise InputError(f"{name} has another path in {dataset.path}. Use labels that were made for this split.")
        return episode

    def _read(self, line: _Line, episode: int, ids: list[int], phrase: tuple[Any, ...]) -> Iterator[Sighting]:
        mask, kind, *per_box = phrase
        if len(mask) != len(ids):
            raise InputError(f"a phrase's mask has {len(mask)} entries, for {len(ids)} ids. Give one for each id.")
        boxes = list(_aligned("box", *per_box))
        for step, box, views in boxes:
            _check(step, len(line.path), box, views)
        if not any(mask):
            self.skipped["an empty phrase mask"] += len(boxes)
            return
        words, options = self._our_places(np.flatnonzero(mask), ids, episode), self._world.options
        whole = self._world.tokens.row(episode)
        if self._kind != "all" and self._kind != (kind or phrase_kind(self._vocabulary.words(whole[words]))):
            return
        if len(whole) > options.max_tokens:
            words = words[words < options.max_tokens - (options.truncation == "keep_ends")]
        for step, box, views in boxes:
            if not len(words):
                self.skipped["a phrase beyond the token limit"] += 1
            elif not any(views) or not width(box) or box[1] == box[3]:
                self.skipped["an empty view mask or box"] += 1
            else:
                yield Sighting(step, words, np.flatnonzero(views), box)

    def _our_places(self, places: np.ndarray, ids: list[int], episode: int) -> np.ndarray:
        """Every WordPiece vocabulary finds the same words in a text, so a phrase carries over by its words."""
        ours = self._world.tokens.row(episode)
        if ours[: len(ids) - 1].tolist() == ids[:-1]:
            return places
        if self._world.vocabulary and (theirs := self._vocabulary_of(ids)):
            their_words, our_words = theirs.word_numbers(ids), self._world.vocabulary.word_numbers(ours)
            if their_words[-1] == our_words[-1]:
                return np.flatnonzero(np.isin(our_words, their_words[places]))
        raise InputError(
            f"the ids of {self._world.episode_ids[episode]} do not spell its instruction in {self._world.dataset.path}."
            " Use labels that were made for this split, with BERT's vocabulary or the policy's."
        )

    def _vocabulary_of(self, ids: list[int]) -> Vocabulary | None:
        """The built-in houses' labels are in the vocabulary that comes with them, and published ones in BERT's."""
        theirs = self._houses if self._houses and ids[0] == self._houses.ids["[CLS]"] else self._bert
        return theirs if ids[0] == theirs.ids["[CLS]"] and min(ids) >= 0 and max(ids) < len(theirs.tokens) else None

    @cached_property
    def _houses(self) -> Vocabulary | None:
        path = self._world.dataset.root / VOCABULARY_FILE
        return Vocabulary.load(path) if path.is_file() else None

    @cached_property
    def _bert(self) -> Vocabulary:
        return Vocabulary.load(BERT)

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._world.vocabulary or self._bert


def count_labels(path: Path) -> dict[str, int]:
    lines = (line for _, line in read_lines(path, _Line, "a GEL-R2R file"))
    boxes = [len(phrase) for line in lines for instruction in line.landmark_bbox_coords for phrase in instruction]
    return {"phrases": len(boxes), "boxes": sum(boxes)}


def _aligned(what: str, *columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    if len(lengths := {len(column) for column in columns}) > 1:
        raise InputError(f"its fields have from {min(lengths)} to {max(lengths)} entries. Give one for each {what}.")
    return zip(*columns, strict=True)


def _check(step: int, nodes: int, box: Box, views: list[int]) -> None:
    x1, y1, x2, y2 = box
    if not 0 <= step < nodes:
        raise InputError(f"panorama index {step} is not on a path of {nodes} viewpoints. Count from 0.")
    if not (0 <= x1 <= 2 and 0 <= x2 <= 2 and 0 <= y1 <= y2 <= 1):
        raise InputError(f"the box {list(box)} is out of range. Give x₁, y₁, x₂, y₂, with x in [0, 2] and y in [0, 1].")
    if len(views) != VIEWS:
        raise InputError(f"a view mask has {len(views)} entries. Give one for each of the {VIEWS} views.")
