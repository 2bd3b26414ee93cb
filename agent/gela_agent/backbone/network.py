"""The part of the network that knows no world: text, cross-modal layers, the action head and the critic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Attention, Block, Head, layer_norm
from gela_agent.backbone.moments import Fused
from gela_agent.backbone.pointer import Pointer
from gela_agent.backbone.text import TextEncoder
from gela_agent.backbone.tokens import Tokens, spans
from gela_agent.devices import on_device
from gela_agent.encoders.words import PretrainedWords
from gela_agent.interface import Interface
from gela_agent.noise import Dropout

Scorer = Callable[[Tensor], Tensor]  # from (tokens, hidden) to (tokens, 1)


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


class Reader(nn.Module):
    """The text's side of a network."""

    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        self.config = config
        self.token_types = nn.Embedding(2, config.hidden)  # text, and observations
        self.text = TextEncoder(config, interface).requires_grad_(not config.freeze_text)

    def read(self, instructions: Sequence[np.ndarray]) -> Tokens:
        """Encode instructions, once per episode."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.text.norm.weight.requires_grad):
            return self.text(instructions, self.token_types.weight[0])


class Network(Reader):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__(config, interface)
        layers = nn.ModuleList(CrossLayer(config) for _ in range(config.cross_layers))
        self.layers = cast(Sequence[CrossLayer], layers)
        self.final_norm = layer_norm(config) if config.pre_norm else nn.Identity()
        self.action_head = Head(config, 1)
        self.pointer = Pointer(config.hidden) if config.pointer else None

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

    def forward(self, text: Tokens, states: States, head: Scorer | None = None) -> tuple[Tensor, Tensor]:
        """A score for each action token, and each state's summary (states, hidden) for the critic.

        `head` stands in for the action head.
        """
        if self.config.text_sees_vision:
            text_summary, vision = self._both_ways(text, states)
        else:
            text_summary, vision = None, self._one_way(text, states)
        outputs, starts = self.final_norm(vision.values), vision.packing.starts
        history_summary = outputs[on_device(starts, outputs.device)]
        actions = outputs.index_select(0, on_device(spans(starts + 1, states.actions), outputs.device))
        if text_summary is None:
            return (head or self.action_head)(actions)[:, 0], history_summary
        owners = on_device(np.arange(len(starts)).repeat(states.actions), outputs.device)
        contexts = (summary.index_select(0, owners) for summary in (text_summary, history_summary))
        return self.score(actions, *contexts, head=head), text_summary * history_summary

    def score(
        self, actions: Tensor, text_summary: Tensor, history_summary: Tensor, *, head: Scorer | None = None
    ) -> Tensor:
        if self.config.text_sees_vision and self.config.action_context != "none":
            contexts = {"text": text_summary, "history": history_summary, "both": text_summary + history_summary}
            actions = actions * contexts[self.config.action_context]
        return (head or self.action_head)(actions)[..., 0]

    def fuse(self, text: Tokens, vision: Tokens, attention: bool) -> Fused:
        """Every output, for pre-training. Each text goes with the same-numbered visual sequence.

        Text that does not see vision in acting does so here, in the last layer, whose text block is otherwise idle.
        """
        contexts, both_ways, shares = text.values.split(self.config.hidden, dim=1), self.config.text_sees_vision, None
        for depth, layer in enumerate(self.layers):
            read, last = text if both_ways else text.holding(contexts[depth]), depth == len(self.layers) - 1
            if last and attention:
                shares = layer.across.shares(read, vision), layer.across.shares(vision, read)
            if both_ways or last:
                text = layer.text(layer.across(read, vision))
            vision = layer.vision(layer.across(vision, read))
        words, seen = (tokens.packing.pad(self.final_norm(tokens.values)) for tokens in (text, vision))
        return Fused(words, text.packing.present, seen, shares)

    def _both_ways(self, text: Tokens, states: States) -> tuple[Tensor, Tokens]:
        """The output at [CLS], and at each state's class token and actions. The last layer computes no others."""
        text, vision = text.repeated(states.per_episode), states.tokens
        for depth, layer in enumerate(self.layers, start=1):
            text, vision = layer.across(text, vision), layer.across(vision, text)
            last = depth == len(self.layers)
            text = layer.text(text, text.leading(np.ones_like(states.actions)) if last else None)
            vision = layer.vision(vision, vision.leading(1 + states.actions) if last else None)
        return self.final_norm(text.values), vision

    def _one_way(self, text: Tokens, states: States) -> Tokens:
        """All of an episode's states attend to its text in one go, so the text is never copied."""
        vision, by_episode = states.tokens, states.tokens.packing.joined(states.per_episode)
        contexts = text.values.split(self.config.hidden, dim=1)
        for depth, (layer, context) in enumerate(zip(self.layers, contexts, strict=True), start=1):
            vision = vision.holding(layer.across(Tokens(vision.values, by_episode), text.holding(context)).values)
            last = depth == len(self.layers)
            vision = layer.vision(vision, vision.leading(1 + states.actions) if last else None)
        return vision


def critic(config: GelaConfig) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.hidden, config.critic_hidden),
        nn.ReLU(),
        Dropout(config.critic_dropout),
        nn.Linear(config.critic_hidden, 1),
    )


def initialise(model: nn.Module, config: GelaConfig) -> None:
    """BERT's initial weights, in all but a pretrained encoder."""
    trained = {part for each in model.modules() if isinstance(each, PretrainedWords) for part in each.modules()}
    for module in (each for each in model.modules() if each not in trained):
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=config.weight_std)
            nn.init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=config.weight_std)
            if module.padding_idx is not None:
                nn.init.zeros_(module.weight[module.padding_idx])
