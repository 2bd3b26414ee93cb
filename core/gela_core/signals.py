"""Ctrl-C, and the signals that count as it: a scheduler's SIGTERM, and the SIGHUP of a terminal that has closed."""

import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType

_ECHO_S = 5.0  # a shell sends one hangup and the kernel another, which must not cut the cleaning up short
_hangups = deque[float](maxlen=2)  # their times


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Finish the block, and only then raise the interrupt that came during it.

    It is for the moment that would leave weights half updated, or a drone adrift.
    """
    received: list[None] = []
    with _handled_by(lambda: received.append(None), signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        yield
    if received:
        raise KeyboardInterrupt


def termination_as_interrupt() -> AbstractContextManager[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C."""
    return _handled_by(_interrupt, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def children_deaf_to_hangups() -> Iterator[None]:
    """Spares the processes started in this block from a hangup of the group, so that their owner can end them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def _handled_by(react: Callable[[], None], *numbers: int) -> Iterator[None]:
    def handle(number: int, _: FrameType | None) -> None:
        if number == signal.SIGHUP:
            _silence_lost_outputs()
            _hangups.append(time.monotonic())
            if len(_hangups) > 1 and _hangups[-1] - _hangups[-2] < _ECHO_S:
                return
        react()

    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    heard = (each for each in numbers if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN)  # nohup
    before = {number: signal.signal(number, handle) for number in heard if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


def _silence_lost_outputs() -> None:
    """Sends output nowhere once the terminal is gone, since printing to it would be an error."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, 0)  # hangups and errors are always reported
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor, _ in outputs.poll(0):
            os.dup2(nowhere.fileno(), descriptor)
