"""Models' descriptions of the views.

NavGPT's files (Zhou et al.) have captions of each viewpoint, in eight directions and at three levels. LangNav's (Pan et
al.) have a caption of each of the 36 views, and the things that a detector found in it.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_json
from gela_envs.indoor.data.views import VIEWS

DIRECTIONS = 8  # caption k looks along world heading 45°·k
LEVELS = ("down", "middle", "top")  # one line for each row of views
READABLE = "NavGPT's observations_list, observations_list_summarized or observations"

_HEADING = re.compile(r"^heading \d+ - \d+:", re.IGNORECASE | re.MULTILINE)  # before each direction in `observations`
_NUMBER = r"-?\d{1,6}(\.\d*)?"


def read_captions(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each viewpoint's 24 captions, in lower case, ordered by direction and then level."""
    entries = read_json(path, dict[str, list[str] | str], f"a caption file from {READABLE}")
    for viewpoint, entry in entries.items():
        where = f"{path}, viewpoint {viewpoint}"
        directions = _HEADING.split(entry)[1:] if isinstance(entry, str) else entry
        if isinstance(entry, str) and not directions:
            raise InputError(
                f"{where}: one text for the whole viewpoint, as in NavGPT's observations_summarized, does not say "
                f"which way things lie. Use {READABLE}."
            )
        captions = [caption for text in directions for caption in _by_level(text)]
        if len(directions) != DIRECTIONS or len(captions) != DIRECTIONS * len(LEVELS):
            raise InputError(
                f"{where}: expected {DIRECTIONS} captions, each either a sentence or the lines 'down:', 'middle:' "
                f"and 'top:'. Mend the entry, or use {READABLE}."
            )
        yield viewpoint, captions


def _by_level(text: str) -> list[str]:
    """Return one direction's captions. A sentence that names no level serves for all three."""
    parts = (line.lower().partition(":") for line in text.splitlines())
    lines = {level.strip(): caption for level, colon, caption in parts if colon}
    if captions := [lines[level] for level in LEVELS if level in lines]:
        return captions
    sentence = " ".join(text.lower().split())
    return [sentence] * len(LEVELS)


class Detection(msgspec.Struct, gc=False):
    name: str = msgspec.field(name="obj_class")
    coordinates: Annotated[str, msgspec.Meta(pattern=rf"^\s*({_NUMBER}\s+){{3}}{_NUMBER}\s*$")]
    written_confidence: str | float = msgspec.field(name="confidence")

    @property
    def corners(self) -> np.ndarray:
        """x1, y1, x2, y2, in pixels from the top left of a 640×480 view."""
        return np.array(self.coordinates.split(), float)

    @property
    def confidence(self) -> float:
        return float(self.written_confidence)

    def __post_init__(self) -> None:
        if not 0 <= self.confidence <= 1:
            raise ValueError("`confidence` must be between 0 and 1")


class View(msgspec.Struct, gc=False):
    caption: str = msgspec.field(name="global_cap")
    detections: list[Detection] = msgspec.field(name="dense_cap")


def read_views(path: Path) -> Iterator[tuple[str, list[View]]]:
    """Yields each viewpoint's 36 views, in order."""
    numbers = list(map(str, range(VIEWS)))
    for viewpoint, views in read_json(path, dict[str, dict[str, View]], "one of LangNav's files of views").items():
        if views.keys() != set(numbers):
            raise InputError(f'{path}, viewpoint {viewpoint}: expected the views "0" to "35". Mend the entry.')
        yield viewpoint, [views[number] for number in numbers]
