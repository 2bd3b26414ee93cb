"""Temporary folders that only their user can enter, and that do not pile up when their owners are killed."""

import fcntl
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gela_core.signals import uninterrupted

_PREFIX = "gela-tmp-"
_LOCK = "lock"  # the owner holds it, and the system lets go of it however the owner ends
_SETTLED_S = 3600  # a folder with no lock is either being made, or is what a dying process wrote after its removal
# A socket's path has at most 103 bytes on macOS and 107 on Linux. Ray adds 68 to a folder, whose own name takes 18.
_LONGEST_RAY_PARENT = 21


@contextmanager
def private_folder(parent: str | None = None) -> Iterator[Path]:
    """Yields a new folder, which goes when the block ends. Those that killed processes left beside it go first."""
    parent = parent or tempfile.gettempdir()
    for earlier in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another process has just removed it
            _remove_if_abandoned(earlier)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    unlocked = folder / f"{_LOCK}.new"
    with unlocked.open("w") as lock:
        try:
            with suppress(OSError):  # where files cannot be locked, nobody takes the folder for abandoned either
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            unlocked.rename(folder / _LOCK)
            yield folder
        finally:
            with uninterrupted():
                shutil.rmtree(folder, ignore_errors=True)


def parent_for_ray() -> str:
    """Returns the user's temporary folder, or /tmp if Ray could not work in that one."""
    chosen = str(Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute())
    fits_sockets = len(os.fsencode(chosen)) <= _LONGEST_RAY_PARENT
    needs_no_quotes = shlex.quote(chosen) == chosen  # Ray gives it to a shell as it is
    if not (fits_sockets and needs_no_quotes):
        return "/tmp"
    Path(chosen).mkdir(parents=True, exist_ok=True)
    return chosen


def _remove_if_abandoned(folder: Path) -> None:
    status = folder.lstat()
    if folder.is_symlink() or status.st_uid != os.getuid():
        return
    if (folder / _LOCK).exists():
        with (folder / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    elif time.time() - status.st_mtime > _SETTLED_S:
        shutil.rmtree(folder)
