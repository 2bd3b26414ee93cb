"""Label Studio's JSON export as GEL-R2R. As in the paper, what breaks one of its four rules is left out."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_records
from gela_envs.contracts.landmarks import Box
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.gel_writer import GelPhrase, GelWriter
from gela_envs.indoor.labels.gel import phrase_kind
from gela_envs.language.phrases import noun_phrases
from gela_envs.language.vocabulary import Vocabulary

_SAME_BOX = 0.85  # of intersection over union
_ENDS_IN_ARTICLE = re.compile(r"\b(the|an?|this|that|another) +$", re.IGNORECASE)
_Percent = Annotated[float, msgspec.Meta(ge=-100, le=200)]
Span = tuple[int, int]


class _Value(msgspec.Struct):
    start: int = 0
    end: int = 0
    text: str | None = None
    labels: list[str] = []
    x: _Percent = 0
    y: _Percent = 0
    width: _Percent = 0
    height: _Percent = 0
    rectanglelabels: list[str] = []


class _Region(msgspec.Struct):
    value: _Value = msgspec.field(default_factory=_Value)


class _StudioAnnotation(msgspec.Struct):
    result: list[_Region]
    was_cancelled: bool = False


class _Data(msgspec.Struct):
    instr_id: str
    step: int
    text: str
    left_heading_rad: Annotated[float, msgspec.Meta(ge=0, le=7)]


class _StudioTask(msgspec.Struct):
    data: _Data
    annotations: list[_StudioAnnotation]


class Breach(NamedTuple):
    record: int
    label: str
    rule: str


class StudioLabels:
    """The labels in Label Studio's export. A task's last annotation counts, since that is the reviewer's."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self._dataset, self.breaches = dataset, list[Breach]()
        self._boxes: dict[int, dict[Span, dict[int, Box]]] = defaultdict(lambda: defaultdict(dict))  # episode, step
        for number, task in read_records(path, _StudioTask, "Label Studio's JSON export (not JSON-MIN) of our tasks"):
            try:
                self._add(number, task)
            except InputError as error:
                raise InputError(f"{path}, record {number}: {error}") from None

    def lines(self, vocabulary: Vocabulary) -> Iterator[dict[str, Any]]:
        dataset, writer, paths = self._dataset, GelWriter(vocabulary), defaultdict(list)
        for episode in sorted(self._boxes):
            paths[dataset.ids[episode].rpartition("_")[0]].append(episode)
        for first, *twins in paths.values():
            labels = {dataset.ids[each]: (dataset.texts[each], self._mentions(each)) for each in (first, *twins)}
            route, view = dataset.episodes.references.row(first).tolist(), int(dataset.episodes.start_views[first])
            yield writer.line(dataset.building_of(first), route, view, labels)

    def _mentions(self, episode: int) -> list[GelPhrase]:
        phrases = []
        for (start, end), boxes in sorted(self._boxes[episode].items()):
            words = self._dataset.texts[episode][start:end]
            phrases.append(GelPhrase((start, end), words, phrase_kind(words.split()), sorted(boxes.items())))
        return phrases

    def _add(self, number: int, task: _StudioTask) -> None:
        data, episode = task.data, self._dataset.find(task.data.instr_id)
        path = self._dataset.episodes.references.row(episode)
        if data.text != self._dataset.texts[episode] or not 0 <= data.step < len(path):
            raise InputError(f"{data.instr_id} is not as in {self._dataset.path}. Give the split that was exported.")
        done = [each for each in task.annotations if not each.was_cancelled]
        phrases, boxes = defaultdict(list), defaultdict(list)
        for value in (region.value for region in (done[-1].result if done else ())):
            for label in value.labels:
                phrases[label].append(_span(data.text, value))
            for label in value.rectanglelabels:
                corners = [value.x, value.y, value.x + value.width, value.y + value.height]
                boxes[label].append(np.clip(corners, 0, 100) / 100)
        for label in sorted(phrases.keys() | boxes.keys()):
            others = [box for other, some in boxes.items() if other != label for box in some]
            spans = [span for other, some in phrases.items() if other != label for span in some]
            if rule := _broken_rule(data.text, phrases.get(label, []), boxes.get(label, []), spans, others):
                self.breaches.append(Breach(number, label, rule))
                continue
            for span in filter(None, phrases[label]):
                self._boxes[episode][span][data.step] = _in_the_world(boxes[label][0], data.left_heading_rad)


def _span(text: str, value: _Value) -> Span | None:
    """Returns a marked span without spaces or punctuation at its ends, or None if it is not whole words of the text."""
    marked = text[max(value.start, 0) : max(value.end, 0)]
    words = marked.strip(" \t\r\n.,;:!?")
    start = value.start + marked.find(words)
    end = start + len(words)
    whole = not (text[max(start - 1, 0) : start].isalnum() or text[end : end + 1].isalnum())
    return (start, end) if words and whole and (value.text or marked).split() == marked.split() else None


def _broken_rule(
    text: str,
    spans: list[Span | None],
    boxes: list[np.ndarray],
    other_spans: list[Span | None],
    other_boxes: list[np.ndarray],
) -> str | None:
    if not (spans and all(spans) and boxes) or any((box[2:] <= box[:2]).any() for box in boxes):
        return "alignment: a label needs both a phrase of whole words and a box"
    if len(boxes) > 1 or set(spans) & set(other_spans):
        return "unique landmark: a phrase has one box in a panorama"
    for first, last in noun_phrases(text):
        begins_late = any(first < start < last for start, _ in filter(None, spans))
        if begins_late and _ENDS_IN_ARTICLE.search(text[:first]):
            return f"free text: mark all of “{text[first:last]}”"
    if any(_overlap(boxes[0], other) > _SAME_BOX for other in other_boxes):
        return "text coreference: phrases for one landmark share its label"
    return None


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def _in_the_world(shares: np.ndarray, left_heading_rad: float) -> Box:
    x1, x2 = (2 * shares[::2] + left_heading_rad / np.pi) % 2 if shares[2] - shares[0] < 1 else (0, 2)
    return round(float(x1), 4), round(float(shares[1]), 4), round(float(x2), 4), round(float(shares[3]), 4)
