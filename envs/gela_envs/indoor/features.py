"""View features: HDF5 and TSV files, converted once into a table that a machine's processes share."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import h5py
import numpy as np

from gela_envs.cache import cached, map_arrays, save_arrays, stamps
from gela_envs.files import replacing
from gela_envs.indoor.views import VIEWS
from gela_sim_bridge import InputError

_LAYOUT_VERSION = 1
_VIT_WIDTH, _IMAGENET_CLASSES = 768, 1000  # HAMT's files can hold class logits after the features
_LOGITS = "logit_columns"  # an attribute of our HDF5 files, which says so for any width
_TSV_FIELDS = 6

# The paper's names for EnvEdit's files, which are looked for beside the base file.
EDITED_FILES = {"st": "CLIP-ViT-B-16-views-st-samefilter.hdf5", "smo": "CLIP-ViT-B-16-views-spade-mask-original.hdf5"}


class FeatureTable:
    """The panoramas of a base file and, optionally, of a second file to mix with it.

    Rows are numbered through both files, so a row number also tells which file was drawn.
    """

    def __init__(self, base: str | Path, second: str | Path | None = None) -> None:
        self.paths = [Path(base).expanduser()]
        if second is not None:
            named = EDITED_FILES.get(str(second))
            self.paths.append(self.paths[0].with_name(named) if named else Path(second).expanduser())
        self._keys, self._values, self._means = zip(*map(_open, self.paths), strict=True)
        self._stamps = tuple(stamps(self.paths))
        self.width: int = self._values[0].shape[2]
        if self._values[-1].shape[2] != self.width:
            raise InputError(
                f"{self.paths[1]} has {self._values[-1].shape[2]} values a view, but {self.paths[0]} has "
                f"{self.width}. Mix files from the same encoder."
            )

    def __len__(self) -> int:
        return sum(map(len, self._keys))

    def __eq__(self, other: object) -> bool:
        """Worlds that open the same files can share one copy on a GPU."""
        return isinstance(other, FeatureTable) and self._stamps == other._stamps

    def __hash__(self) -> int:
        return hash(self._stamps)

    @cached_property
    def logits(self) -> np.ndarray:
        """(rows, 36, classes) of the base file, which may have no classes. Only MRC reads them."""
        path, rows = self.paths[0], len(self._keys[0])
        table = cached(
            "logits", (_LAYOUT_VERSION, stamps([path])), lambda folder: _copy_logits(path, self.width, folder)
        )
        if not (table / "logits.f16").stat().st_size:
            return np.zeros((rows, VIEWS, 0), np.float16)
        return np.asarray(np.memmap(table / "logits.f16", np.float16, "r")).reshape(rows, VIEWS, -1)

    def rows(self, keys: Sequence[str]) -> np.ndarray:
        """(files, keys): where each "{scan}_{viewpoint}" is in each file."""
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
        """(len(rows), 36, width)."""
        return self._take(rows, self._values)

    def views(self, rows: np.ndarray, views: np.ndarray) -> np.ndarray:
        """(len(rows), width): one view of each panorama."""
        return self._take(rows * VIEWS + views, [values.reshape(-1, self.width) for values in self._values])

    def means(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width): the mean of each panorama's views."""
        return self._take(rows, self._means)

    @staticmethod
    def _take(indices: np.ndarray, files: Sequence[np.ndarray]) -> np.ndarray:
        if len(files) == 1:
            return files[0].take(indices, axis=0)
        base, second = files
        taken, in_base = np.empty((len(indices), *base.shape[1:]), np.float32), indices < len(base)
        taken[in_base], taken[~in_base] = base[indices[in_base]], second[indices[~in_base] - len(base)]
        return taken


def write_features(
    path: Path, panoramas: Iterable[tuple[str, str, np.ndarray]], compress: bool = True, logit_columns: int = 0
) -> None:
    """Write (scan, viewpoint, (36, width) values) in HAMT's HDF5 format. The last columns may be class logits."""
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        if logit_columns:
            file.attrs[_LOGITS] = logit_columns
        for scan, viewpoint, values in panoramas:
            storage = {"compression": "gzip", "chunks": values.shape} if compress else {}
            entry = file.create_dataset(f"{scan}_{viewpoint}", data=values, **storage)
            entry.attrs.update(scanId=scan, viewpointId=viewpoint)


def _open(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path}: no such feature file. Give an HDF5 or TSV file; see docs/data.md.")
    folder = cached("features", (_LAYOUT_VERSION, stamps([path])), lambda folder: _convert(path, folder))
    arrays, values = map_arrays(folder), np.asarray(np.memmap(folder / "values.f32", np.float32, "r"))
    return arrays["keys"], values.reshape(len(arrays["keys"]), VIEWS, -1), arrays["means"]


def _convert(path: Path, folder: Path) -> None:
    means: dict[str, np.ndarray] = {}
    width = None
    with (folder / "values.f32").open("wb") as table:
        for key, values, classes in _read(path):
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
        for _, values, _ in takewhile(lambda entry: entry[2], _read(path)):
            table.write(values[:, width:].astype(np.float16).tobytes())


def _read(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Each viewpoint's key and values, and how many of the last columns are logits."""
    for key, values, declared in _read_hdf5(path) if h5py.is_hdf5(path) else _read_tsv(path):
        like_hamts = values.shape[-1:] == (_VIT_WIDTH + _IMAGENET_CLASSES,)
        yield key, values, declared or _IMAGENET_CLASSES * like_hamts


def _read_hdf5(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    try:
        with h5py.File(path, "r") as file:
            classes = int(file.attrs.get(_LOGITS, 0))
            for key, entry in file.items():
                if not isinstance(entry, h5py.Dataset) or entry.dtype.kind not in "fiu":
                    raise InputError(f"{path}: {key} is not an array of numbers. Give a view-feature file.")
                yield key, np.asarray(entry[()], np.float32), classes
    except OSError as error:
        raise InputError(f"{path} is a damaged HDF5 file ({error}). Download or make it again.") from None


def _read_tsv(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    # A byte that is not UTF-8 fails below, where the line's number is known.
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            fields = line.strip().split("\t")
            if fields[0] in ("", "scanId"):
                continue
            try:
                scan, viewpoint, _width, _height, _vfov, encoded = fields
                values = np.frombuffer(base64.b64decode(encoded, validate=True), "<f4").reshape(VIEWS, -1)
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected {_TSV_FIELDS} tab-separated fields, the last being 36 views "
                    "of float32 in base64. The file is not HDF5 either; download or make it again."
                ) from None
            yield f"{scan}_{viewpoint}", values, 0
