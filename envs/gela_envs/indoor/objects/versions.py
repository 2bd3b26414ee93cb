"""Telling REVERIE's two versions apart. Their annotation files have the same names, but their goals differ."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from gela_core.cache import cached
from gela_core.files import write_json
from gela_core.identity.digests import file_digest
from gela_core.reading import read_json, read_records

ANNOTATIONS = "a REVERIE annotation file"
_LAYOUT_VERSION = 1
# The official train, val_seen, val_unseen and test files, by `_digest` of their records' ids.
_OFFICIAL = {
    1: ("9bc7e5279a0565e4", "9776306b82360bf4", "4ed72abaeee9e1ce", "e0b23c3e6625d6f4"),
    2: ("18356f652f13964f", "1e986a9e2f874e53", "cfac1d104890fced", "889d3684ce4b32d3"),
}


class _VersionFields(msgspec.Struct):
    id: Any = None
    instructions_l: Any = None  # R2R's text of the path, which only version 1 has


def version_of(annotations: Path) -> int | None:
    """Return the version that an annotation file is of, or None if its content does not tell."""

    def keep(folder: Path) -> None:
        write_json(folder / "version.json", _read_version(annotations) or 0)

    folder = cached("reverie-version", (_LAYOUT_VERSION, file_digest(annotations)), keep)
    return read_json(folder / "version.json", int, "a cache entry") or None


def _read_version(annotations: Path) -> int | None:
    ids = set()
    for _, record in read_records(annotations, _VersionFields, ANNOTATIONS):
        if record.instructions_l is not None:
            return 1
        ids.add(str(record.id))
    digest = _digest(ids)
    return next((version for version, digests in _OFFICIAL.items() if digest in digests), None)


def _digest(ids: set[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:16]
