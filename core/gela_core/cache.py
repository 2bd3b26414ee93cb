"""Folders derived from users' files: built once per machine, then memory-mapped by every process."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec
import numpy as np
import platformdirs
from filelock import FileLock

from gela_core.files import save_array, write_json, writing

BUILD_DEADLINE_S = 3600  # how long to wait for another process that is building the same entry
_CONTENTS = ".contents"  # each file's size and time when the entry was built


def cache_root() -> Path:
    return Path(os.environ.get("GELA_CACHE") or platformdirs.user_cache_path("gela-nav"))


def digest(value: object) -> str:
    """A name for a file, from all that `repr(value)` covers."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills first if no process has yet, or a file has since changed.

    `repr(key)` must cover all that the content depends on, the layout's version included.
    """
    root = cache_root()
    folder = root / f"{kind}-{digest(key)}"
    if _is_whole(folder):
        return folder
    with writing(folder):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock"), timeout=BUILD_DEADLINE_S):
            if not _is_whole(folder):
                _build(folder, build)
    return folder


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    scratch = folder.with_suffix(".partial")
    if (folder / _CONTENTS).exists():
        logging.getLogger(__name__).warning("The cache's %s has been damaged, so it is made again.", folder)
    for earlier in (folder, scratch):  # the second is left by a killed builder
        shutil.rmtree(earlier, ignore_errors=True)
    scratch.mkdir()
    try:
        build(scratch)
        files = (path for path in scratch.rglob("*") if path.is_file())
        write_json(scratch / _CONTENTS, {str(path.relative_to(scratch)): _mark(path) for path in files})
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    try:
        contents = msgspec.json.decode((folder / _CONTENTS).read_bytes(), type=dict[str, tuple[int, int]])
        return all(_mark(folder / name) == mark for name, mark in contents.items())
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return False


def _mark(path: Path) -> tuple[int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """A cache key that changes when any of the files does, even by a copy that keeps its times."""
    statuses = ((path.absolute(), path.stat()) for path in paths)
    return [(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses]


def file_hash(path: Path) -> str:
    """Its SHA-256. A large file is read once, until it changes."""

    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def keep(folder: Path) -> None:
        (folder / "sha256").write_text(digest())

    return digest() if path.stat().st_size < 50e6 else (cached("hash", stamps([path]), keep) / "sha256").read_text()


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        save_array(folder / f"{name}.npy", array)


def map_arrays(folder: Path) -> dict[str, np.ndarray]:
    """The arrays of `save_arrays`, read-only and shared between processes."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}
