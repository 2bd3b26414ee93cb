"""The part of the network that knows no world: text, cross-modal layers, the heads and the critic."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn, zeros
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Attention, Block, Head, gelu, layer_norm
from gela_agent.backbone.moments import CrossAttention, MomentOutputs
from gela_agent.backbone.text import TextEncoder
from gela_agent.backbone.tokens import Tokens, spans, take
from gela_agent.encoders.words import PretrainedWords
from gela_agent.interface import Interface
from gela_agent.noise import Dropout
from gela_core.errors import require_at_least

_ALIGNMENT_WIDTH = 64


class CrossLayer(nn.Module):
    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.across = Attention(config, config.gated_reading)  # one set of weights for both directions
        self.text = Block(config)
        self.vision = Block(config)


class States(NamedTuple):
    """The visual side of some states. Each sequence is the history's class token, the actions, then the rest."""

    tokens: Tokens
    actions: np.ndarray  # (states,) how many action tokens each has
    per_episode: np.ndarray  # (episodes,) how many states in a row share an instruction


class Encoded(NamedTuple):
    """What the cross-modal layers make of some states."""

    actions: Tensor  # (action tokens, hidden) for the action head
    summary: Tensor  # (states, hidden) for the critic
    text: Tokens  # the outputs that were computed
    vision: Tokens
    last_text: Tokens  # the last layer's inputs
    last_vision: Tokens


class TextNetwork(nn.Module):
    """The text's side of a network."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self.token_types = nn.Embedding(2, config.hidden)  # text, and observations
        self.text = TextEncoder(config, interface).requires_grad_(not config.freeze_text)

    def read(self, instructions: Sequence[np.ndarray]) -> Tokens:
        """Encodes instructions, once per episode."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.text.norm.weight.requires_grad):
            return self.text(instructions, self.token_types.weight[0])


class Network(TextNetwork):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        require_at_least(1, critic_hidden=config.critic_hidden)
        super().__init__(config, interface)
        layers = nn.ModuleList(CrossLayer(config) for _ in range(config.cross_layers))
        self.layers = cast(Sequence[CrossLayer], layers)
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()
        self.action_head = Head(config, 1)

    def read(self, instructions: Sequence[np.ndarray]) -> Tokens:
        return self.for_layers(super().read(instructions))

    def for_layers(self, text: Tokens) -> Tokens:
        """If text does not see vision, the result holds what each cross-modal layer attends to, side by side.

        HAMT does not chain those blocks and never uses the last; its CVDN checkpoints depend on both.
        """
        if self.config.text_sees_vision:
            return text
        later = (layer.text(text).values for layer in list(self.layers)[:-1])
        return text.holding(torch.cat([text.values, *later], dim=1))

    def forward(self, text: Tokens, states: States, every_token: bool = False) -> Encoded:
        """Unless `every_token`, the last layer computes only the outputs at [CLS], the class tokens and the actions."""
        both_ways = self.config.text_sees_vision
        vision = states.tokens
        if both_ways:
            text = text.repeated(states.per_episode)
        else:  # all of an episode's states attend to its text in one go, so the text is never copied
            by_episode = vision.packing.joined(states.per_episode)
            contexts = text.values.split(self.config.hidden, dim=1)
        text_in, vision_in = text, vision
        for depth, layer in enumerate(self.layers):
            trimmed = depth == len(self.layers) - 1 and not every_token
            text_in = text if both_ways else text.holding(contexts[depth])
            vision_in = vision
            if both_ways:
                text = layer.across(text_in, vision_in)
                vision = layer.across(vision_in, text_in)
                text = layer.text(text, text.leading(np.ones_like(states.actions)) if trimmed else None)
            else:
                vision = vision.holding(layer.across(Tokens(vision.values, by_episode), text_in).values)
            vision = layer.vision(vision, vision.leading(1 + states.actions) if trimmed else None)

        text = text.holding(self.final_norm(text.values)) if both_ways else text_in
        vision = vision.holding(self.final_norm(vision.values))
        summary = vision.firsts()
        actions = take(vision.values, spans(vision.packing.starts + 1, states.actions))
        if both_ways:
            text_summary = text.firsts()
            actions = self._in_context(actions, text_summary, summary, states.actions)
            summary = text_summary * summary
        return Encoded(actions, summary, text, vision, last_text=text_in, last_vision=vision_in)

    def moment_outputs(self, encoded: Encoded, pretrained: bool, attention: bool) -> MomentOutputs:
        """Pads a pass with every token, and one state for each text. The caller says which tokens show views.

        Proxy heads need words that have seen the views. So if the text does not see them in acting, a `pretrained`
        network lets it do so through the last layer's text block, which acting never uses. With no layer, each word
        is given the state's summary.
        """
        text, vision = encoded.text.packing, encoded.vision.padded()
        words = encoded.text.values
        if not self.layers:
            words = words + take(encoded.summary, text.owners)
            return MomentOutputs(text.pad(words), text.present, vision, token_views=np.empty(0))
        last = self.layers[-1]
        if pretrained and not self.config.text_sees_vision:
            words = self.final_norm(last.text(last.across(encoded.last_text, encoded.last_vision)).values)
        weights = None
        if attention:
            weights = CrossAttention(to_words=last.across.weights(encoded.last_vision, encoded.last_text))
            if self.config.text_sees_vision:
                weights = weights._replace(to_tokens=last.across.weights(encoded.last_text, encoded.last_vision))
        return MomentOutputs(text.pad(words), text.present, vision, token_views=np.empty(0), attention=weights)

    def _in_context(self, actions: Tensor, text: Tensor, history: Tensor, counts: np.ndarray) -> Tensor:
        """Multiplies each action token by its state's summary of the `text`, of the `history`, or of both."""
        if self.config.action_context == "none":
            return actions
        owners = np.arange(len(counts)).repeat(counts)
        contexts = {"text": take(text, owners), "history": take(history, owners)}
        contexts["both"] = contexts["text"] + contexts["history"]
        return actions * contexts[self.config.action_context]


def critic(config: GelaConfig) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.hidden, config.critic_hidden),
        nn.ReLU(),
        Dropout(config.critic_dropout),
        nn.Linear(config.critic_hidden, 1),
    )


def initialise(model: nn.Module, config: GelaConfig) -> None:
    """Gives BERT's initial weights to all but a pretrained encoder."""
    trained = {part for each in model.modules() if isinstance(each, PretrainedWords) for part in each.modules()}
    for module in model.modules():
        if module in trained:
            continue
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=config.weight_std)
            nn.init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=config.weight_std)
            if module.padding_idx is not None:
                nn.init.zeros_(module.weight[module.padding_idx])


class WordHead(nn.Module):
    """BERT's word-prediction head, whose last layer is the word table."""

    def __init__(self, config: GelaConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.dense, self.norm = nn.Linear(config.hidden, config.hidden), layer_norm(config)
        self.bias = nn.Parameter(zeros(vocabulary_size))

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        return functional.linear(self.norm(gelu(self.dense(x))), table, self.bias)


class ProxyHeads(nn.Module):
    """The layers that only pre-training uses."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        assert interface.proxy is not None
        if interface.eyes is None:
            self.mlm = WordHead(config, interface.vocabulary_size)
            self.itm, self.sar = Head(config, 1, dropout=False), Head(config, 3)
            self.sprel = Head(config, 2, inputs=2 * config.hidden)
        if interface.proxy.image_classes:
            self.mrc = Head(config, interface.proxy.image_classes, dropout=False)
        # Without position embeddings, EPP scores the words' outputs instead of their positions.
        self.epp = Head(config, interface.proxy.phrase_places if config.embeds_word_positions else config.hidden)
        self.lbp = Head(config, 4)
        self.elsa_views, self.elsa_words = (nn.Linear(config.hidden, _ALIGNMENT_WIDTH) for _ in range(2))
