"""Holding Ctrl-C back for the moment that it would leave weights half updated, or a drone adrift."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    before = {number: signal.signal(number, handler) for number in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Finish the block, and only then raise the interrupt that came during it."""
    received: list[int] = []
    with _handled_by(lambda number, _: received.append(number), signal.SIGINT, signal.SIGTERM):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Treat a scheduler's SIGTERM like Ctrl-C."""
    with _handled_by(signal.default_int_handler, signal.SIGTERM):
        yield
