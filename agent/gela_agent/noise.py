"""Chance in training. Each thread can have a generator of its own, so threads do not spoil a run's repeatability."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_thread = threading.local()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within the block, this thread's draws depend on nothing but the seed."""
    outer = getattr(_thread, "rng", None)
    _thread.rng = np.random.Generator(np.random.SFC64(seed))
    try:
        yield
    finally:
        _thread.rng = outer


def generator() -> np.random.Generator:
    """Returns the generator of `seeded`; outside it, one that follows `torch.manual_seed`."""
    return getattr(_thread, "rng", None) or np.random.default_rng(int(torch.randint(2**62, ())))


def drop(x: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout. On a CPU, PyTorch's draws a number per element; cutting each draw in four is several times faster."""
    if not (training and rate):
        return x
    if not x.is_cpu:
        return functional.dropout(x, rate)
    draws = generator().bit_generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    scales = np.multiply(draws >= int(rate * 2**16), np.float32(1 / (1 - rate)), dtype=np.float32)
    return x * torch.from_numpy(scales).view(x.shape).to(x.dtype)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p, self.training)
