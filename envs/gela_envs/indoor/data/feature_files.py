"""Files of view features: HAMT's HDF5, and MatterSim's TSV."""

import base64
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gela_core import InputError
from gela_core.files import replacing
from gela_core.reading import text_lines
from gela_envs.indoor.data.views import VIEWS

_VIT_WIDTH, _IMAGENET_CLASSES = 768, 1000  # HAMT's files can hold class logits after the features
_LOGITS = "logit_columns"  # an attribute of our HDF5 files, which says so for any width
_WORD_VECTORS = "word_vectors"  # another: the digest of the vectors that the features are sums of
NO_WORD_VECTORS = "none"  # its value if they are made of something else
_WIDEST = 65_536  # values a view; a compressed file could otherwise ask for any amount of memory


def write_features(
    path: Path,
    panoramas: Iterable[tuple[str, str, np.ndarray]],
    compress: bool = True,
    logit_columns: int = 0,
    word_vectors: str | None = None,
) -> None:
    """Write (scan, viewpoint, (36, width) values) in HAMT's HDF5 format. The last columns may be class logits.

    A file that has these values already keeps its bytes, by which the runs that were trained on it know it.
    """
    with replacing(path) as scratch:
        with _new_hdf5(scratch) as file:
            if logit_columns:
                file.attrs[_LOGITS] = logit_columns
            if word_vectors:
                file.attrs[_WORD_VECTORS] = word_vectors
            for scan, viewpoint, values in panoramas:
                storage = {"compression": "gzip", "chunks": values.shape} if compress else {}
                entry = file.create_dataset(f"{scan}_{viewpoint}", data=values, **storage)
                entry.attrs.update(scanId=scan, viewpointId=viewpoint)
        if h5py.is_hdf5(path) and _same_values(path, scratch):
            shutil.copyfile(path, scratch)


def _same_values(one: Path, other: Path) -> bool:
    with suppress(InputError, ValueError):  # it is damaged, or has more viewpoints or fewer
        pairs = zip(read_features(one), read_features(other), strict=True)
        return all(
            (key, logits) == (other_key, other_logits) and np.array_equal(values, other_values)
            for (key, values, logits), (other_key, other_values, other_logits) in pairs
        )
    return False


@contextmanager
def _new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Writes through a file of Python's, since HDF5's own gives an error for a full disk that says nothing of it."""
    try:
        with path.open("w+b") as raw, h5py.File(raw, "w") as file:
            yield file
    except SystemError as error:  # h5py goes on after a failed write, and Python 3.13 objects to that
        raise error.__cause__ or error from None


def read_features(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yields each viewpoint's key and values, and how many of the last columns are logits."""
    if not h5py.is_hdf5(path):
        yield from ((key, values, logit_columns(values.shape[1])) for key, values in _read_tsv(path))
        return
    for key, values, _, declared in hdf5_arrays(path):
        yield key, values, declared or logit_columns(values.shape[-1] if values.ndim else 0)


def declared_word_vectors(path: Path) -> str | None:
    """Returns the `word_vectors` that `write_features` was given. Another program's file does not say."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path, "r") as file:
        return file.attrs.get(_WORD_VECTORS)


def logit_columns(width: int) -> int:
    """Returns how many of the last columns are logits, in a file that does not say."""
    return _IMAGENET_CLASSES * (width == _VIT_WIDTH + _IMAGENET_CLASSES)


def hdf5_arrays(path: Path, attributes: bool = False) -> Iterator[tuple[str, np.ndarray, Any, int]]:
    """Yields each viewpoint's key, its values, its attributes if asked for, and how many logits the file declares."""
    try:
        with h5py.File(path, "r") as file:
            classes = int(file.attrs.get(_LOGITS, 0))
            for key, entry in file.items():
                if not isinstance(entry, h5py.Dataset) or entry.dtype.kind not in "fiu":
                    raise InputError(f"{path}: {key} is not an array of numbers. Give a feature file.")
                if (entry.size or 0) > VIEWS * _WIDEST:
                    raise InputError(f"{path}: {key} is over the limit of {_WIDEST:,} values a view. Give another.")
                yield key, np.asarray(entry[()], np.float32), dict(entry.attrs) if attributes else {}, classes
    except (OSError, RuntimeError, KeyError, UnicodeDecodeError) as error:  # h5py has no error of its own
        raise InputError(f"{path} is a damaged HDF5 file ({error}). Download or make it again.") from None


def _read_tsv(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    # It is read a line at a time, so it may have any size. A byte that is not UTF-8 fails where its line is known.
    for number, line in text_lines(path, "an HDF5 or TSV file of features", math.inf, "replace"):
        fields = [field.strip(' "') for field in line.strip().split("\t")]
        if fields[0] in ("", "scanId"):
            continue
        try:
            scan, viewpoint, _width, _height, _vfov, encoded = fields
            values = np.frombuffer(base64.b64decode(encoded, validate=True), "<f4").reshape(VIEWS, -1)
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected 6 tab-separated fields, the last being 36 views "
                "of float32 in base64. The file is not HDF5 either; download or make it again."
            ) from None
        yield f"{scan}_{viewpoint}", values
