"""Folders derived from users' files: built once per machine, then memory-mapped by every process."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

BUILD_DEADLINE_S = 3600  # how long to wait for another process that is building the same entry


def cache_root() -> Path:
    return Path(os.environ.get("GELA_CACHE") or platformdirs.user_cache_path("gela-nav"))


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills first if no process has yet.

    `repr(key)` must cover all that the content depends on, the layout's version included.
    """
    root = cache_root()
    folder = root / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"
    if folder.is_dir():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock"), timeout=BUILD_DEADLINE_S):
        if not folder.is_dir():
            scratch = folder.with_suffix(".partial")
            shutil.rmtree(scratch, ignore_errors=True)  # left by a killed builder
            scratch.mkdir()
            try:
                build(scratch)
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder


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
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def map_arrays(folder: Path) -> dict[str, np.ndarray]:
    """The arrays of `save_arrays`, read-only and shared between processes."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}
