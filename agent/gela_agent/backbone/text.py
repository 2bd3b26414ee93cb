"""From an instruction's ids to a token for each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Block, BothWays, gelu, layer_norm
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import on_device
from gela_agent.encoders.word_vectors import token_vectors
from gela_agent.encoders.words import PretrainedWords, frozen_words, text_model_digest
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
        self.joining_ids = [known[word] for word in config.clause_ends if word in known]
        if config.text_encoder:
            self.meanings = _PretrainedEmbedding(config, interface)
        else:
            self.words = nn.Embedding(interface.vocabulary_size, config.hidden, padding_idx=0)
        if config.pointer:  # a word's place would tell the network how many words came before, which means nothing
            self.context = BothWays(config.hidden)
        else:
            self.positions = nn.Embedding(config.text_positions, config.hidden)
        self.vectors = WordVectors(config, interface) if config.word_vectors else None
        if config.text_shares:
            self.shares = nn.Embedding(config.text_shares, config.hidden)
        self.norm = layer_norm(config, config.block_norm_eps)
        if config.text_window:
            self.window = nn.Linear((2 * config.text_window + 1) * config.hidden, config.hidden)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.text_layers))

    def forward(self, instructions: Sequence[np.ndarray], token_type: Tensor) -> Tokens:
        lengths = np.array([len(ids) for ids in instructions])
        packed = np.concatenate(instructions)
        ids = on_device(packed, token_type.device)
        positions = on_device(self.positions_of(packed, lengths), token_type.device)
        embedded = self.meanings(instructions) if self.config.text_encoder else self.words(ids)
        return self.encode(embedded, ids, positions, Packing(lengths, ids.device), token_type)

    def encode(self, embedded: Tensor, ids: Tensor, positions: Tensor, packing: Packing, token_type: Tensor) -> Tokens:
        config = self.config
        if self.vectors:
            embedded = embedded + self.vectors(ids)
        if not config.pointer:
            embedded = embedded + self.positions(positions)
        if config.text_shares:
            embedded = embedded + self.shares(packing.parts(config.text_shares))
        embedded = self.norm(embedded + token_type)
        if config.text_window:  # a convolution along each text
            near = embedded.index_select(0, packing.neighbours(config.text_window).ravel())
            embedded = embedded + gelu(self.window(near.view(-1, self.window.in_features)))
        text = Tokens(drop(embedded, config.dropout, self.training), packing)
        if config.pointer:
            text = text.holding(text.values + self.context(text))
        for block in self.blocks:
            text = block(text)
        return text

    def positions_of(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns each token's position in its text, or with `clause_ends` the number of its clause."""
        if not self.config.clause_ends:
            return spans(0, lengths)
        joins = np.isin(ids, self.joining_ids)
        clauses = np.cumsum(~joins & np.roll(joins, 1))
        return clauses - clauses[lengths.cumsum() - lengths].repeat(lengths)


class WordVectors(nn.Module):
    """A pretrained vector for each token. No checkpoint holds them."""

    table: Tensor

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        if interface.vocabulary is None:
            raise InputError("The model's word_vectors needs to know the words. Give a tokenizer.")
        vectors = token_vectors(str(config.word_vectors), interface.vocabulary)
        self.register_buffer("table", torch.tensor(vectors), persistent=False)
        self.linear = nn.Linear(self.table.shape[1], config.hidden)

    def forward(self, ids: Tensor) -> Tensor:
        return 2 * self.linear(self.table.index_select(0, ids))


class _PretrainedEmbedding(nn.Module):
    """A pretrained encoder's outputs, at the network's width."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        name, layers = str(config.text_encoder), config.text_encoder_layers
        self._source = name, layers, text_model_digest(name)
        self.tuned = PretrainedWords(name, layers) if config.text_encoder_rate else None
        encoder = self.encoder
        if interface.vocabulary is None or interface.vocabulary.tokens != encoder.vocabulary.tokens:
            raise InputError(f"The text encoder reads only its own tokens. Pass --tokenizer {config.text_encoder}.")
        if interface.max_tokens > encoder.longest:
            raise InputError(f"{config.text_encoder} reads at most {encoder.longest} tokens. Lower --max-tokens.")
        self.norm = nn.LayerNorm(encoder.width, elementwise_affine=False)  # models differ in their outputs' scale
        self.linear = nn.Linear(encoder.width, config.hidden)

    @property
    def encoder(self) -> PretrainedWords:
        return self.tuned or frozen_words(*self._source).encoder

    def forward(self, instructions: Sequence[np.ndarray]) -> Tensor:
        if self.tuned:
            return self.projected(self.tuned(instructions))
        return self.projected(frozen_words(*self._source)(instructions, self.linear.weight.device))

    def projected(self, outputs: Tensor) -> Tensor:
        return self.linear(self.norm(outputs))
