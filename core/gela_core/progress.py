"""How far a long job has come, on standard error: a bar on a terminal, and a line each half minute in a file."""

import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

T = TypeVar("T")
LINE_EVERY_S = 30.0
_bars: list["Bar"] = []  # those that are open, the innermost last
_beating: list[threading.Event] = []  # what ends the one thread that prints lines


class Bar:
    def __init__(self, what: str, total: int | None, done: int) -> None:
        self.what, self.total, self.done, self.note = what, total, done, ""
        self._began, self._done_before = time.monotonic(), done
        self._paced_from = 0.0, done
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        name, state = (
            TextColumn(text, markup=False, table_column=Column(no_wrap=True))
            for text in ("{task.description}", "{task.fields[bar].state}")
        )
        hidden = not self._console.is_terminal
        self.display = Progress(
            name, BarColumn(20), state, console=self._console, transient=True, disable=hidden, refresh_per_second=2
        )
        self._task = self.display.add_task(what, total=total, completed=done, bar=self)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def state(self) -> str:
        """Returns the bar as text. The time left goes by the mean pace after the first step, which is often slow."""
        since_s, before = self._paced_from if self.done > self._paced_from[1] else (0.0, self._done_before)
        pace_s = (self.elapsed_s - since_s) / max(self.done - before, 1)
        left = f"{clock(pace_s * (self.total - self.done))} left" if self.total and self.done > before else ""
        count = f"{self.done:,}/{self.total:,}" if self.total else f"{self.done:,}" * bool(self.done)
        return "  ".join(filter(None, [count, self.note, f"{clock(self.elapsed_s)} gone", left]))

    def update(self, done: int, what: str | None = None, note: str = "") -> None:
        if self.done == self._done_before:
            self._paced_from = self.elapsed_s, done
        self.done, self.what, self.note = done, what or self.what, note
        self.display.update(self._task, description=self.what, completed=done)

    def say(self, message: str) -> None:
        self._console.print(message)


@contextmanager
def progress_bar(what: str, total: int | None, done: int = 0) -> Iterator[Bar]:
    """Yields a bar that leaves nothing on a terminal. Until it ends, it hides the bar that was open."""
    for outer in _bars[-1:]:
        outer.display.stop()
    _bars.append(bar := Bar(what, total, done))
    try:
        with heartbeat(what), bar.display:
            yield bar
    finally:
        _bars.remove(bar)
        for outer in _bars[-1:]:
            outer.display.start()


def tracked(items: Iterable[T], what: str, total: int | None = None, done: int = 0) -> Generator[T, None, None]:
    with progress_bar(what, total or length_hint(items) or None, done) as bar:
        for item in items:
            bar.update(bar.done + 1)
            yield item


@contextmanager
def heartbeat(what: str) -> Iterator[None]:
    """Unless standard error is a terminal, keep printing the latest bar's state, or else that `what` goes on."""
    if _beating or Console(stderr=True).is_terminal:
        yield
        return
    _beating.append(ended := threading.Event())
    threading.Thread(target=_beat, args=(what, ended), daemon=True).start()
    try:
        yield
    finally:
        _beating.pop().set()


def end_heartbeat() -> None:
    """Stops the heartbeat's lines, for a command that now only waits for a person."""
    for ended in _beating:
        ended.set()


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def _beat(what: str, ended: threading.Event) -> None:
    began = time.monotonic()
    while not ended.wait(LINE_EVERY_S):
        lines = [f"{bar.what}  {bar.state}" for bar in _bars[-1:]]
        with suppress(OSError):  # a full disk is the job's to report
            print(*lines or [f"{what}: still working after {clock(time.monotonic() - began)}"], file=sys.stderr)
