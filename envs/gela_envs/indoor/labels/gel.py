"""Reading GEL-R2R's files: a line for each path, with every phrase's tokens, and its landmark's boxes and views."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_lines
from gela_envs.contracts.landmarks import Box, PhraseKind, Sighting
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.indoor.data.views import VIEWS, width
from gela_envs.indoor.houses import VOCABULARY_FILE
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.language.hub import BERT
from gela_envs.language.vocabulary import Vocabulary

_SAME_TEXT = 0.7  # the least share of their words that two spellings of one instruction have in common
_PAST_THE_EDGE = 0.01  # ten of a panorama's pixels
_PLACES = (
    "room hall hallway corridor kitchen bedroom bathroom restroom washroom lounge office study closet garage gym "
    "library lobby foyer entry entryway entrance balcony patio porch deck terrace area landing pantry den house "
    "building yard garden courtyard basement attic theater theatre spa sauna walkway"
)


def phrase_kind(words: Sequence[str]) -> PhraseKind:
    """Takes a phrase that ends in a place to name a scene. The published files do not say which phrases do."""
    return "scene" if words[-1].lower().removesuffix("s") in _PLACES.split() else "object"


class _GelLine(msgspec.Struct):
    """A line of the file. Its lists are indexed by the instruction, then its phrase, then that phrase's box."""

    path: list[str]
    instr_ids: list[str | int]
    instr_encodings: list[list[int]]
    text_tokenid_indices: list[list[list[int | bool]]]  # despite the names, this and the views are 0/1 masks
    landmark_source_pano_indices: list[list[list[int]]]
    landmark_bbox_coords: list[list[list[Box]]]
    landmark_patches_coords: list[list[list[list[int | bool]]]]
    landmark_types: list[list[str]] | None = None


class GelLabels:
    """The `Landmarks` that a file has for the episodes of a world, in that world's tokens."""

    def __init__(self, path: Path, world: IndoorWorld, kind: PhraseKind = "all") -> None:
        self.path, self._world, self._kind = path, world, kind
        self.counts = np.zeros(len(world.episode_ids), np.int64)
        self.skipped: Counter[str] = Counter()
        self._sightings: dict[str, list[Sighting]] = {}
        for number, line in read_lines(path, _GelLine, "a GEL-R2R file"):
            try:
                self._add(line)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
        if not self._sightings:
            raise InputError(f"{path} has no labels. Download or make it again.")

    def of(self, trajectory: Trajectory) -> list[Sighting]:
        return [each for each in self._sightings.get(trajectory.episode_id, ()) if each.step < trajectory.decisions]

    def _add(self, line: _GelLine) -> None:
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

    def _read(self, line: _GelLine, episode: int, ids: list[int], phrase: tuple[Any, ...]) -> Iterator[Sighting]:
        mask, kind, *per_box = phrase
        if len(mask) != len(ids):
            raise InputError(f"a phrase's mask has {len(mask)} entries, for {len(ids)} ids. Give one for each id.")
        boxes = [_checked(len(line.path), *each) for each in _aligned("box", *per_box)]
        if not any(mask):
            self.skipped["an empty phrase mask"] += len(boxes)
            return
        words, options = self._our_places(np.flatnonzero(mask), ids, episode), self._world.options
        if not len(words):
            self.skipped["a phrase that the instruction lacks"] += len(boxes)
            return
        whole = self._world.tokens.row(episode)
        if self._kind != "all" and not kind:
            kind = phrase_kind((self._world.vocabulary or self._bert).words(whole[words]))
        if self._kind not in ("all", kind):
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
        """Returns a phrase's places among our ids. It goes by words, which every WordPiece vocabulary finds alike."""
        ours, vocabulary = self._world.tokens.row(episode), self._world.vocabulary
        if ours[: len(ids) - 1].tolist() == ids[:-1]:
            return places
        if not vocabulary and (found := _counterparts(ids, ours.tolist(), places)) is not None:
            return found
        if vocabulary and (theirs := self._vocabulary_of(ids)):
            phrase = theirs.word_numbers(ids)[places] - 1
            if (found := _counterparts(theirs.words(ids), vocabulary.words(ours), phrase)) is not None:
                return np.flatnonzero(np.isin(vocabulary.word_numbers(ours) - 1, found))
        raise InputError(
            f"the ids of {self._world.episode_ids[episode]} do not spell its instruction in {self._world.dataset.path}."
            " Use labels that were made for this split, with BERT's vocabulary or the policy's."
        )

    def _vocabulary_of(self, ids: list[int]) -> Vocabulary | None:
        """Returns the vocabulary that ids are in, if any: the built-in houses' own, or BERT's for published labels."""
        theirs = self._houses if self._houses and ids[0] == self._houses.ids["[CLS]"] else self._bert
        return theirs if ids[0] == theirs.ids["[CLS]"] and min(ids) >= 0 and max(ids) < len(theirs.tokens) else None

    @cached_property
    def _houses(self) -> Vocabulary | None:
        path = self._world.dataset.root / VOCABULARY_FILE
        return Vocabulary.load(path) if path.is_file() else None

    @cached_property
    def _bert(self) -> Vocabulary:
        return Vocabulary.load(BERT)


def count_labels(path: Path) -> dict[str, int]:
    lines = (line for _, line in read_lines(path, _GelLine, "a GEL-R2R file"))
    boxes = [len(phrase) for line in lines for instruction in line.landmark_bbox_coords for phrase in instruction]
    return {"phrases": len(boxes), "boxes": sum(boxes)}


def _aligned(what: str, *columns: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    if len(lengths := {len(column) for column in columns}) > 1:
        raise InputError(f"its fields have from {min(lengths)} to {max(lengths)} entries. Give one for each {what}.")
    return zip(*columns, strict=True)


def _counterparts(theirs: Sequence[Hashable], ours: Sequence[Hashable], places: np.ndarray) -> np.ndarray | None:
    """Returns where those places of their text are in ours, or None if it is another text.

    Annotators have corrected words, and our vocabulary may not know some.
    """
    matcher, found = _matcher(tuple(theirs), tuple(ours)), list[int]()
    if matcher.real_quick_ratio() < _SAME_TEXT or matcher.ratio() < _SAME_TEXT:  # the first looks only at lengths
        return places if len(theirs) == len(ours) else None
    for _, first, end, our_first, our_end in matcher.get_opcodes():
        within = places[(first <= places) & (places < end)]
        if end - first == our_end - our_first:
            found += (within - first + our_first).tolist()
        elif len(within):
            found += range(our_first, our_end)
    return np.array(found, np.int64)


@lru_cache(maxsize=1)  # an instruction's phrases come one after another, and a matcher keeps what it has worked out
def _matcher(theirs: tuple[Hashable, ...], ours: tuple[Hashable, ...]) -> SequenceMatcher[Hashable]:
    return SequenceMatcher(None, theirs, ours, autojunk=False)


def _checked(nodes: int, step: int, box: Box, views: list[int]) -> tuple[int, Box, list[int]]:
    """Checks a box and clips it, since one that was drawn to the panorama's edge may lie a little past it."""
    x1, y1, x2, y2 = (min(max(value, 0.0), most) for value, most in zip(box, (2.0, 1.0, 2.0, 1.0), strict=True))
    if not 0 <= step < nodes:
        raise InputError(f"panorama index {step} is not on a path of {nodes} viewpoints. Count from 0.")
    if not (math.dist(box, (x1, y1, x2, y2)) <= _PAST_THE_EDGE and y1 <= y2):
        raise InputError(f"the box {list(box)} is out of range. Give x₁, y₁, x₂, y₂, with x in [0, 2] and y in [0, 1].")
    if len(views) != VIEWS:
        raise InputError(f"a view mask has {len(views)} entries. Give one for each of the {VIEWS} views.")
    return step, (x1, y1, x2, y2), views
