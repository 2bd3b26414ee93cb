"""Reading users' JSON files with errors that name the record, and writing files whole or not at all."""

import codecs
import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from gela_sim_bridge import InputError

T = TypeVar("T")
LOCK = ".lock"


def read_json(path: Path, schema: type[T], what: str) -> T:
    """Decode a file as `schema`, ignoring unknown keys. `what` says what it should be: "a result file"."""
    try:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        return msgspec.json.decode(content, type=schema, strict=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected {what} there; check the path.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Check that this is {what}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not whole UTF-8 JSON ({error}). Download or save it again.") from None


def read_records(path: Path, schema: type[T], what: str) -> Iterator[tuple[int, T]]:
    """Yield a JSON array's records, numbered from 1. They are decoded one by one, so a million fit."""
    return decode_records(path, enumerate(read_json(path, list[msgspec.Raw], what), start=1), schema, what)


def read_lines(path: Path, schema: type[T], what: str) -> Iterator[tuple[int, T]]:
    """Yield the records of a JSON Lines file, each with its line's number."""
    try:
        with path.open("rb") as file:
            lines = enumerate((line.removeprefix(codecs.BOM_UTF8) for line in file), start=1)
            yield from decode_records(path, (each for each in lines if each[1].strip()), schema, what, "line")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected {what} there; check the path.") from None


def decode_records(
    path: Path, records: Iterable[tuple[int, msgspec.Raw | bytes]], schema: type[T], what: str, unit: str = "record"
) -> Iterator[tuple[int, T]]:
    decoder = msgspec.json.Decoder(schema, strict=False)
    for number, raw in records:
        try:
            yield number, decoder.decode(raw)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path}, {unit} {number}: {error}. Mend it, or check that this is {what}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success. A crash or a full disk leaves the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(f"Cannot write {path}: {error.strerror}. Earlier files are whole; free some space.") from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int = -1) -> None:
    """Write atomically; compact unless an indent is given."""
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")


def write_lines(path: Path, records: Iterable[object]) -> None:
    """Write JSON Lines atomically."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines(msgspec.json.encode(record) + b"\n" for record in records)


def require_version(path: Path, what: str, found: object, supported: int) -> None:
    """Refuse a file of ours that has no version, or one from a later release."""
    if found is None:
        raise InputError(f"{path} is not a gela-nav {what}: it has no format version. Check the path.")
    if str(found) != str(supported):
        raise InputError(
            f"{path} is a {what} of format version {found}; this release reads {supported}. Upgrade gela-nav."
        )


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
