"""LangNav's files (Pan et al.): a model's caption of each of the 36 views, and the things that another detected."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.reading import read_json
from gela_envs.indoor.data.views import VIEWS

_NUMBER = r"-?\d{1,6}(\.\d*)?"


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
