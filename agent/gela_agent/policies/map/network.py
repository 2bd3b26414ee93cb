"""The two cross-modal branches: a global one over the map's nodes, and a local one over the panorama."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Attention, Block, Head, layer_norm
from gela_agent.backbone.network import TextNetwork
from gela_agent.backbone.tokens import Tokens, take
from gela_agent.devices import on_device
from gela_agent.interface import Interface

_FIXED_SHARES = {"avg": (0.5, 0.5), "global": (0.5, 0), "local": (0, 0.5), "routes": (1, 1)}  # global and local


class Text(NamedTuple):
    """All that is made of an instruction, once for its episode."""

    words: Tokens
    ids: Tokens  # (tokens, 1)
    on_map: Sequence[Tokens]  # each layer's keys and values
    in_view: Sequence[Tokens]

    def by_episode(self) -> list[tuple[Tensor, ...]]:
        """Returns each episode's rows of every part, which `MapNetwork.joined_texts` puts together again."""
        parts = [part.sequences() for part in (self.words, self.ids, *self.on_map, *self.in_view)]
        return [tuple(part[episode] for part in parts) for episode in range(len(parts[0]))]


class BranchOutputs(NamedTuple):
    wanted: Tokens
    every: Tokens  # the outputs that were computed
    first_input: Tokens
    last_input: Tokens  # the last layer's

    def of_states(self, states: np.ndarray) -> "BranchOutputs":
        return BranchOutputs(*(tokens.only(states) for tokens in self))


class _Layer(nn.Module):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.across = Attention(config, config.gated_reading)
        self.vision = Block(config)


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
        every_token: bool,
        bias: Tensor | None = None,
    ) -> BranchOutputs:
        """Unless `every_token`, the last layer computes only the `wanted` rows of `x`.

        `per_episode` states in a row share a text, and attend to it in one go. `bias` is (states, tokens, tokens).
        """
        first_input = x
        by_episode = x.packing.joined(per_episode)
        wanted_counts = np.bincount(x.packing.owners[wanted])
        for depth, (layer, context) in enumerate(zip(self.layers, keys, strict=True), start=1):
            last_input = x
            x = x.holding(layer.across(Tokens(x.values, by_episode), context, keyed=True).values)
            queries = None
            if depth == len(self.layers) and not every_token:
                queries = Tokens.gather(x.values, wanted, wanted_counts)
                bias = None if bias is None else queries.packing.pad(take(x.packing.unpad(bias), wanted))
            x = layer.vision(x, queries, None if bias is None else bias[:, None])
        x = x.holding(self.final_norm(x.values))
        outputs = Tokens.gather(x.values, wanted, wanted_counts) if every_token else x
        return BranchOutputs(outputs, x, first_input, last_input)

    def scores(self, outputs: Tensor) -> Tensor:
        return self.head(outputs)[:, 0].float()


class MapNetwork(TextNetwork):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__(config, interface)
        self.on_map = Branch(config, config.map_layers or config.cross_layers)
        self.in_view = Branch(config, config.cross_layers)
        self.nearness = nn.Linear(1, 1) if config.graph_attention else None
        self.share = Head(config, 1, inputs=2 * config.hidden, dropout=False) if config.fusion == "dynamic" else None

    def prepare(self, instructions: Sequence[np.ndarray]) -> Text:
        words = self.read(instructions)
        ids = on_device(np.concatenate(instructions).astype(np.int64)[:, None], words.values.device)
        return Text(words, words.holding(ids), self.on_map.keys(words), self.in_view.keys(words))

    def joined_texts(self, episodes: Sequence[Sequence[Tensor]]) -> Text:
        words = Tokens.of([parts[0] for parts in episodes])
        ids, *keys = (words.holding(torch.cat([parts[n] for parts in episodes])) for n in range(1, len(episodes[0])))
        return Text(words, ids, keys[: len(self.on_map.layers)], keys[len(self.on_map.layers) :])

    def attention_bias(self, between_m: np.ndarray) -> Tensor | None:
        """Graph-aware attention: w · metres + b, for every head and layer."""
        if self.nearness is None:
            return None
        weight, bias = self.nearness.weight[0], self.nearness.bias
        return torch.addcmul(bias, weight, on_device(between_m, bias.device))

    def shares(self, stops: Sequence[Tensor]) -> dict[str, Tensor]:
        """Returns each branch's share of the logits in each state, from their outputs for STOP."""
        if self.share:
            share = self.share(torch.cat(list(stops), dim=1))[:, 0].float().sigmoid()
            return {"global": share, "local": 1 - share}
        on_map, in_view = _FIXED_SHARES[self.config.fusion]
        ones = torch.ones(len(stops[0]), device=stops[0].device)
        return {"global": on_map * ones, "local": in_view * ones}


class WordBranches(nn.Module):
    """For pre-training. In each branch the text attends to that branch's input, and the two results are added."""

    def __init__(self, config: GelaConfig, network: MapNetwork) -> None:
        super().__init__()
        self.on_map, self.in_view = (
            nn.ModuleList(Block(config) for _ in branch.layers) for branch in (network.on_map, network.in_view)
        )
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()

    def forward(self, network: MapNetwork, words: Tokens, nodes: BranchOutputs, views: BranchOutputs) -> Tokens:
        outputs = []
        for branch, blocks, seen in ((network.on_map, self.on_map, nodes), (network.in_view, self.in_view, views)):
            read = words
            for layer, block in zip(branch.layers, blocks, strict=True):
                read = block(layer.across(read, seen.first_input))
            outputs.append(read.values)
        return words.holding(self.final_norm(outputs[0] + outputs[1]))
