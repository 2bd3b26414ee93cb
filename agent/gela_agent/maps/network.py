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


class _Layer(nn.Module):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.across, self.vision = Attention(config, config.gated_reading), Block(config)


class Wanted(NamedTuple):
    """The tokens whose outputs are read. The last layer computes no others."""

    rows: np.ndarray
    lengths: np.ndarray  # (states,)


class Branch(nn.Module):
    """Each layer reads the text, and then the state's own tokens."""

    def __init__(self, config: GelaConfig, layers: int) -> None:
        super().__init__()
        self.layers = cast(Sequence[_Layer], nn.ModuleList(_Layer(config) for _ in range(layers)))
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()
        self.head = Head(config, 1, dropout=False)

    def keys(self, text: Tokens) -> list[Tokens]:
        """What each layer reads of the text. An episode needs it made only once."""
        return [text.holding(layer.across.keys(text.values)) for layer in self.layers]

    def forward(
        self, x: Tokens, keys: Sequence[Tokens], per_episode: np.ndarray, wanted: Wanted, bias: Tensor | None = None
    ) -> Tokens:
        """`per_episode` states in a row share a text, and attend to it in one go. `bias` is (states, tokens, tokens)."""
        by_episode = x.packing.joined(per_episode)
        for depth, (layer, context) in enumerate(zip(self.layers, keys, strict=True), start=1):
            x = x.holding(layer.across(Tokens(x.values, by_episode), context, keyed=True).values)
            some = Tokens.gather(x.values, *wanted) if depth == len(self.layers) else None
            if some is not None and bias is not None:
                bias = some.packing.pad(x.packing.unpad(bias).index_select(0, on_device(wanted.rows, bias.device)))
            x = layer.vision(x, some, None if bias is None else bias[:, None])
        return x.holding(self.final_norm(x.values))


class MapNetwork(Reader):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__(config, interface)
        self.on_map = Branch(config, config.map_layers or config.cross_layers)
        self.in_view = Branch(config, config.cross_layers)
        self.nearness = nn.Linear(1, 1) if config.graph_attention else None
        self.share = Head(config, 1, inputs=2 * config.hidden, dropout=False) if config.fusion == "dynamic" else None
        self.pointer = Pointer(config.hidden) if config.pointer else None

    def attention_bias(self, between_m: np.ndarray) -> Tensor | None:
        """Graph-aware attention: w · metres + b, for every head and layer."""
        if self.nearness is None:
            return None
        return torch.addcmul(
            self.nearness.bias, self.nearness.weight[0], on_device(between_m, self.nearness.bias.device)
        )


class WordBranches(nn.Module):
    """For pre-training. In each branch the text attends to that branch's input, and the two results are added."""

    def __init__(self, config: GelaConfig, network: MapNetwork) -> None:
        super().__init__()
        self.on_map, self.in_view = (
            nn.ModuleList(Block(config) for _ in branch.layers) for branch in (network.on_map, network.in_view)
        )
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()

    def forward(self, network: MapNetwork, text: Tokens, nodes: Tokens, views: Tokens) -> tuple[Tensor, Tokens]:
        """Also returns the text as the last local layer finds it."""
        total: Tensor | float = 0.0
        for branch, blocks, seen in ((network.on_map, self.on_map, nodes), (network.in_view, self.in_view, views)):
            read = text
            for layer, block in zip(branch.layers, blocks, strict=True):
                found, read = read, block(layer.across(read, seen))
            total = total + read.values
        return self.final_norm(total), found
