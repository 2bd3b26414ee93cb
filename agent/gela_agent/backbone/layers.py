"""Layers on packed tokens: BERT's, with pre-norm as an option; and LSTMs."""

import math
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.devices import in_float32, on_device
from gela_agent.noise import Dropout, drop

# malloc reuses a tensor of this size. For a much larger one it maps fresh pages each time, which costs a tenth more.
_CPU_PIECE_VALUES = 3 << 20
# From this width, padding and its copies cost a CPU more than a call for each sequence: three times, at 768.
_CPU_UNPADDED_WIDTH = 256


def layer_norm(config: GelaConfig, eps: float = 1e-12) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden, eps=eps)


def gelu(x: Tensor) -> Tensor:
    """On a CPU, PyTorch compiles and keeps a kernel for each shape of a contiguous input, and packed tokens have a new
    shape at every step. That pays only for a wide layer. A transposed view gets the ordinary kernel.
    """
    return functional.gelu(x) if x.shape[-1] >= 1024 else functional.gelu(x.mT).mT


class _Residual(nn.Module):
    """norm(x + drop(f(x))), or with pre-norm x + drop(f(norm(x)))."""

    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.config = config
        self.norm = layer_norm(config, config.block_norm_eps)

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.config.pre_norm else x

    def leave(self, x: Tensor, update: Tensor) -> Tensor:
        x = x + drop(update, self.config.dropout, self.training)
        return x if self.config.pre_norm else self.norm(x)


class Attention(_Residual):
    def __init__(self, config: GelaConfig, gated: bool = False) -> None:
        super().__init__(config)
        self.gate = nn.Linear(config.hidden, config.hidden) if gated else None
        self.query = nn.Linear(config.hidden, config.hidden)
        self.key_value = nn.Linear(config.hidden, 2 * config.hidden)
        self.output = nn.Linear(config.hidden, config.hidden)

    def forward(self, x: Tokens, context: Tokens, bias: Tensor | None = None, keyed: bool = False) -> Tokens:
        """Each sequence of `x` attends to the same-numbered sequence of `context`.

        `bias` (sequences, 1, tokens of `x`, tokens of `context`) is added to the scores. If `keyed`, the context is
        what `keys` gave, which saves projecting one that is read many times.
        """
        entered = self.enter(x.values)
        if keyed:
            keys = context.values
        elif context is x:
            keys = self.key_value(entered)
        else:
            keys = self.keys(context.values)
        wide = entered.is_cpu and self.config.hidden >= _CPU_UNPADDED_WIDTH and len(x.packing.lengths) > 1
        attend = self._one_by_one if wide else self._padded
        rate = self.config.attention_dropout if self.training else 0.0
        read = attend(x.holding(self.query(entered)), context.holding(keys), bias, rate)
        if self.gate:
            read = torch.addcmul(read, read, self.gate(entered))
        return x.holding(self.leave(x.values, self.output(read)))

    def keys(self, context: Tensor) -> Tensor:
        """Returns each token's key and value, (tokens, 2 · hidden)."""
        return self.key_value(self.enter(context))

    def weights(self, x: Tokens, context: Tokens) -> Tensor:
        """Returns the attention weights (sequences, tokens of `x`, tokens of `context`), averaged over the heads."""
        queries = x.packing.pad(self.query(self.enter(x.values)))
        query, key, _ = self._heads(queries, context.packing.pad(self.keys(context.values)))
        scores = query @ key.transpose(2, 3) / query.shape[3] ** 0.5
        return scores.masked_fill(~context.packing.present[:, None, None], -torch.inf).softmax(dim=3).mean(dim=1)

    def _padded(self, queries: Tokens, keys: Tokens, bias: Tensor | None, rate: float) -> Tensor:
        mask = keys.packing.mask
        if bias is not None:
            mask = bias if mask is None else bias.masked_fill(~mask, -torch.inf)
        heads = self._heads(*(each.packing.pad_for_attention(each.values) for each in (queries, keys)))
        return queries.packing.unpad(functional.scaled_dot_product_attention(*heads, mask, rate).transpose(1, 2))

    def _one_by_one(self, queries: Tokens, keys: Tokens, bias: Tensor | None, rate: float) -> Tensor:
        read = []
        biases = repeat(None) if bias is None else bias.split(1)
        for query, key, added in zip(queries.sequences(), keys.sequences(), biases, strict=False):
            mask = None if added is None else added[..., : len(query), : len(key)]
            mixed = functional.scaled_dot_product_attention(*self._heads(query[None], key[None]), mask, rate)
            read.append(mixed[0].transpose(0, 1))
        return torch.cat(read).flatten(1)

    def _heads(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (sequences, tokens, ·) to a query, a key and a value, each (sequences, heads, tokens, ·)."""
        sequences, size = len(queries), (self.config.heads, self.config.hidden // self.config.heads)
        key, value = keys.view(sequences, -1, 2, *size).permute(2, 0, 3, 1, 4).unbind()
        return queries.view(sequences, -1, *size).transpose(1, 2), key, value


class FeedForward(_Residual):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__(config)
        self.expand = nn.Linear(config.hidden, config.feed_forward)
        self.output = nn.Linear(config.feed_forward, config.hidden)
        self.inner_dropout = 0.0

    def forward(self, x: Tensor) -> Tensor:
        inner = gelu(self.expand(self.enter(x)))
        return self.leave(x, self.output(drop(inner, self.inner_dropout, self.training)))


def compile_feed_forward(model: nn.Module) -> None:
    """Only these layers see nothing but tensors, whatever the packing. The weights keep their names."""
    for module in model.modules():
        if isinstance(module, FeedForward):
            module.compile(dynamic=True)


class Block(nn.Module):
    """Self-attention, then a feed-forward layer."""

    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tokens, wanted: Tokens | None = None, bias: Tensor | None = None) -> Tokens:
        """`wanted` is the part of `x` whose outputs are needed, if not all of it."""
        attended = self.attention(x if wanted is None else wanted, x, bias)
        rows = _CPU_PIECE_VALUES // self.feed_forward.config.feed_forward
        if not attended.values.is_cpu or torch.compiler.is_compiling() or len(attended.values) <= rows:
            return attended.holding(self.feed_forward(attended.values))
        pieces = attended.values.chunk(math.ceil(len(attended.values) / rows))
        return attended.holding(torch.cat([self.feed_forward(piece) for piece in pieces]))


class Projection(nn.Module):
    """norm(linear(drop(x)))."""

    def __init__(self, config: GelaConfig, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.linear = nn.Linear(width, config.hidden)
        self.norm = layer_norm(config)
        self.dropout = dropout

    def forward(self, array: np.ndarray | Tensor) -> Tensor:
        x = array if isinstance(array, Tensor) else on_device(array, self.linear.weight.device)
        return self.norm(self.linear(drop(x, self.dropout, self.training)))


class FeatureProjection(Projection):
    """The projection of raw image features, whose dropout is its own."""

    def __init__(self, config: GelaConfig, width: int) -> None:
        super().__init__(config, width, config.feature_dropout)


class Head(nn.Sequential):
    """HAMT's prediction head, in which the ReLU comes before the norm."""

    def __init__(self, config: GelaConfig, outputs: int, inputs: int | None = None, dropout: bool = True) -> None:
        super().__init__(
            nn.Linear(inputs or config.hidden, config.hidden),
            nn.ReLU(),
            layer_norm(config),
            *([Dropout(config.dropout)] if dropout else []),
            nn.Linear(config.hidden, outputs),
        )


class Recurrence(nn.Module):
    """An LSTM over packed rows. It runs padded, since PyTorch's fused CPU kernel takes no packed sequence."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True)
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias"):
                nn.init.constant_(bias[hidden : 2 * hidden], 0.75)  # of the forget gate, so that it begins by keeping

    def forward(
        self, rows: Tensor, packing: Packing, before: Sequence[Tensor | None] = ()
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Each sequence goes on from its state (2, 1, hidden), if it has one. Returns the outputs, and the states
        after as many steps as the longest has.
        """
        padded = packing.pad(rows.float())
        start = None
        if any(state is not None for state in before):
            fresh = padded.new_zeros(2, 1, self.lstm.hidden_size)
            start = torch.stack([fresh if state is None else state for state in before], dim=2).unbind()
        with in_float32(rows.device):
            outputs, after = self.lstm(padded, start)
        return packing.unpad(outputs), torch.stack(after).unbind(dim=2)


class BothWays(nn.Module):
    """What each word gathers from those before it, and from those after it."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.forwards, self.backwards = Recurrence(hidden, hidden), Recurrence(hidden, hidden)
        self.output = nn.Linear(2 * hidden, hidden)

    def forward(self, text: Tokens) -> Tensor:
        reverse = text.packing.reversed_rows()
        later, _ = self.backwards(text.values.index_select(0, reverse), text.packing)
        later = later.index_select(0, reverse)
        earlier, _ = self.forwards(text.values, text.packing)
        return self.output(torch.cat([earlier, later], dim=1))
