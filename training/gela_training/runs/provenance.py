"""What a run was made with: the version, the command, and the hashes of its data and features."""

import logging
import platform
import shlex
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path

import msgspec

from gela_core.cache import file_hash
from gela_core.files import absolute, write_json
from gela_core.reading import read_own

VERSION = 1
_PACKAGES = ("gela-nav", "torch", "numpy")


class Start(msgspec.Struct):
    time: datetime
    command: str
    versions: dict[str, str]
    files: dict[str, str]  # SHA-256, by path


class _Record(msgspec.Struct):
    version: int
    starts: list[Start]  # the first, and each resumption


def record_start(path: Path, files: Iterable[Path], command: str | None) -> None:
    """`command` is by default the one that started Python."""
    files = list(files)
    for changed in changed_files(path, files):
        logging.getLogger(__name__).warning("%s has changed since this run last read it.", changed)
    start = Start(
        datetime.now(UTC).replace(microsecond=0),
        command or shlex.join(sys.orig_argv).encode(errors="replace").decode(),
        {name: each.version for name in _PACKAGES for each in islice(distributions(name=name), 1)}
        | {"python": platform.python_version()},
        {absolute(each): file_hash(each) for each in files},
    )
    write_json(path, _Record(VERSION, [*read_starts(path), start]), indent=2)


def read_starts(path: Path) -> list[Start]:
    """A run from before these records has none."""
    return read_own(path, _Record, "run's provenance", VERSION).starts if path.exists() else []


def changed_files(path: Path, among: Iterable[Path] | None = None) -> list[Path]:
    """The files that the run has read, and that are still there but no longer as it last found them."""
    known = {name: digest for start in read_starts(path) for name, digest in start.files.items()}
    files = (Path(name) for name in (known if among is None else dict.fromkeys(map(absolute, among))) if name in known)
    return [each for each in files if each.is_file() and file_hash(each) != known[str(each)]]
