"""View features, converted once from their file into a table that a machine's processes share."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import numpy as np
from numba import njit

from gela_core import InputError
from gela_core.cache import cached, map_arrays, save_arrays
from gela_core.identity.digests import digests_of, file_digest
from gela_envs.contracts.world import Shared
from gela_envs.indoor.data.feature_files import read_features
from gela_envs.indoor.data.views import VIEWS

_LAYOUT_VERSION = 1

# The paper's names for EnvEdit's files, which are looked for beside the base file.
EDITED_FILES = {"st": "CLIP-ViT-B-16-views-st-samefilter.hdf5", "smo": "CLIP-ViT-B-16-views-spade-mask-original.hdf5"}


class FeatureTable(Shared):
    """The panoramas of a base file and, optionally, of a second file to mix with it.

    Rows are numbered through both files, so a row number also tells which file was drawn.
    """

    def __init__(self, base: str | Path, second: str | Path | None = None) -> None:
        self.paths = [Path(base).expanduser()]
        if second is not None:
            named = EDITED_FILES.get(str(second))
            self.paths.append(self.paths[0].with_name(named) if named else Path(second).expanduser())
        self._keys, self._values, self._means = zip(*map(_open, self.paths), strict=True)
        self.reopening = type(self), tuple(path.absolute() for path in self.paths)
        self.digests = sum(map(digests_of, self.paths), ())
        self.width: int = self._values[0].shape[2]
        if self._values[-1].shape[2] != self.width:
            raise InputError(
                f"{self.paths[1]} has {self._values[-1].shape[2]} values a view, but {self.paths[0]} has "
                f"{self.width}. Mix files from the same encoder."
            )

    def __len__(self) -> int:
        return sum(map(len, self._keys))

    def __eq__(self, other: object) -> bool:
        """Compares the files' content, so that worlds that read the same features can share one copy on a GPU."""
        return isinstance(other, FeatureTable) and self.digests == other.digests

    def __hash__(self) -> int:
        return hash(self.digests)

    @cached_property
    def logits(self) -> np.ndarray:
        """The base file's class logits, as (rows, 36, classes). It may have none, and only MRC reads them."""
        path, rows = self.paths[0], len(self._keys[0])
        key = _LAYOUT_VERSION, file_digest(path)
        table = cached("logits", key, lambda folder: _copy_logits(path, self.width, folder))
        if not (table / "logits.f16").stat().st_size:
            return np.zeros((rows, VIEWS, 0), np.float16)
        return np.asarray(np.memmap(table / "logits.f16", np.float16, "r")).reshape(rows, VIEWS, -1)

    def rows(self, keys: Sequence[str]) -> np.ndarray:
        """Returns (files, keys): the row of each "{scan}_{viewpoint}" in each file."""
        found, first_row = [], 0
        for path, stored in zip(self.paths, self._keys, strict=True):
            rows = {key: row for row, key in enumerate(stored.tolist(), start=first_row)}
            if missing := [key for key in keys if key not in rows]:
                raise InputError(
                    f"{path} has no features for viewpoint {missing[0]} ({len(missing)} missing in all). "
                    "Use a file that covers every scan of the split."
                )
            found.append([rows[key] for key in keys])
            first_row += len(stored)
        return np.array(found)

    def panoramas(self, rows: np.ndarray) -> np.ndarray:
        """Returns the features of whole panoramas, as (len(rows), 36, width)."""
        if len(self._values) == 1 and isinstance(rows, np.ndarray) and rows.ndim == 1 and len(rows) >= 4:
            taken = np.empty((len(rows), VIEWS, self.width), np.float32)
            _take_by_fours(self._values[0], rows, taken)
            return taken
        return self._take(rows, self._values)

    def views(self, rows: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Returns (len(rows), width): one view of each panorama."""
        return self._take(rows * VIEWS + views, [values.reshape(-1, self.width) for values in self._values])

    def means(self, rows: np.ndarray) -> np.ndarray:
        """Returns (len(rows), width): the mean of each panorama's views."""
        return self._take(rows, self._means)

    @staticmethod
    def _take(indices: np.ndarray, files: Sequence[np.ndarray]) -> np.ndarray:
        if len(files) == 1:
            return files[0].take(indices, axis=0)
        base, second = files
        taken, in_base = np.empty((len(indices), *base.shape[1:]), np.float32), indices < len(base)
        taken[in_base], taken[~in_base] = base[indices[in_base]], second[indices[~in_base] - len(base)]
        return taken


@njit(cache=True)
def _take_by_fours(values: np.ndarray, rows: np.ndarray, taken: np.ndarray) -> None:
    """Copies rows into `taken` four at a time, since memory serves four streams faster than one."""
    for row in rows:
        if not -len(values) <= row < len(values):
            raise IndexError("The features have no row of that number.")
    source, target = values.reshape(len(values), -1), taken.reshape(len(rows), -1)
    for first in range(0, len(rows), 4):
        at = min(first, len(rows) - 4)
        a, b, c, d = source[rows[at]], source[rows[at + 1]], source[rows[at + 2]], source[rows[at + 3]]
        to_a, to_b, to_c, to_d = target[at], target[at + 1], target[at + 2], target[at + 3]
        for place in range(len(a)):
            to_a[place], to_b[place], to_c[place], to_d[place] = a[place], b[place], c[place], d[place]


def _open(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path}: no such feature file. Give an HDF5 or TSV file; see docs/data.md.")
    folder = cached("features", (_LAYOUT_VERSION, file_digest(path)), lambda folder: _convert(path, folder))
    arrays, values = map_arrays(folder), np.asarray(np.memmap(folder / "values.f32", np.float32, "r"))
    return arrays["keys"], values.reshape(len(arrays["keys"]), VIEWS, -1), arrays["means"]


def _convert(path: Path, folder: Path) -> None:
    means: dict[str, np.ndarray] = {}
    width = None
    with (folder / "values.f32").open("wb") as table:
        for key, values, classes in read_features(path):
            width = width or (values.shape[-1] if values.ndim else None)
            if values.shape != (VIEWS, width):
                raise InputError(
                    f"{path}: {key} has shape {values.shape}, not ({VIEWS}, {width}). "
                    "Every viewpoint needs 36 views of one width; make the file again."
                )
            if key in means or not np.isfinite(values).all():
                fault = "is listed twice" if key in means else "holds NaN or infinity"
                raise InputError(f"{path}: {key} {fault}. Make the file again.")
            features = values[:, : -classes or None]
            means[key] = features.mean(axis=0)
            table.write(features.tobytes())
    if not means:
        raise InputError(f"{path} holds no features. Give an HDF5 or TSV file; see docs/data.md.")
    save_arrays(folder, {"keys": np.array(list(means)), "means": np.array(list(means.values()))})


def _copy_logits(path: Path, width: int, folder: Path) -> None:
    with (folder / "logits.f16").open("wb") as table:
        for _, values, _ in takewhile(lambda entry: entry[2], read_features(path)):
            table.write(values[:, width:].astype(np.float16).tobytes())
