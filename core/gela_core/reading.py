"""Reading users' files. Every reader comes through here, so all forgive the same things and have the same limits."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from gela_core.errors import InputError

T = TypeVar("T")
JSON_LIMIT_BYTES = 4 * 10**9  # PREVALENT's million instructions take under one
LINE_LIMIT = 16 * 10**6  # characters; a panorama of 2,048-wide features takes 400,000
_GZIP = b"\x1f\x8b"
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def stem_of(name: str, ending: str = ".json") -> str | None:
    """Returns a file's name without that ending (in any case, and with or without .gz), or None if it has another."""
    found = re.fullmatch(rf"(.+){re.escape(ending)}(\.gz)?", name, re.IGNORECASE)
    return found[1] if found else None


def files_by_stem(folder: Path, ending: str = ".json") -> dict[str, Path]:
    """Returns a folder's files with that ending, leaving out hidden ones. A file wins over its packed copy."""
    paths = sorted(folder.glob("[!.]*"), reverse=True)
    return dict(sorted({stem: path for path in paths if (stem := stem_of(path.name, ending))}.items()))


def file_of(folder: Path, stem: str, ending: str = ".json") -> Path:
    """Returns the folder's file with that stem and ending, or the path that it would have."""
    return files_by_stem(folder, ending).get(stem, folder / f"{stem}{ending}")


def read_bytes(path: Path, what: str, limit_bytes: float) -> bytes:
    """Returns a file's bytes without a byte-order mark. `what` names the kind of file in errors: "a result file"."""
    with _opened(path, what, limit_bytes) as file:
        content = io.BytesIO()
        while chunk := file.read(1 << 24):  # a small file may unpack to any size
            if content.tell() + content.write(chunk) > limit_bytes:
                raise _too_large(path, what, limit_bytes)
        return content.getvalue().removeprefix(codecs.BOM_UTF8)


def starts_with(path: Path, what: str, pattern: bytes) -> bool:
    """Whether a file begins so, after any white space. It tells a JSON array from JSON Lines."""
    with _opened(path, what, JSON_LIMIT_BYTES) as file:
        return bool(re.match(pattern, file.read(1 << 16).removeprefix(codecs.BOM_UTF8).lstrip()))


def text_lines(path: Path, what: str, limit_bytes: float, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Yield each line's number, from 1, and its text without the line end. `errors` is as for `open`."""
    with _opened(path, what, limit_bytes) as file, io.TextIOWrapper(file, "utf-8-sig", errors) as text:
        size = 0
        for number, line in enumerate(iter(lambda: text.readline(LINE_LIMIT + 1), ""), start=1):
            if len(line) > LINE_LIMIT:
                raise InputError(f"{path}, line {number}: over the limit of {LINE_LIMIT:,} characters. Is this {what}?")
            if (size := size + len(line)) > limit_bytes:
                raise _too_large(path, what, limit_bytes)
            yield number, line.removesuffix("\n")


def read_json(path: Path, schema: type[T], what: str, limit_bytes: float = JSON_LIMIT_BYTES) -> T:
    """Decode a file as `schema`, ignoring unknown keys."""
    content = read_bytes(path, what, limit_bytes)
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}. Check that this is {what}.") from None
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is not whole UTF-8 JSON: {_cause(error, content)}. Mend it, or get it again."
        ) from None


def read_records(path: Path, schema: type[T], what: str) -> Iterator[tuple[int, T]]:
    """Yield a JSON array's records, numbered from 1. They are decoded one by one, so a million fit."""
    return decode_records(path, enumerate(read_json(path, list[msgspec.Raw], what), start=1), schema, what)


def read_lines(path: Path, schema: type[T], what: str) -> Iterator[tuple[int, T]]:
    """Yield the records of a JSON Lines file, each with its line's number."""
    # Files that were joined end to end have a byte-order mark each.
    lines = (
        (number, line.removeprefix("\ufeff").encode()) for number, line in text_lines(path, what, JSON_LIMIT_BYTES)
    )
    return decode_records(path, (each for each in lines if each[1].strip()), schema, what, "line")


def decode_records(
    path: Path, records: Iterable[tuple[int, msgspec.Raw | bytes]], schema: type[T], what: str, unit: str = "record"
) -> Iterator[tuple[int, T]]:
    decoder = msgspec.json.Decoder(schema, strict=False)
    for number, raw in records:
        try:
            yield number, decoder.decode(raw)
        except _UNREADABLE as error:
            cause = _cause(error, bytes(raw))
            raise InputError(f"{path}, {unit} {number}: {cause}. Mend it, or check that this is {what}.") from None


def require_version(path: Path, what: str, found: object, latest: int) -> None:
    """Refuse a file of ours that has no version, or one from a later release."""
    if found is None:
        raise InputError(f"{path} is not a gela-nav {what}: it has no format version. Check the path.")
    if str(found) not in (known := list(map(str, range(1, latest + 1)))):
        read = f"1 to {latest}" if latest > 2 else " and ".join(known)
        raise InputError(f"{path} is a {what} of format version {found}; this release reads {read}. Upgrade gela-nav.")


class _Versioned(msgspec.Struct):
    version: int | str | None = None


def read_own(path: Path, schema: type[T], what: str, latest: int) -> T:
    """Reads a JSON file of ours. Its version is read first, since a later release's may have another layout."""
    require_version(path, what, read_json(path, _Versioned, f"a {what}").version, latest)
    return read_json(path, schema, f"a {what}")


@contextmanager
def _opened(path: Path, what: str, limit_bytes: float) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Opens a file for reading. A gzip file is unpacked, whatever its name."""
    try:
        with path.expanduser().open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit_bytes:
                raise _too_large(path, what, limit_bytes)
            plain = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            if plain.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InputError(f"{path} is UTF-16 text. Save it as UTF-8.")
            yield plain
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Get it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected {what} there; check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Expected {what} there; save it as UTF-8.") from None


def _too_large(path: Path, what: str, limit_bytes: float) -> InputError:
    return InputError(f"{path} is over the limit of {limit_bytes / 1e6:,.0f} MB for {what}. Divide it.")


def _cause(error: Exception, content: bytes) -> str:
    """Returns an error's message with the text at its place, which shows a NaN, a comment or a stray comma."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if b"\0" in content[:2] and content[:2].strip(b"\0"):
        return "it seems to be UTF-16"
    if not (found := re.search(r" \(byte (\d+)\)$", str(error))):
        return str(error)
    at = int(found[1])
    line, near = content.count(b"\n", 0, at) + 1, content[max(at - 15, 0) : at + 15].decode(errors="replace")
    return f"{str(error)[: found.start()]}{f' on line {line}' * (line > 1)}, near {near!r}"
