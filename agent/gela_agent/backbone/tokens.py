"""Sequences of unequal length, packed end to end. Only attention pads them, so padding costs little."""

from collections.abc import Sequence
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
        if self.mask is None:
            return torch.ones(self._shape, dtype=torch.bool, device=self.device)
        return self.mask[:, 0, 0]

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

    @property
    def owners(self) -> np.ndarray:
        """The sequence that each row is in."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def reversed_rows(self) -> Tensor:
        """Returns the rows in the order that turns each sequence round."""
        ends = np.repeat(self.starts + self.lengths - 1, self.lengths)
        return on_device(ends - spans(0, self.lengths), self.device)

    def parts(self, count: int) -> Tensor:
        """Returns which of `count` equal parts of its sequence each row is in."""
        return on_device(count * spans(0, self.lengths) // self.lengths.repeat(self.lengths), self.device)

    def neighbours(self, reach: int) -> Tensor:
        """Returns (rows, 2 · reach + 1). A sequence's first and last rows stand in for what lies beyond them."""
        first = self.starts.repeat(self.lengths)[:, None]
        last = first + self.lengths.repeat(self.lengths)[:, None] - 1
        rows = np.arange(len(first))[:, None] + np.arange(-reach, reach + 1)
        return on_device(rows.clip(first, last), self.device)

    def joined(self, counts: np.ndarray) -> "Packing":
        """Returns the same rows, with each run of `counts` sequences as one."""
        if len(counts) == len(self.lengths):
            return self
        return Packing(np.add.reduceat(self.lengths, counts.cumsum() - counts), self.device)


class Tokens(NamedTuple):
    values: Tensor  # (tokens, hidden)
    packing: Packing

    @classmethod
    def of(cls, sequences: Sequence[Tensor]) -> "Tokens":
        lengths = np.array([each.shape[0] for each in sequences])
        return cls(torch.cat(list(sequences)), Packing(lengths, sequences[0].device))

    @classmethod
    def gather(cls, source: Tensor, rows: np.ndarray, lengths: np.ndarray) -> "Tokens":
        return cls(take(source, rows), Packing(lengths, source.device))

    def holding(self, values: Tensor) -> "Tokens":
        return Tokens(values, self.packing)

    def sequences(self) -> tuple[Tensor, ...]:
        return self.values.split(self.packing.lengths.tolist())

    def padded(self) -> Tensor:
        return self.packing.pad(self.values)

    def firsts(self) -> Tensor:
        """Returns the first token of each sequence."""
        return take(self.values, self.packing.starts)

    def leading(self, counts: np.ndarray) -> "Tokens":
        """Returns the first `counts` tokens of each sequence."""
        return Tokens.gather(self.values, spans(self.packing.starts, counts), counts)

    def only(self, sequences: np.ndarray) -> "Tokens":
        """Returns the sequences with those numbers, which may repeat."""
        lengths = self.packing.lengths[sequences]
        return Tokens.gather(self.values, spans(self.packing.starts[sequences], lengths), lengths)

    def repeated(self, counts: np.ndarray) -> "Tokens":
        """Returns each sequence `counts` times over."""
        return self if counts.sum() == len(counts) else self.only(np.arange(len(counts)).repeat(counts))


def take(source: Tensor, rows: np.ndarray) -> Tensor:
    """Returns those rows of a tensor."""
    return source.index_select(0, on_device(rows, source.device))


def spans(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Returns the ranges [start, start + length), end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def table(values: Tensor, cells: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Tensor:
    """Returns a matrix with the values in those cells, and −∞ in the others."""
    flat = on_device(cells[0] * shape[1] + cells[1], values.device)
    return values.new_full((shape[0] * shape[1],), -torch.inf).index_copy(0, flat, values).view(shape)
