"""Replaying micro-batches side by side, one on each core."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch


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
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(count) as pool:
            yield ReplayThreads(count, pool.map)
    finally:
        torch.set_num_threads(threads)
