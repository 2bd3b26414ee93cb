"""Folders derived from users' files: built once per machine, then memory-mapped by every process.

All of it can be made again, so the entries that were used least recently go when the cache outgrows its limit.
"""

import fcntl
import hashlib
import logging
import math
import os
import shutil
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import platformdirs
from filelock import FileLock

from gela_core.errors import InputError
from gela_core.files import save_array, write_json, writing

BUILD_DEADLINE_S = 3600  # how long to wait for another process that is building the same entry
USUAL_LIMIT_GB = 20
# It lists each file's size and time when the entry was built. Its own time is that of the entry's last use, and
# a process that uses the entry holds a shared lock on it.
_CONTENTS = ".contents"
_MOST_HELD = 64  # entries in one process, since each takes a file descriptor

_held: dict[Path, BinaryIO] = {}  # the latest comes last
_holding = threading.Lock()


def cache_root() -> Path:
    return Path(os.environ.get("GELA_CACHE") or platformdirs.user_cache_path("gela-nav"))


def digest(value: object) -> str:
    """Returns a short name for all that `repr(value)` covers."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Returns the folder for `key`, which `build` fills first if no process has yet, or a file has since changed.

    `repr(key)` must cover all that the content depends on, the layout's version included.
    """
    root = cache_root()
    folder = root / f"{kind}-{digest(key)}"
    if _hold(folder) and _is_whole(folder):
        return folder
    limit_bytes = _limit_bytes()
    with writing(folder):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock"), timeout=BUILD_DEADLINE_S):
            if not _is_whole(folder):
                _build(folder, build)
            _hold(folder)
    if math.isfinite(limit_bytes):
        _trim(root, limit_bytes)
    return folder


def cache_folder(kind: str, key: object) -> Path:
    """Returns an entry that its caller fills as it goes, with files that can be made or fetched again."""
    return cached(kind, key, lambda _: None)


def name_in_cache(path: Path) -> str | None:
    """Returns a file's path within the cache if an entry holds it. That name tells what it was made from."""
    root = cache_root().absolute()
    if not path.absolute().is_relative_to(root):
        return None
    inner = path.absolute().relative_to(root)
    return inner.as_posix() if (root / inner.parts[0] / _CONTENTS).exists() else None


def save_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        save_array(folder / f"{name}.npy", array)


def map_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of `save_arrays`, read-only and shared between processes."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}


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
    status = path.stat()
    return status.st_size, status.st_mtime_ns


# The limit


def _limit_bytes() -> float:
    given = os.environ.get("GELA_CACHE_GB") or str(USUAL_LIMIT_GB)
    with suppress(ValueError):
        if float(given) >= 0:  # which NaN is not
            return float(given) * 1e9
    raise InputError(f"GELA_CACHE_GB is {given!r}. Set it to a number of gigabytes, such as {USUAL_LIMIT_GB}.")


def _hold(folder: Path) -> bool:
    """Marks an entry as in use by this process. Returns False if it is not there, or is being dropped."""
    try:
        file = (folder / _CONTENTS).open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return False
    with suppress(OSError):  # the cache may be read-only
        os.utime(file.fileno())
    with _holding:
        if earlier := _held.pop(folder, None):
            earlier.close()
        _held[folder] = file
        if len(_held) > _MOST_HELD:
            _held.pop(next(iter(_held))).close()
    return True


def _trim(root: Path, limit_bytes: float) -> None:
    """Drops the least recently used entries that no process holds. Nothing but an entry is ever deleted."""
    entries = []
    for marker in root.glob(f"*/{_CONTENTS}"):
        with suppress(OSError):  # another process is dropping it
            size = sum(path.stat().st_size for path in marker.parent.rglob("*"))
            entries.append((marker.stat().st_mtime_ns, size, marker.parent))
    total = sum(size for _, size, _ in entries)
    for _, size, folder in sorted(entries):
        if total <= limit_bytes:
            return
        with suppress(OSError):  # it is in use
            _drop(folder)
            total -= size


def _drop(folder: Path) -> None:
    with FileLock(folder.with_suffix(".lock"), timeout=0), (folder / _CONTENTS).open("r+b") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / _CONTENTS).unlink()
        shutil.rmtree(folder)
