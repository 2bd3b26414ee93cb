"""From an instruction's ids to a token for each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Block, gelu, layer_norm
from gela_agent.backbone.recurrence import BothWays
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import on_device
from gela_agent.encoders.word_vectors import word_vectors
from gela_agent.encoders.words import PretrainedWords, frozen_words
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_core import InputError


class TextEncoder(nn.Module):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config = config
        if config.clause_ends and interface.vocabulary is None:
            raise InputError("The model's clause_ends needs to know the words. Give a tokenizer.")
        known = interface.vocabulary.ids if interface.vocabulary else {}
        self._joining_ids = [known[word] for word in config.clause_ends if word in known]
        if config.text_encoder:
            self.meanings = _Meanings(config, interface)
        else:
            self.words = nn.Embedding(interface.vocabulary_size, config.hidden, padding_idx=0)
        if config.pointer:  # a word's place would tell the network how many words came before, which means nothing
            self.context = BothWays(config.hidden)
        else:
            self.positions = nn.Embedding(config.text_positions, config.hidden)
        self.vectors = WordVectors(config, interface) if config.word_vectors else None
        if config.text_shares:
            self.shares = nn.Embedding(config.text_shares, config.hidden)
        self.norm = layer_norm(config)
        if config.text_window:
            self.window = nn.Linear((2 * config.text_window + 1) * config.hidden, config.hidden)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.text_layers))

    def forward(self, instructions: Sequence[np.ndarray], token_type: Tensor) -> Tokens:
        config, device = self.config, token_type.device
        lengths, packed = np.array([len(ids) for ids in instructions]), np.concatenate(instructions)
        embedded = self.meanings(instructions) if config.text_encoder else self.words(on_device(packed, device))
        if self.vectors:
            embedded = embedded + self.vectors(packed)
        if not config.pointer:
            embedded = embedded + self.positions(on_device(self.number(packed, lengths), device))
        if config.text_shares:
            parts = config.text_shares * spans(0, lengths) // lengths.repeat(lengths)
            embedded = embedded + self.shares(on_device(parts, device))
        embedded = self.norm(embedded + token_type)
        if config.text_window:
            embedded = embedded + self._mix_neighbours(embedded, lengths)
        text = Tokens(drop(embedded, config.dropout, self.training), Packing(lengths, device))
        if config.pointer:
            text = text.holding(text.values + self.context(text))
        for block in self.blocks:
            text = block(text)
        return text

    def number(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each token's position in its text."""
        if not self.config.clause_ends:
            return spans(0, lengths)
        joins = np.isin(ids, self._joining_ids)
        clauses = np.cumsum(~joins & np.roll(joins, 1))
        return clauses - clauses[lengths.cumsum() - lengths].repeat(lengths)

    def _mix_neighbours(self, words: Tensor, lengths: np.ndarray) -> Tensor:
        """A convolution along each text, whose first and last tokens stand in for what lies beyond them."""
        first, reach = (lengths.cumsum() - lengths).repeat(lengths)[:, None], self.config.text_window
        near = np.arange(len(words))[:, None] + np.arange(-reach, reach + 1)
        rows = on_device(near.clip(first, first + lengths.repeat(lengths)[:, None] - 1), words.device)
        return gelu(self.window(words.index_select(0, rows.ravel()).view(len(words), -1)))


class WordVectors(nn.Module):
    """A pretrained vector for each token. No checkpoint holds them."""

    table: Tensor

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        if interface.vocabulary is None:
            raise InputError("The model's word_vectors needs to know the words. Give a tokenizer.")
        words = tuple(token.lstrip("#Ġ▁") or token for token in interface.vocabulary.tokens)
        self.register_buffer("table", torch.tensor(word_vectors(str(config.word_vectors), words)), persistent=False)
        self.width = self.table.shape[1]
        self.linear = nn.Linear(self.width, config.hidden)

    def of(self, ids: np.ndarray) -> Tensor:
        return self.table.index_select(0, on_device(ids, self.table.device))

    def forward(self, ids: np.ndarray) -> Tensor:
        return 2 * self.linear(self.of(ids))


class _Meanings(nn.Module):
    """A pretrained encoder's outputs, at the network's width."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self._source = str(config.text_encoder), config.text_encoder_layers
        self.tuned = PretrainedWords(*self._source) if config.text_encoder_rate else None
        encoder = self.tuned or frozen_words(*self._source).encoder
        if interface.vocabulary is None or interface.vocabulary.tokens != encoder.vocabulary.tokens:
            raise InputError(f"The text encoder reads only its own tokens. Pass --tokenizer {config.text_encoder}.")
        if interface.max_tokens > encoder.longest:
            raise InputError(f"{config.text_encoder} reads at most {encoder.longest} tokens. Lower --max-tokens.")
        self.norm = nn.LayerNorm(encoder.width, elementwise_affine=False)  # models differ in their outputs' scale
        self.linear = nn.Linear(encoder.width, config.hidden)

    def forward(self, instructions: Sequence[np.ndarray]) -> Tensor:
        if self.tuned:
            return self.linear(self.norm(self.tuned(instructions)))
        return self.linear(self.norm(frozen_words(*self._source)(instructions, self.linear.weight.device)))
