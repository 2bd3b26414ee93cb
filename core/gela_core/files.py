"""Writing files whole or not at all, and never over someone's work."""

import errno
import gzip
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from gela_core import InputError

LOCK = ".lock"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The system's error for a failed write names no file. Within this block it names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
            raise
        advice = "check the disk" if error.errno in (errno.EROFS, errno.EIO) else "free some space"
        raise OSError(f"Cannot write {path}: {error.strerror}. Earlier files are whole; {advice}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success. A crash or a full disk leaves the old file."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int = -1) -> None:
    """Write atomically; compact unless an indent is given."""
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")


def write_lines(path: Path, records: Iterable[object]) -> None:
    """Write JSON Lines atomically; packed, if the name ends in .gz."""
    with replacing(path) as scratch, (gzip.open if path.suffix == ".gz" else open)(scratch, "wb") as file:
        file.writelines(msgspec.json.encode(record) + b"\n" for record in records)


def append_line(path: Path, record: object) -> None:
    """Appends one record to a JSON Lines file."""
    with writing(path), path.open("ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")


def save_array(path: Path, array: np.ndarray) -> None:
    """Writes a .npy file through Python, because numpy's own writing loses the reason that a write failed."""
    with path.open("wb") as file:
        np.lib.format.write_array(SimpleNamespace(write=file.write), np.asanyarray(array), allow_pickle=False)


def absolute(path: str | Path) -> str:
    """Returns the path in a form that means the same from any folder."""
    return str(Path(path).expanduser().absolute())


def data_root() -> Path:
    """Returns the folder for work that exists nowhere else yet. Unlike the cache, it is not safe to delete."""
    return platformdirs.user_data_path("gela-nav")


def require_writable(path: Path) -> None:
    """Find out before the work, not after it, that its output cannot be saved."""
    if path.parts and path.parts[0].endswith(":"):  # what is left of a URI
        raise InputError(f"Cannot write {path}: this must be a local file, not a URI.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}. Name a file in a folder that you may write to.")


def require_new(path: Path) -> None:
    if path.exists():  # it might be published labels, or a day's work
        raise InputError(f"{path} already exists. Choose another --out.")
    require_writable(path)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Hold a folder against our other processes, which would overwrite this one's work."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Stop it first.") from None
    with lock:
        yield
