"""Matching each phrase with a landmark: by name, by its place in the instruction, and by where the path leads."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from gela_core import InputError
from gela_core.cache import cached
from gela_core.files import write_lines
from gela_core.identity.digests import named_digests
from gela_core.reading import file_of, files_by_stem
from gela_envs.contracts.landmarks import LabelRequest
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.gel_writer import GelPhrase, GelWriter
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.data.views import direction, middle_heading
from gela_envs.indoor.labels import VERSION, Evidence
from gela_envs.indoor.labels.evidence import KnownLandmark, evidence_folder, landmark_names, read_landmarks
from gela_envs.indoor.labels.gel import phrase_kind
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.language.hub import BERT
from gela_envs.language.phrases import PHRASES_VERSION
from gela_envs.language.vocabulary import Vocabulary

Encoder = Callable[[Sequence[str]], np.ndarray]  # unit vectors, near for phrases that mean much the same

_SAME_KIND = 0.72  # the least cosine between a phrase's head and a name's; "sofa" and "couch" are above it
_FURTHEST = 0.45  # between a phrase's share of the way through the text, and a step's share of the path
_LATENESS_COST, _AHEAD_GAIN, _WEIGHT_GAIN = 0.8, 0.15, 0.15  # beside the cosine of the whole phrase and name
_NEARLY_AS_GOOD = 0.1  # a neighbouring step's sighting of the same kind of thing is kept too
_UNSEEN_SPLITS = ("val_unseen", "test")


class Labeller:
    """Labels a split. `tally` counts the instructions and phrases met so far, and those that got a label."""

    def __init__(self, dataset: Dataset, evidence: Evidence, folder: Path, encode: Encoder) -> None:
        dataset.require_goals()
        if not dataset.source.has_text:
            raise InputError(f"{dataset.path} has only token ids, and labelling needs words. Use R2R's own file.")
        if evidence == "objects" and any(name in dataset.path.stem for name in _UNSEEN_SPLITS):
            raise InputError("Object boxes are ground truth, so they label training buildings only. Use captions here.")
        self._dataset, self._evidence, self._folder, self._encode = dataset, evidence, folder, encode
        self._vectors: dict[str, np.ndarray] = {}
        self.tally: Counter[str] = Counter()

    def lines(self, vocabulary: Vocabulary) -> Iterator[dict[str, Any]]:
        """Yields the lines of a GEL-R2R file, building by building."""
        dataset, writer = self._dataset, GelWriter(vocabulary)
        for number, building in enumerate(dataset.buildings):
            episodes = np.flatnonzero(dataset.episodes.buildings == number).tolist()
            landmarks = read_landmarks(file_of(self._folder, building.scan), self._evidence)
            said = {name for episode in episodes for name in landmark_names(dataset.texts[episode]).values()}
            self._learn(said | {name for seen in landmarks.values() for each in seen for name in each.names})
            for _, (first, *twins) in groupby(episodes, key=lambda episode: dataset.ids[episode].rpartition("_")[0]):
                route = dataset.episodes.references.row(first).tolist()
                way = _Way(building, route, landmarks, self._vectors)
                texts = {dataset.ids[episode]: dataset.texts[episode] for episode in (first, *twins)}
                labels = {name: (text, self._mentions(text, way)) for name, text in texts.items()}
                yield writer.line(building, route, int(dataset.episodes.start_views[first]), labels)

    def _learn(self, names: set[str]) -> None:
        if new := sorted({*names, *map(_head, names)} - self._vectors.keys()):
            self._vectors.update(zip(new, self._encode(new), strict=True))

    def _mentions(self, text: str, way: "_Way") -> list[GelPhrase]:
        phrases = landmark_names(text)
        # "Bathroom" is near to "toilet" in meaning, but an object's box does not outline a room.
        kinds = ("object", "scene") if self._evidence == "captions" else ("object",)
        sought = [(span, name) for span, name in phrases.items() if phrase_kind(name.split()) in kinds]
        matches = [way.match(span, name, share=span[0] / len(text)) for span, name in sought]
        found = [mention for mention in matches if mention]
        self.tally.update(instructions=1, labelled_instructions=bool(found), phrases=len(phrases))
        self.tally.update(labelled_phrases=len(found), boxes=sum(len(mention.boxes) for mention in found))
        return found


class _Way:
    """Every name of every landmark along one path."""

    def __init__(
        self,
        building: Building,
        route: list[int],
        landmarks: dict[str, list[KnownLandmark]],
        vectors: dict[str, np.ndarray],
    ) -> None:
        self._vectors = vectors
        self._named = [
            (step, name, landmark)
            for step, node in enumerate(route)
            for landmark in landmarks.get(building.viewpoints[node], ())
            for name in landmark.names
        ]
        if not self._named:
            return
        steps, names, seen = zip(*self._named, strict=True)
        self._steps, self._shares = np.array(steps), np.array(steps) / max(len(route) - 1, 1)
        self._names, self._heads = (np.array([vectors[name] for name in each]) for each in (names, map(_head, names)))
        onward = direction(np.diff(building.positions[route], axis=0))[0] if len(route) > 1 else np.zeros(1)
        turns = np.array([middle_heading(each.box) for each in seen]) - onward[self._steps.clip(max=len(onward) - 1)]
        self._prominence = _AHEAD_GAIN * np.cos(turns) + _WEIGHT_GAIN * np.array([each.weight for each in seen])

    def match(self, span: tuple[int, int], phrase: str, share: float) -> GelPhrase | None:
        """Returns a phrase's label, if it has one. `share` is how far through its instruction the phrase begins."""
        if not self._named:
            return None
        lateness = np.abs(self._shares - share)
        possible = (self._heads @ self._vectors[_head(phrase)] >= _SAME_KIND) & (lateness <= _FURTHEST)
        if not possible.any():
            return None
        scores = self._names @ self._vectors[phrase] + self._prominence - _LATENESS_COST * lateness
        scores[~possible] = -np.inf
        best = int(scores.argmax())
        chosen = [best]
        beside = np.where(np.abs(self._steps - self._steps[best]) == 1, scores, -np.inf)
        if beside.max() >= scores[best] - _NEARLY_AS_GOOD:
            chosen.append(int(beside.argmax()))
        boxes = [(self._named[index][0], self._named[index][2].box) for index in chosen]
        return GelPhrase(span, self._named[best][1], phrase_kind(phrase.split()), boxes)


def _head(name: str) -> str:
    """Returns the kind of thing that a name means. "Room" alone would make every room one kind."""
    words = name.split() or [name]
    return " ".join(words[-2:]) if words[-1] in ("room", "area") else words[-1]


def made_labels(world: IndoorWorld, evidence: Evidence, request: LabelRequest) -> Path:
    """Returns a GEL-R2R file of labels that a run makes for itself. It is made once, and kept in the cache."""
    dataset, vocabulary = world.dataset, world.vocabulary or Vocabulary.load(BERT)
    folder = evidence_folder(world.options.data, evidence)

    def build(entry: Path) -> None:
        labeller = Labeller(dataset, evidence, folder, request.phrase_encoder())
        write_lines(entry / "labels.jsonl", labeller.lines(vocabulary))

    files = named_digests(files_by_stem(folder).values())
    key = VERSION, PHRASES_VERSION, evidence, vocabulary.tokens, dataset.key, files
    return cached("labels", key, build) / "labels.jsonl"
