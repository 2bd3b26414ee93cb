"""Choosing a device, moving arrays to it, and computing there, without ever waiting for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from gela_core.errors import InputError, require_choice

Precision = Literal["float32", "bfloat16"]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (number or "0").isdecimal()):
        raise InputError(f"Unknown device {name!r}. The choices are: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no GPU {name!r} here. Use --device cpu, or install a CUDA build.")
    return torch.device(name)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Within the block, each of PyTorch's operations on a CPU uses that many threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A plain copy to a GPU waits for all the work that is queued there. One from pinned memory joins the queue."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def computing_in(precision: Precision, device: torch.device) -> torch.autocast:
    """With bfloat16, matrix products and attention use it. Weights, gradients and the optimiser stay in float32."""
    require_choice("precision", precision, get_args(Precision))
    if device.type == "cuda":
        # These hold for the whole process, since a backward pass may compute a part again, with the same kernels.
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each shape, and most batches have new ones
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, precision == "bfloat16")


def in_float32(device: torch.device) -> torch.autocast:
    """Every recurrent layer needs it. Under any autocast cuDNN runs one in float16, where small gradients vanish."""
    return computing_in("float32", device)
