"""The two cross-modal branches: a global one over the map's nodes, and a local one over the panorama."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Attention, Block, Head, layer_norm
from gela_agent.backbone.network import Reader
from gela_agent.backbone.pointer import Pointer
from gela_agent.backbone.tokens import Tokens
from gela_agent.devices import on_device
from gela_agent.interface import Interface


class Text(NamedTuple):
    """All that is made of an instruction, once for its episode."""

    words: Tokens
    vectors: Tokens  # the words' pretrained ones, if views are matched with them
    ids: Tokens  # (tokens, 1)
    on_map: Sequence[Tokens]  # each layer's keys and values
    in_view: Sequence[Tokens]

    @property
    def parts(self) -> list[Tokens]:
        return [self.words, self.vectors, self.ids, *self.on_map, *self.in_view]


class _Layer(nn.Module):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.across, self.vision = Attention(config, config.gated_reading), Block(config)


class Branch(nn.Module):
    """Each layer reads the text, and then the state's own tokens."""

    def __init__(self, config: GelaConfig, layers: int) -> None:
        super().__init__()
        self.layers = cast(Sequence[_Layer], nn.ModuleList(_Layer(config) for _ in range(layers)))
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()
        self.head = Head(config, 1, dropout=False)

    def keys(self, words: Tokens) -> list[Tokens]:
        return [words.holding(layer.across.keys(words.values)) for layer in self.layers]

    def forward(
        self,
        x: Tokens,
        keys: Sequence[Tokens],
        per_episode: np.ndarray,
        wanted: np.ndarray,
        bias: Tensor | None = None,
    ) -> Tokens:
        """The outputs at the `wanted` rows of `x`; the last layer computes no others.

        `per_episode` states in a row share a text, and attend to it in one go. `bias` is (states, tokens, tokens).
        """
        by_episode, states = x.packing.joined(per_episode), np.searchsorted(x.packing.starts, wanted, "right") - 1
        for depth, (layer, context) in enumerate(zip(self.layers, keys, strict=True), start=1):
            x = x.holding(layer.across(Tokens(x.values, by_episode), context, keyed=True).values)
            some = Tokens.gather(x.values, wanted, np.bincount(states)) if depth == len(self.layers) else None
            if some is not None and bias is not None:
                bias = some.packing.pad(x.packing.unpad(bias).index_select(0, on_device(wanted, bias.device)))
            x = layer.vision(x, some, None if bias is None else bias[:, None])
        return x.holding(self.final_norm(x.values))

    def scores(self, outputs: Tensor) -> Tensor:
        return self.head(outputs)[:, 0].float()


class MapNetwork(Reader):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__(config, interface)
        self.on_map = Branch(config, config.map_layers or config.cross_layers)
        self.in_view = Branch(config, config.cross_layers)
        self.nearness = nn.Linear(1, 1) if config.graph_attention else None
        self.share = Head(config, 1, inputs=2 * config.hidden, dropout=False) if config.fusion == "dynamic" else None
        self.pointer = Pointer(config.hidden) if config.pointer else None

    def prepare(self, instructions: Sequence[np.ndarray], with_vectors: bool) -> Text:
        words, known, ids = self.read(instructions), self.text.vectors, np.concatenate(instructions).astype(np.int64)
        vectors = known.of(ids) if known and with_vectors else words.values[:, :0].detach()
        numbers = words.holding(on_device(ids[:, None], vectors.device))
        return Text(words, words.holding(vectors), numbers, self.on_map.keys(words), self.in_view.keys(words))

    def text_of(self, parts: Sequence[Tokens]) -> Text:
        split = 3 + len(self.on_map.layers)
        return Text(parts[0], parts[1], parts[2], parts[3:split], parts[split:])

    def attention_bias(self, between_m: np.ndarray) -> Tensor | None:
        """Graph-aware attention: w · metres + b, for every head and layer."""
        if self.nearness is None:
            return None
        weight, bias = self.nearness.weight[0], self.nearness.bias
        return torch.addcmul(bias, weight, on_device(between_m, bias.device))

    def shares(self, stops: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each branch's share of the logits in each state, from their outputs for STOP."""
        if self.share:
            share = self.share(torch.cat(list(stops), dim=1))[:, 0].float().sigmoid()
            return share, 1 - share
        fixed = {"avg": (0.5, 0.5), "global": (0.5, 0), "local": (0, 0.5), "routes": (1, 1)}[self.config.fusion]
        ones = torch.ones(len(stops[0]), device=stops[0].device)
        return fixed[0] * ones, fixed[1] * ones


class WordBranches(nn.Module):
    """For pre-training. In each branch the text attends to that branch's input, and the two results are added."""

    def __init__(self, config: GelaConfig, network: MapNetwork) -> None:
        super().__init__()
        self.on_map, self.in_view = (
            nn.ModuleList(Block(config) for _ in branch.layers) for branch in (network.on_map, network.in_view)
        )
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()

    def forward(self, network: MapNetwork, words: Tokens, nodes: Tokens, views: Tokens) -> tuple[Tensor, Tokens]:
        """Also returns the text as the last local layer finds it."""
        outputs = []
        for branch, blocks, seen in ((network.on_map, self.on_map, nodes), (network.in_view, self.in_view, views)):
            read = found = words
            for layer, block in zip(branch.layers, blocks, strict=True):
                found, read = read, block(layer.across(read, seen))
            outputs.append(read.values)
        return self.final_norm(outputs[0] + outputs[1]), found
