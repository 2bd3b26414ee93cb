"""View features from captions, for those who have descriptions of the views but not the images."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gela_envs.files import read_json
from gela_envs.indoor.views import VIEW_HEADINGS, VIEWS, wrap
from gela_sim_bridge import InputError

_DIRECTIONS = 8  # caption k looks along world heading 45°·k
_LEVELS = ("down", "middle", "top")  # one line for each row of views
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
        self._panoramas = [panorama for path in paths for panorama in _read(path)]
        counts = Counter(word for *_, captions in self._panoramas for words in captions for word in words)
        self.words = sorted(counts, key=lambda word: (-counts[word], word))[:width]
        captions = len(self._panoramas) * _DIRECTIONS * len(_LEVELS)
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
    step = 2 * np.pi / _DIRECTIONS
    across = np.maximum(1 - np.abs(wrap(VIEW_HEADINGS[:, None] - step * np.arange(_DIRECTIONS))) / step, 0)
    # Views are 60° tall and 30° apart, so each sees half of the row above it and of the row below.
    upward = np.maximum(1 - np.abs(np.arange(VIEWS)[:, None] // 12 - np.arange(len(_LEVELS))) / 2, 0)
    return (across[:, :, None] * upward[:, None, :]).reshape(VIEWS, -1).astype(np.float32)


def _read(path: Path) -> Iterator[tuple[str, str, list[set[str]]]]:
    for viewpoint, directions in read_json(path, dict[str, list[str]], "a caption file").items():
        captions = []
        for text in directions:
            parts = (line.lower().partition(":") for line in text.splitlines())
            lines = {level.strip(): caption for level, _, caption in parts}
            captions += [set(re.findall(r"\w+", lines[level])) - _FILLER for level in _LEVELS if level in lines]
        if len(directions) != _DIRECTIONS or len(captions) != _DIRECTIONS * len(_LEVELS):
            raise InputError(
                f"{path}, viewpoint {viewpoint}: expected {_DIRECTIONS} captions, each with the lines "
                "'down:', 'middle:' and 'top:'. Mend the entry."
            )
        yield path.stem, viewpoint, captions
