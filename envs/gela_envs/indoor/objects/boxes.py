"""REVERIE's box files, in their three layouts."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec

from gela_core import InputError
from gela_core.reading import file_of, files_by_stem, read_json
from gela_envs.indoor.views import VIEWS

_Place = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Boxes(msgspec.Struct):
    """An object as one viewpoint sees it."""

    visible_pos: list[Annotated[int, msgspec.Meta(ge=0, lt=VIEWS)]]
    bbox2d: list[tuple[_Place, _Place, _Size, _Size]]  # x, y, width, height in each of those views
    name: str = ""  # ground truth, which no agent may see


Visible = dict[str, dict[str, Boxes]]  # by viewpoint, and then by object id


def read_boxes(path: Path) -> Visible:
    """Without the objects that are listed but not visible."""
    found = {}
    for viewpoint, objects in read_json(path, Visible, "a file of object boxes").items():
        if any(len(each.visible_pos) != len(each.bbox2d) for each in objects.values()):
            raise InputError(f"{path}, viewpoint {viewpoint}: give one of `bbox2d` for each of `visible_pos`.")
        found[viewpoint] = {name: each for name, each in objects.items() if each.visible_pos}
    return found


class BoxFiles:
    """The first of these that a data root has: HAMT's one file, the official file for each viewpoint, or a file for
    each scan. REVERIE's own come first, since each version of it has its own boxes.
    """

    def __init__(self, root: Path) -> None:
        annotations = root / "REVERIE" / "annotations"
        self._whole, self._by_scan = file_of(annotations, "BBoxes"), root / "R2R" / "objects"
        official = (folder / "BBox" for folder in (annotations, root / "REVERIE", self._by_scan, root))
        for place in (self._whole, file_of(self._by_scan, "BBoxes"), *official, self._by_scan):
            self._stems = files_by_stem(place)
            if paths := [place] if place.is_file() else list(self._stems.values()):
                self.place, self.paths = place, tuple(paths)
                return
        raise InputError(
            f"{root} has no object boxes. REVERIE needs {self._whole}, REVERIE/BBox/{{scan}}_{{viewpoint}}.json or "
            "R2R/objects/{scan}.json; see docs/data.md."
        )

    def of(self, scan: str) -> Visible:
        if self.place.is_file():
            found = self._scans.get(scan, {})
        else:
            paths = (path for stem, path in self._stems.items() if scan in (stem, stem.rpartition("_")[0]))
            found = {viewpoint: objects for path in paths for viewpoint, objects in read_boxes(path).items()}
        if not found:
            raise InputError(f"{self.place} has no boxes for scan {scan}. Add them; see docs/data.md.")
        return found

    @cached_property
    def _scans(self) -> dict[str, Visible]:
        scans: dict[str, Visible] = defaultdict(dict)
        for key, objects in read_boxes(self.place).items():
            scan, _, viewpoint = key.rpartition("_")
            scans[scan][viewpoint] = objects
        return scans
