"""Moving arrays to a device, and computing there, without ever waiting for it."""

from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from gela_sim_bridge.errors import require_choice

Precision = Literal["float32", "bfloat16"]


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A plain copy to a GPU waits for all the work that is queued there. One from pinned memory joins the queue."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def computing_in(precision: Precision, device: torch.device) -> torch.autocast:
    """With bfloat16, matrix products and attention use it. Weights, gradients and the optimiser stay in float32."""
    require_choice("precision", precision, get_args(Precision))
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, precision == "bfloat16")
