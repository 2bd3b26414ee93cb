"""REVERIE's box files in each of their layouts, and telling its two versions apart, whose goals differ."""

import hashlib
from collections import defaultdict
from functools import cached_property
from math import dist
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.cache import cached
from gela_core.files import write_json
from gela_core.identity.digests import file_digest
from gela_core.reading import file_of, files_by_stem, read_json, read_records
from gela_envs.indoor.data.graph import Building
from gela_envs.indoor.data.views import VIEWS

NEAR_M = 3.0  # an object counts at a viewpoint only within this distance
_WHAT = "a file of object boxes"
_VIEW_KEYS = frozenset(map(str, range(VIEWS)))

_Place = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
ANNOTATIONS = "a REVERIE annotation file"
_LAYOUT_VERSION = 1
# The official train, val_seen, val_unseen and test files, by `_digest` of their records' ids.
_OFFICIAL = {
    1: ("9bc7e5279a0565e4", "9776306b82360bf4", "4ed72abaeee9e1ce", "e0b23c3e6625d6f4"),
    2: ("18356f652f13964f", "1e986a9e2f874e53", "cfac1d104890fced", "889d3684ce4b32d3"),
}


class Boxes(msgspec.Struct):
    """An object as one viewpoint sees it."""

    visible_pos: list[Annotated[int, msgspec.Meta(ge=0, lt=VIEWS)]]
    bbox2d: list[tuple[_Place, _Place, _Size, _Size]]  # x, y, width, height in each of those views
    name: str = ""  # ground truth, which no agent may see


class _ViewBox(msgspec.Struct):
    """An object as one view shows it."""

    bbox2d: tuple[_Place, _Place, _Size, _Size]
    name: str = ""


Visible = dict[str, dict[str, Boxes]]  # by viewpoint, and then by object id
_Positions = dict[str, dict[str, tuple[_Place, _Place, _Place]]]  # by scan, and then by object id; in metres


def read_boxes(path: Path) -> Visible:
    """Reads a file of boxes, and leaves out the objects that are listed but not visible."""
    found = {}
    for viewpoint, objects in read_json(path, Visible, _WHAT).items():
        if any(len(each.visible_pos) != len(each.bbox2d) for each in objects.values()):
            raise InputError(f"{path}, viewpoint {viewpoint}: give one of `bbox2d` for each of `visible_pos`.")
        found[viewpoint] = {name: each for name, each in objects.items() if each.visible_pos}
    return found


def _read_boxes_by_view(path: Path) -> dict[str, Boxes]:
    """Return one viewpoint's objects, from a file that lists them view by view."""
    objects: dict[str, Boxes] = {}
    for view, shown in read_json(path, dict[int, dict[str, _ViewBox]], _WHAT).items():
        for object_id, box in shown.items():
            boxes = objects.setdefault(object_id, Boxes([], [], box.name))
            boxes.visible_pos.append(view)
            boxes.bbox2d.append(box.bbox2d)
    return objects


class BoxFiles:
    """The boxes in a data root that go with a `version` of REVERIE. With None, the root's files tell the version.

    Version 1's boxes list only the objects that are near. Version 2's list more, and its objpos.json tells which of
    them are near.
    """

    def __init__(self, root: Path, version: int | None = None) -> None:
        self._root = root
        annotations, by_scan = root / "REVERIE" / "annotations", root / "R2R" / "objects"
        folders = (annotations, root / "REVERIE", by_scan, root)
        whole_files = (file_of(folder, "BBoxes") for folder in (annotations, by_scan))
        unmarked = _first_with_files(*whole_files, *(folder / "BBox" for folder in folders), by_scan)
        marked = _first_with_files(
            *(folder / name for name in ("BBoxes_v2", "Grounding_BBoxes_v2") for folder in folders),
            file_of(annotations, "BBoxes_v2"),
        )
        positions = _first_with_files(*(file_of(folder, "objpos") for folder in (*folders, marked or annotations)))

        self.version = version or (2 if marked or positions else 1)
        place = {1: unmarked, 2: marked}[version] if version else marked or unmarked
        if place is None:
            raise InputError(_missing_boxes(root, version))
        if self.version == 2 and positions is None:
            raise self._needs_positions(place)

        self.place, self._stems = place, files_by_stem(place)
        self._positions_file = positions if self.version == 2 else None
        self.paths: tuple[Path, ...] = (place,) if place.is_file() else tuple(self._stems.values())
        if self._positions_file:
            self.paths += (self._positions_file,)

    def of(self, scan: str) -> Visible:
        """Return the objects that are visible and near at each of a scan's viewpoints."""
        found = self._scans.get(scan, {}) if self.place.is_file() else self._read_folder(scan)
        if not found:
            raise InputError(f"{self.place} has no boxes for scan {scan}. Add them; see docs/data.md.")
        return self._near(scan, found) if self.version == 2 else found

    def files_of(self, scans: list[str]) -> list[Path]:
        """Return every file that `of` depends on for those scans."""
        graphs = map(self._graph_file, scans) if self.version == 2 else ()
        return [*self.paths, *graphs]

    def require_near(self, building: Building, object_id: str, viewpoints: list[str]) -> None:
        """Refuse boxes that pass for version 1's, but show an object at viewpoints that cannot all be near it."""
        places = building.positions[[building.node(name) for name in viewpoints], :2]
        spread_m = np.linalg.norm(places[:, None] - places, axis=-1).max()
        if self.version == 1 and spread_m > 2 * NEAR_M:
            raise InputError(
                f"{self.place} shows object {object_id} at viewpoints {spread_m:.1f} m apart, but a goal is within "
                f"{NEAR_M:.0f} m of its object. Use version 1's boxes; or with version 2's annotations, put its "
                f"objpos.json in {self._root / 'REVERIE' / 'annotations'}."
            )

    def _read_folder(self, scan: str) -> Visible:
        found: Visible = {}
        for stem, path in self._stems.items():
            its_scan, _, viewpoint = stem.rpartition("_")
            if its_scan == scan and _is_by_view(path, viewpoint):
                if self.version == 1:
                    raise self._needs_positions(path)
                found[viewpoint] = _read_boxes_by_view(path)
            elif scan in (stem, its_scan):
                found |= read_boxes(path)
        return found

    def _near(self, scan: str, found: Visible) -> Visible:
        """Keeps the objects that are near in a straight line from the camera, as version 2's evaluator does."""
        building = Building.read(scan, self._graph_file(scan))
        positions = self._positions.get(scan, {})
        near: Visible = {}
        for viewpoint, camera in zip(building.viewpoints, building.positions, strict=True):
            objects = found.get(viewpoint, {})
            if unplaced := objects.keys() - positions.keys():
                raise InputError(
                    f"{self._positions_file} has no position for object {min(unplaced)} of scan {scan}, which "
                    f"{self.place} shows. Use the objpos.json that goes with those boxes."
                )
            near[viewpoint] = {name: each for name, each in objects.items() if dist(positions[name], camera) <= NEAR_M}
        return near

    def _graph_file(self, scan: str) -> Path:
        return file_of(self._root / "R2R" / "connectivity", scan, "_connectivity.json")

    def _needs_positions(self, boxes: Path) -> InputError:
        return InputError(
            f"{boxes} holds boxes of REVERIE's version 2, whose goals depend on the objects' positions. Put that "
            f"version's objpos.json and annotations in {self._root / 'REVERIE' / 'annotations'}, or use version 1's "
            "boxes; see docs/data.md."
        )

    @cached_property
    def _positions(self) -> _Positions:
        assert self._positions_file is not None
        return read_json(self._positions_file, _Positions, "REVERIE's file of object positions")

    @cached_property
    def _scans(self) -> dict[str, Visible]:
        scans: dict[str, Visible] = defaultdict(dict)
        for key, objects in read_boxes(self.place).items():
            scan, _, viewpoint = key.rpartition("_")
            scans[scan][viewpoint] = objects
        return scans


def _first_with_files(*places: Path) -> Path | None:
    """Return the first that is a file, or a folder of JSON files."""
    return next((place for place in places if place.is_file() or files_by_stem(place)), None)


def _is_by_view(path: Path, viewpoint: str) -> bool:
    """Whether a viewpoint's file is keyed by view numbers, and not by that viewpoint."""
    keys = read_json(path, dict[str, msgspec.Raw], _WHAT).keys()
    return bool(keys - {viewpoint}) and keys <= _VIEW_KEYS


def _missing_boxes(root: Path, version: int | None) -> str:
    if version == 2:
        return (
            f"{root} has annotations of REVERIE's version 2, but not that version's boxes. Put them in "
            "REVERIE/BBoxes_v2, and its objpos.json in REVERIE/annotations; see docs/data.md."
        )
    which = " of version 1, which its annotations are" if version else ""
    return (
        f"{root} has no object boxes{which}. REVERIE needs REVERIE/annotations/BBoxes.json, "
        "REVERIE/BBox/{scan}_{viewpoint}.json or R2R/objects/{scan}.json; see docs/data.md."
    )


class _VersionFields(msgspec.Struct):
    id: Any = None
    instructions_l: Any = None  # R2R's text of the path, which only version 1 has


def version_of(annotations: Path) -> int | None:
    """Return the version that an annotation file is of, or None if its content does not tell."""

    def keep(folder: Path) -> None:
        write_json(folder / "version.json", _read_version(annotations) or 0)

    folder = cached("reverie-version", (_LAYOUT_VERSION, file_digest(annotations)), keep)
    return read_json(folder / "version.json", int, "a cache entry") or None


def _read_version(annotations: Path) -> int | None:
    ids = set()
    for _, record in read_records(annotations, _VersionFields, ANNOTATIONS):
        if record.instructions_l is not None:
            return 1
        ids.add(str(record.id))
    digest = _digest(ids)
    return next((version for version, digests in _OFFICIAL.items() if digest in digests), None)


def _digest(ids: set[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:16]
