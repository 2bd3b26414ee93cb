"""View features from captions, for those who have descriptions of the views but not the images."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gela_core import InputError
from gela_core.reading import read_json
from gela_envs.indoor.views import VIEW_HEADINGS, VIEWS, wrap

DIRECTIONS = 8  # caption k looks along world heading 45°·k
LEVELS = ("down", "middle", "top")  # one line for each row of views
_FILLER = frozenset("a an and are at by for from has in is it its of on that the there this to two with".split())  # noqa: SIM905


class CaptionFeatures:
    """A folder of `{scan}.json` captions as bags of words.

    Each of the `width` commonest words has a column, weighted by its inverse document frequency. A view
    blends the captions that overlap it, and is scaled to a root mean square of 1.
    """

    def __init__(self, folder: Path, width: int) -> None:
        paths = sorted(folder.glob("*.json"))
        if not paths:
            raise InputError(f"{folder} holds no caption files. Give the folder of {{scan}}.json; see docs/data.md.")
        if width < 1:
            raise InputError(f"The width must be at least 1, not {width}.")
        self._panoramas = [
            (path.stem, viewpoint, [set(re.findall(r"\w+", caption)) - _FILLER for caption in captions])
            for path in paths
            for viewpoint, captions in read_captions(path)
        ]
        counts = Counter(word for *_, captions in self._panoramas for words in captions for word in words)
        self.words = sorted(counts, key=lambda word: (-counts[word], word))[:width]
        captions = len(self._panoramas) * DIRECTIONS * len(LEVELS)
        self._rarity = np.log1p(captions / np.array([counts[word] for word in self.words], float))
        self._width = width

    def __len__(self) -> int:
        return len(self._panoramas)

    def __iter__(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """(scan, viewpoint, (36, width) features)."""
        columns, overlaps = {word: column for column, word in enumerate(self.words)}, _overlaps()
        for scan, viewpoint, captions in self._panoramas:
            bags = np.zeros((len(captions), self._width), np.float32)
            for bag, words in zip(bags, captions, strict=True):
                known = [columns[word] for word in words if word in columns]
                bag[known] = self._rarity[known]
            views = overlaps @ bags
            scale = np.sqrt((views**2).mean(axis=1, keepdims=True))
            yield scan, viewpoint, (views / np.maximum(scale, 1e-6)).astype(np.float16)


def _overlaps() -> np.ndarray:
    """(36, 24): how much each caption, ordered by direction and then level, counts in each view."""
    step = 2 * np.pi / DIRECTIONS
    across = np.maximum(1 - np.abs(wrap(VIEW_HEADINGS[:, None] - step * np.arange(DIRECTIONS))) / step, 0)
    # Views are 60° tall and 30° apart, so each sees half of the row above it and of the row below.
    upward = np.maximum(1 - np.abs(np.arange(VIEWS)[:, None] // 12 - np.arange(len(LEVELS))) / 2, 0)
    return (across[:, :, None] * upward[:, None, :]).reshape(VIEWS, -1).astype(np.float32)


def read_captions(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each viewpoint's 24 captions, in lower case, ordered by direction and then level."""
    for viewpoint, directions in read_json(path, dict[str, list[str]], "a caption file").items():
        captions = []
        for text in directions:
            parts = (line.lower().partition(":") for line in text.splitlines())
            lines = {level.strip(): caption for level, _, caption in parts}
            captions += [lines[level] for level in LEVELS if level in lines]
        if len(directions) != DIRECTIONS or len(captions) != DIRECTIONS * len(LEVELS):
            raise InputError(
                f"{path}, viewpoint {viewpoint}: expected {DIRECTIONS} captions, each with the lines "
                "'down:', 'middle:' and 'top:'. Mend the entry."
            )
        yield viewpoint, captions
