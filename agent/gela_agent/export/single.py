"""One text, of a length that is not known until the graph runs."""

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.tokens import Packing, Tokens


class Single(Packing):
    """What `Packing` plans in numpy, as operations on tensors. Its `lengths` says only that there is one sequence."""

    def __init__(self, rows: Tensor, shown: Tensor | None = None) -> None:
        """`shown` is false on the rows that attention must ignore."""
        super().__init__(np.ones(1, np.int64), rows.device)
        self.places = torch.arange(rows.shape[0])
        self.mask = None if shown is None else shown[None, None, None]

    @property
    def present(self) -> Tensor:
        return self.places[None] >= 0

    def pad(self, packed: Tensor) -> Tensor:
        return packed[None]

    pad_for_attention = pad

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[0].flatten(1)

    def reversed_rows(self) -> Tensor:
        return self.places[-1] - self.places

    def parts(self, count: int) -> Tensor:
        return count * self.places // (self.places[-1] + 1)

    def neighbours(self, reach: int) -> Tensor:
        return (self.places[:, None] + torch.arange(-reach, reach + 1)).clamp(min=0).minimum(self.places[-1])


def single(values: Tensor, shown: Tensor | None = None) -> Tokens:
    return Tokens(values, Single(values, shown))
