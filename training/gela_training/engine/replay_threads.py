"""Replaying micro-batches side by side, one on each core."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gela_agent.devices import using_threads


@dataclass(frozen=True)
class ReplayThreads:
    count: int
    map: Callable[..., Iterator[Any]]  # results come in order, so gradients are always added in the same order


ONE_THREAD = ReplayThreads(1, map)


@contextmanager
def replay_threads(count: int) -> Iterator[ReplayThreads]:
    """PyTorch releases the interpreter's lock in every operation, so threads are enough."""
    if count == 1:
        yield ONE_THREAD
        return
    with using_threads(1), ThreadPoolExecutor(count) as pool:
        yield ReplayThreads(count, pool.map)
