"""Sequences of unequal length, packed end to end. Only attention pads them, so padding costs little."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.devices import on_device


class Packing:
    """How packed rows divide into sequences. It is planned in numpy, so that a GPU is never waited for."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self.device = lengths, device
        self.starts = lengths.cumsum() - lengths
        self.mask: Tensor | None = None  # (sequences, 1, 1, longest), true on real tokens; None if all are
        self._shape = (len(lengths), int(lengths.max()))
        real = np.arange(self._shape[1]) < lengths[:, None]
        if not real.all():
            self.mask = on_device(real[:, None, None], device)
            self._padded_rows = on_device(np.flatnonzero(real), device)

    @property
    def present(self) -> Tensor:
        """(sequences, longest), false on padding."""
        return (
            torch.ones(self._shape, dtype=torch.bool, device=self.device) if self.mask is None else self.mask[:, 0, 0]
        )

    def pad(self, packed: Tensor) -> Tensor:
        """(tokens, width) to (sequences, longest, width)."""
        if self.mask is not None:
            padded = packed.new_zeros(self._shape[0] * self._shape[1], packed.shape[1])
            packed = padded.index_copy_(0, self._padded_rows, packed)
        return packed.view(*self._shape, -1)

    def pad_for_attention(self, packed: Tensor) -> Tensor:
        """Attention ignores what padding holds. With no gradient to carry back, one gather is the faster way."""
        if self.mask is None or packed.requires_grad:
            return self.pad(packed)
        return packed.index_select(0, self._nearest_rows).view(*self._shape, -1)

    @cached_property
    def _nearest_rows(self) -> Tensor:
        places = np.minimum(np.arange(self._shape[1]), self.lengths[:, None] - 1)
        return on_device((self.starts[:, None] + places).ravel(), self.device)

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.reshape(self._shape[0] * self._shape[1], -1)
        return rows if self.mask is None else rows.index_select(0, self._padded_rows)

    def reversed_rows(self) -> Tensor:
        """Those that turn each sequence round."""
        ends = np.repeat(self.starts + self.lengths - 1, self.lengths)
        return on_device(ends - spans(0, self.lengths), self.device)

    def parts(self, count: int) -> Tensor:
        """Which of so many equal parts of its sequence each row is in."""
        return on_device(count * spans(0, self.lengths) // self.lengths.repeat(self.lengths), self.device)

    def neighbours(self, reach: int) -> Tensor:
        """(rows, 2 · reach + 1). A sequence's first and last rows stand in for what lies beyond them."""
        first, last = (each.repeat(self.lengths)[:, None] for each in (self.starts, self.starts + self.lengths - 1))
        return on_device((np.arange(len(first))[:, None] + np.arange(-reach, reach + 1)).clip(first, last), self.device)

    def joined(self, counts: np.ndarray) -> "Packing":
        """The same rows, with each run of `counts` sequences as one."""
        if len(counts) == len(self.lengths):
            return self
        return Packing(np.add.reduceat(self.lengths, counts.cumsum() - counts), self.device)


class Tokens(NamedTuple):
    values: Tensor  # (tokens, hidden)
    packing: Packing

    @classmethod
    def gather(cls, source: Tensor, rows: np.ndarray, lengths: np.ndarray) -> "Tokens":
        picked = source.index_select(0, on_device(rows, source.device))
        return cls(picked, Packing(lengths, source.device))

    def holding(self, values: Tensor) -> "Tokens":
        return Tokens(values, self.packing)

    def sequences(self) -> tuple[Tensor, ...]:
        return self.values.split(self.packing.lengths.tolist())

    def leading(self, counts: np.ndarray) -> "Tokens":
        """The first `counts` tokens of each sequence."""
        return Tokens.gather(self.values, spans(self.packing.starts, counts), counts)

    def repeated(self, counts: np.ndarray) -> "Tokens":
        """Each sequence `counts` times over."""
        starts, lengths = self.packing.starts.repeat(counts), self.packing.lengths.repeat(counts)
        return self if len(lengths) == len(counts) else Tokens.gather(self.values, spans(starts, lengths), lengths)


def spans(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def table(values: Tensor, cells: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Tensor:
    """The values in those cells of a matrix, and −∞ in the others."""
    flat = on_device(cells[0] * shape[1] + cells[1], values.device)
    return values.new_full((shape[0] * shape[1],), -torch.inf).index_copy(0, flat, values).view(shape)
