"""Muon (Jordan and others, 2024): a matrix moves by its gradient's momentum, with every singular value set near 1.

PyTorch's own computes in bfloat16, which is ten times slower on a CPU that lacks it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)  # of Newton and Schulz's iteration
_TYPICAL_STEP = 0.3  # of one weight, in learning rates: about AdamW's, so that one rate serves both
_LEAST_SIDE = 8  # a narrower layer is a head with a few outputs


def layer_matrices(model: nn.Module) -> set[str]:
    """Returns the names of the weights that Muon suits: those of layers, and no table's."""
    return {
        name
        for prefix, module in model.named_modules()
        if isinstance(module, nn.Linear | nn.RNNBase)
        for name, weight in module.named_parameters(prefix, recurse=False)
        if weight.ndim == 2 and min(weight.shape) >= _LEAST_SIDE
    }


def orthogonalised(matrix: Tensor) -> Tensor:
    """Returns the matrix that has the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], each: Callable[..., Iterator[Any]] = map) -> None:
        """`each` is a `map`, which may share the matrices among threads."""
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self._each = each

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        work = [(weight, group) for group in self.param_groups for weight in group["params"] if weight.grad is not None]
        list(self._each(lambda pair: self._move(*pair), work))

    @torch.no_grad()
    def _move(self, weight: Tensor, group: dict[str, Any]) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM))
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(direction, alpha=group["lr"] * _TYPICAL_STEP * math.sqrt(max(weight.shape)))
