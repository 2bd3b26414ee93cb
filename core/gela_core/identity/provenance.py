"""What a run was made with: the version, the command, the digests of its inputs, and where it was."""

import platform
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import distributions
from itertools import islice
from os.path import normpath, relpath
from pathlib import Path

import msgspec

from gela_core.errors import InputError
from gela_core.files import absolute, write_json
from gela_core.identity.digests import Inputs, file_digest
from gela_core.reading import read_own
from gela_core.run_files import PROVENANCE

VERSION = 2
_PACKAGES = ("gela-nav", "torch", "numpy")


class Start(msgspec.Struct):
    time: datetime
    command: str
    versions: dict[str, str]
    files: dict[str, str]  # SHA-256, by path
    inputs: Inputs = {}  # from version 2, as is the next
    folder: str = ""  # where the run was, if it is local


class _ProvenanceFile(msgspec.Struct):
    version: int
    starts: list[Start]  # the first, and each resumption


def record_start(path: Path, files: Iterable[Path], inputs: Inputs, command: str | None, folder: str) -> None:
    """Adds this start to a run's record. By default, `command` is the one that started Python."""
    start = Start(
        datetime.now(UTC).replace(microsecond=0),
        command or shlex.join(sys.orig_argv).encode(errors="replace").decode(),
        {name: each.version for name in _PACKAGES for each in islice(distributions(name=name), 1)}
        | {"python": platform.python_version()},
        {absolute(each): file_digest(each) for each in files},
        inputs,
        folder,
    )
    write_json(path, _ProvenanceFile(VERSION, [*read_starts(path), start]), indent=2)


def read_starts(path: Path | None) -> list[Start]:
    """Returns a run's starts, or none if the run has no record of them."""
    return read_own(path, _ProvenanceFile, "run's provenance", VERSION).starts if path and path.exists() else []


def file_role(path: Path) -> str:
    """Returns the role of a file whose name says what it holds, such as a building's graph."""
    return f"file {path.name}"


def latest_inputs(path: Path | None, roles: Iterable[str]) -> Inputs:
    """Returns what the run read when it last started.

    Version 1 lists only files. It does not say which were the episodes or the features, so any may fill such `roles`.
    """
    if not (starts := read_starts(path)):
        return {}
    if starts[-1].inputs:
        return starts[-1].inputs
    by_name = defaultdict[str, tuple[str, ...]](tuple)
    for name, digest in starts[-1].files.items():
        in_cache = re.findall(r"[\w-]+-[0-9a-f]{20}/.*", name)
        by_name[file_role(Path(name))] += (digest, *in_cache)
    every = tuple(digest for digests in by_name.values() for digest in digests)
    return by_name | {role: every for role in roles if role.endswith(("episodes", "features"))}


class MovedFiles:
    """Finds the files that have moved along with a run, and so are at the same relative paths as before."""

    def __init__(self, run: Path) -> None:
        self._run = run.absolute()

    def of(self, path: str) -> str:
        """Returns where a file or folder is now. If both places are filled, the run's digests tell which is its own."""
        for start in self._starts_elsewhere if Path(path).is_absolute() else ():
            beside = Path(normpath(self._run / relpath(path, start.folder)))
            if beside.exists() and (not Path(path).exists() or _holds(beside, Path(path), start)):
                return str(beside)
        return path

    @cached_property
    def _starts_elsewhere(self) -> list[Start]:
        with suppress(InputError):  # a run is scored without its provenance
            starts = reversed(read_starts(self._run / PROVENANCE))
            return [each for each in starts if each.folder not in ("", str(self._run))]
        return []


def _holds(place: Path, earlier: Path, start: Start) -> bool:
    """Tells whether a place has the files that a run read at an earlier one."""
    files = {Path(name): digest for name, digest in start.files.items()}
    moved = {place / path.relative_to(earlier): files[path] for path in files if path.is_relative_to(earlier)}
    return bool(moved) and all(path.is_file() and file_digest(path) == digest for path, digest in moved.items())
