"""A private Ray's own processes: clearing up if their owner is killed, and telling the owner if one of them is."""

import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_VITAL = ("raylet", "gcs_server")
_LOOK_EVERY_S = 0.1
_AFTER_A_KILL = 'doomed=$(cat); rm -rf -- "$1"; kill -s KILL $doomed'  # `cat` ends when the owner does


@contextmanager
def lifeline() -> Iterator[tuple[Path, Callable[[psutil.Process], None]]]:
    """A scratch folder, and a function that takes a process. Those go when the block ends or this process is killed."""
    doomed: list[psutil.Process] = []
    with (
        tempfile.TemporaryDirectory(prefix="gela-ray-") as home,
        subprocess.Popen(
            ["sh", "-c", _AFTER_A_KILL, "-", home],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        ) as watcher,
    ):

        def end_with_us(process: psutil.Process) -> None:
            doomed.append(process)
            print(process.pid, file=watcher.stdin, flush=True)

        try:
            yield Path(home), end_with_us
        finally:
            for process in doomed:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            watcher.kill()


@contextmanager
def watched(end_with_us: Callable[[psutil.Process], None]) -> Iterator[None]:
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
            raise ChildProcessError(f"Ray's {names[0]} has died. Check the memory, and the logs in /tmp/ray.") from None
        raise
    finally:
        ended.set()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_agent(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(word.endswith(("Agent", "agent.py", "agent/main.py")) for word in process.cmdline())
    return False
