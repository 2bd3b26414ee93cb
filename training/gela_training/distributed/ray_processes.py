"""A private Ray's folders and processes: clearing up if their owner is killed, and telling it if one of them is."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from gela_core.signals import uninterrupted

_VITAL = ("raylet", "gcs_server")
_LOOK_EVERY_S = 0.1
_LAST_WORDS = 300  # characters
# `cat` ends when the owner does. Ray's workers outlive it by a moment, and may write to the folder again meanwhile.
_AFTER_A_KILL = 'kill -s KILL $(cat); for pause in 0 2 8; do sleep $pause; rm -rf -- "$1"; done'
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


@contextmanager
def lifeline() -> Iterator[tuple[Path, Callable[[psutil.Process], None]]]:
    """Yields a private folder, and a function that takes a process. Both go with the block, even after a kill."""
    with ExitStack() as held:
        home = held.enter_context(private_folder(parent_for_ray()))
        watcher = held.enter_context(
            subprocess.Popen(
                ["sh", "-c", _AFTER_A_KILL, "-", home],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        )
        held.callback(watcher.kill)

        def end_with_us(process: psutil.Process) -> None:
            held.callback(_kill, process)
            print(process.pid, file=watcher.stdin, flush=True)

        yield home, end_with_us


def _kill(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.kill()


@contextmanager
def watched(home: Path, end_with_us: Callable[[psutil.Process], None]) -> Iterator[None]:
    """If Ray loses a process that it cannot do without, the block is interrupted, and ends in a `ChildProcessError`.

    Left alone, Ray would end this process without warning, and with nothing saved.
    """
    vital = {child: child.name() for child in psutil.Process().children() if child.name() in _VITAL}
    for agent in (child for each in vital for child in each.children() if _is_agent(child)):
        end_with_us(agent)  # it would outlive a killed owner or GCS by a minute, trying to report that
    ended, owner = threading.Event(), threading.current_thread()

    def dead() -> list[str]:
        return [name for process, name in vital.items() if not _is_alive(process)]

    def watch() -> None:
        while not ended.wait(_LOOK_EVERY_S):
            if dead() and owner is threading.main_thread():
                signal.pthread_kill(owner.ident or 0, signal.SIGTERM)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if names := dead():
            last_words = _last_words(home, names[0])
            raise ChildProcessError(f"Ray's {names[0]} has died{last_words}. Check the memory.") from None
        raise
    finally:
        ended.set()
        for process in vital:
            with suppress(psutil.Error):
                for worker in process.children():  # one that is still starting would make the folder again
                    end_with_us(worker)


def _last_words(home: Path, name: str) -> str:
    """Returns a clause with the end of that process's errors, since its log goes with the folder."""
    with suppress(OSError):
        errors = (home / "ray" / "session_latest" / "logs" / f"{name}.err").read_text(errors="replace").strip()
        if errors:
            return f", after writing {errors[-_LAST_WORDS:]!r}"
    return ""


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_agent(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(word.endswith(("Agent", "agent.py", "agent/main.py")) for word in process.cmdline())
    return False
