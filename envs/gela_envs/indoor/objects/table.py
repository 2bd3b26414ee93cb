"""The objects at each viewpoint, from boxes or from a feature file: compiled once, then mapped by every process."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from gela_core import InputError
from gela_core.cache import cached, map_arrays, save_arrays
from gela_core.identity.digests import file_digest, named_digests
from gela_envs.contracts.world import Shared
from gela_envs.indoor.data.feature_files import hdf5_arrays, logit_columns
from gela_envs.indoor.data.views import VIEW_SIZE, VIEWS, direction, snap, view_rays
from gela_envs.indoor.objects.boxes import Boxes, BoxFiles

_LAYOUT_VERSION = 2


class _Listed(NamedTuple):
    """One viewpoint's objects."""

    ids: Sequence[str]
    views: np.ndarray
    directions: np.ndarray  # (objects, 2) world heading and elevation of each box's middle
    sizes: np.ndarray  # (objects, 2) its width and height, as shares of a view's
    values: np.ndarray  # (objects, width) features


class ObjectTable(Shared):
    """A table in which each viewpoint's objects are a run of rows. Row 0 is no object, and is all zeros."""

    def __init__(self, folder: Path) -> None:
        arrays, self.reopening = map_arrays(folder), (type(self), (folder,))
        self.ids, self.views, self.directions, self.sizes, self.values = (arrays[name] for name in _Listed._fields)
        self._keys, self._starts = arrays["keys"], arrays["starts"]
        self.width: int = self.values.shape[1]

    @classmethod
    def of_boxes(cls, boxes: BoxFiles, scans: list[str]) -> "ObjectTable":
        """Returns the table of the objects that have boxes. It has no features."""
        listed = (
            (f"{scan}_{viewpoint}", _from_boxes(objects))
            for scan in scans
            for viewpoint, objects in boxes.of(scan).items()
            if objects
        )
        key = (_LAYOUT_VERSION, scans, boxes.version, named_digests(boxes.files_of(scans)))
        return cls(cached("objects", key, lambda into: _save(into, listed)))

    @classmethod
    def of_file(cls, path: Path) -> "ObjectTable":
        """Returns the table of HAMT's or DUET's file of object features."""
        if not path.is_file() or not h5py.is_hdf5(path):
            raise InputError(f"{path} is not an HDF5 file. Give HAMT's or DUET's object features; see docs/data.md.")
        return cls(cached("objects", (_LAYOUT_VERSION, file_digest(path)), lambda into: _save(into, _from_file(path))))

    def __len__(self) -> int:
        return len(self.ids)

    def runs(self, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first row of each "{scan}_{viewpoint}", and how many rows it has."""
        places = {key: place for place, key in enumerate(self._keys.tolist())}
        found = np.array([places.get(key, -1) for key in keys])
        return self._starts[found] * (found >= 0), np.append(np.diff(self._starts), 0)[found]


def _from_boxes(objects: dict[str, Boxes]) -> _Listed:
    """Lists each object in the view that has it nearest to its middle, where it is least cut off."""
    views, boxes = [], []
    for each in objects.values():
        seen = np.array(each.bbox2d)
        best = np.linalg.norm(seen[:, :2] + seen[:, 2:] / 2 - np.divide(VIEW_SIZE, 2), axis=1).argmin()
        views.append(each.visible_pos[best])
        boxes.append(seen[best])
    return _placed(list(objects), np.array(views), np.array(boxes), np.zeros((len(objects), 0)))


def _placed(ids: Sequence[str], views: np.ndarray, boxes: np.ndarray, values: np.ndarray) -> _Listed:
    middles = direction(view_rays(views, *(boxes[:, :2] + boxes[:, 2:] / 2).T))
    return _Listed(ids, views, np.stack(middles, axis=1), boxes[:, 2:] / VIEW_SIZE, values)


def _from_file(path: Path) -> Iterator[tuple[str, _Listed]]:
    width = None
    for key, values, attributes, _ in hdf5_arrays(path, attributes=True):
        if not values.size:
            continue
        try:
            width = width or values.shape[-1]
            listed = _from_entry(values[:, : width - logit_columns(width)], attributes)
            whole = values.shape[1:] == (width,) and all(len(column) == len(values) for column in listed)
        except (LookupError, ValueError, TypeError):
            whole = False
        if not (whole and all(np.isfinite(column).all() for column in listed[1:])):
            raise InputError(
                f"{path}: {key} needs a finite row of one width for each object, and beside it `obj_ids` with either "
                "`viewindexs` and `bboxes` (HAMT) or `directions` and `sizes` (DUET). Give a file of object features."
            )
        yield key, listed
    if width is None:
        raise InputError(f"{path} holds no objects. Give HAMT's or DUET's object features; see docs/data.md.")


def _from_entry(values: np.ndarray, attributes: dict[str, np.ndarray]) -> _Listed:
    ids = np.asarray(attributes["obj_ids"]).astype(str).tolist()
    if "directions" in attributes:
        directions, sizes = (np.reshape(attributes[name], (-1, 2)).astype(float) for name in ("directions", "sizes"))
        return _Listed(ids, snap(*directions.T), directions, sizes / VIEW_SIZE, values)
    views = np.arange(VIEWS)[np.asarray(attributes["viewindexs"], np.uint64)]
    return _placed(ids, views, np.reshape(attributes["bboxes"], (-1, 4)).astype(float), values)


def _save(folder: Path, listed: Iterable[tuple[str, _Listed]]) -> None:
    found = dict(listed)
    width = next((each.values.shape[1] for each in found.values()), 0)
    nothing = _Listed([""], np.zeros(1), np.zeros((1, 2)), np.zeros((1, 2)), np.zeros((1, width)))
    columns = zip(
        _Listed._fields, zip(nothing, *found.values(), strict=True), ("U", "i1", "f4", "f4", "f4"), strict=True
    )
    arrays = {name: np.concatenate(parts).astype(kind, copy=False) for name, parts, kind in columns}
    starts = np.cumsum([1, *(len(each.ids) for each in found.values())])
    save_arrays(folder, arrays | {"keys": np.array(list(found), str), "starts": starts})
