"""View features from captions, for those who have descriptions of the views but not the images."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gela_core import InputError
from gela_core.reading import file_of, files_by_stem
from gela_envs.indoor.data.captions import DIRECTIONS, LEVELS, View, read_captions, read_views
from gela_envs.indoor.data.views import COLUMNS, VIEW_HEADINGS, VIEWS, wrap

WordVectors = Callable[[tuple[str, ...]], np.ndarray]  # a row for each word

_FILLER = frozenset("a an and are at by for from has in is it its of on that the there this to two with".split())  # noqa: SIM905
_DETECTION_WEIGHT = 0.3  # of a certain one's name, beside all the captions of one kind


class _Described(NamedTuple):
    scan: str
    viewpoint: str
    texts: np.ndarray  # by number: NavGPT's captions, then any of LangNav's, then the names of what it detected
    detected_in: np.ndarray  # each detection's view
    confidences: np.ndarray


class CaptionFeatures:
    """A view blends the words of the captions that overlap it, and is scaled to a root mean square of 1.

    Words are weighted by their inverse document frequency. Each of the `width` commonest has a column; or with
    `vectors`, every word adds its vector, and the mean of all captions is taken off.
    """

    def __init__(self, folder: Path, width: int, views: Path | None = None, vectors: WordVectors | None = None) -> None:
        if not (paths := files_by_stem(folder)):
            raise InputError(f"{folder} holds no caption files. Give the folder of {{scan}}.json; see docs/data.md.")
        if width < 1:
            raise InputError(f"The width must be at least 1, not {width}.")
        texts: dict[str, int] = defaultdict(count().__next__)
        self._panoramas = [each for scan, path in paths.items() for each in _described(scan, path, views, texts)]
        if not self._panoramas:
            raise InputError(f"The files in {folder} list no viewpoints. Download them again.")
        self._blend = _overlaps(DIRECTIONS, 2 * np.pi / DIRECTIONS)
        if views:  # a single caption is noisy, so LangNav's are blended too
            by_view = np.arange(VIEWS).reshape(COLUMNS, -1).T.ravel()
            kinds = self._blend, _overlaps(COLUMNS, 4 * np.pi / COLUMNS)[:, by_view]
            self._blend = np.hstack([each / each.sum(axis=1, keepdims=True) for each in kinds])
        uses = np.bincount(np.concatenate([each.texts for each in self._panoramas]))
        words, bags = _bags(list(texts))
        counts = bags.T @ uses
        kept = np.lexsort((words, -counts))[: None if vectors else width]
        self.words: list[str] = words[kept].tolist()
        self._bags = sparse.csr_array(bags[:, kept] * np.log1p(uses.sum() / counts[kept]), dtype=np.float32)
        self._vectors = vectors(tuple(self.words)) if vectors else np.eye(len(kept), width, dtype=np.float32)
        self._mean = (self._bags.T @ uses / uses.sum() @ self._vectors).astype(np.float32) * bool(vectors)

    def __len__(self) -> int:
        return len(self._panoramas)

    def __iter__(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yields each panorama's scan, its viewpoint and its (36, width) features."""
        for scan, viewpoint, texts, detected_in, confidences in self._panoramas:
            detections = (np.arange(VIEWS)[:, None] == detected_in) * confidences * _DETECTION_WEIGHT
            shares = np.hstack([self._blend, detections], dtype=np.float32)
            views = shares @ (self._bags[texts] @ self._vectors - self._mean)
            scale = np.sqrt((views**2).mean(axis=1, keepdims=True))
            yield scan, viewpoint, (views / np.maximum(scale, 1e-6)).astype(np.float16)


def _described(scan: str, path: Path, views: Path | None, numbers: dict[str, int]) -> Iterator[_Described]:
    more: dict[str, list[View]] = dict(read_views(file_of(views, scan))) if views else {}
    for viewpoint, captions in read_captions(path):
        if views and viewpoint not in more:
            raise InputError(f"{file_of(views, scan)} lacks viewpoint {viewpoint}, which {path} has. Get it again.")
        seen = more.get(viewpoint, [])
        detected = [(number, thing) for number, view in enumerate(seen) for thing in view.detections]
        texts = [*captions, *(view.caption for view in seen), *(thing.name for _, thing in detected)]
        places, confidences = np.array([(number, thing.confidence) for number, thing in detected]).reshape(-1, 2).T
        yield _Described(scan, viewpoint, np.array([numbers[text] for text in texts]), places, confidences)


def _bags(texts: list[str]) -> tuple[np.ndarray, sparse.csr_array]:
    """Returns all the words, and which of them each text has."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    rows = [[numbers[word] for word in sorted(set(re.findall(r"\w+", text.lower())) - _FILLER)] for text in texts]
    columns = np.fromiter((number for row in rows for number in row), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    bags = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), len(numbers)))
    return np.array(list(numbers), str), bags


def _overlaps(directions: int, reach: float) -> np.ndarray:
    """Returns (36, captions): how much each caption, ordered by direction and then level, counts in each view."""
    apart = np.abs(wrap(VIEW_HEADINGS[:, None] - 2 * np.pi / directions * np.arange(directions)))
    across = np.maximum(1 - apart / reach, 0)
    # Views are 60° tall and 30° apart, so each sees half of the row above it and of the row below.
    upward = np.maximum(1 - np.abs(np.arange(VIEWS)[:, None] // COLUMNS - np.arange(len(LEVELS))) / 2, 0)
    return (across[:, :, None] * upward[:, None, :]).reshape(VIEWS, -1).astype(np.float32)
