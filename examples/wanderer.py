"""A recurrent indoor policy. From this folder: `gela train houses-demo --policy wanderer:Wanderer --out RUN`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from gela_agent import Decisions, Interface, Policy


@dataclass(frozen=True)
class Sizes:
    hidden: int = 64


class Wanderer(Policy):
    """A GRU remembers the walk, attends to the words, and picks the neighbour whose view matches them."""

    Config = Sizes

    def __init__(self, interface: Interface, config: Sizes) -> None:
        super().__init__(interface, config)
        self.words = nn.Embedding(interface.vocabulary_size, config.hidden)
        self.places = nn.Parameter(torch.randn(interface.max_tokens, config.hidden))
        self.views = nn.Linear(interface.feature_width + 3, config.hidden)
        self.memory = nn.GRUCell(config.hidden, config.hidden)
        self.critic = nn.Linear(config.hidden, 1)

    def step(self, observation: dict[str, np.ndarray], memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        assert self.features is not None
        panoramas, heading = self.features.panoramas(observation["panorama_row"]), observation["candidate_heading"]
        shown = np.take_along_axis(panoramas, observation["candidate_view"][..., None], axis=1)
        directions = np.stack([np.sin(heading), np.cos(heading), observation["candidate_distance"] > 0], axis=2)
        candidates = self.views(self.tensor(np.concatenate([shown, directions], axis=2)))

        start = torch.zeros(self.config.hidden, device=self.device)
        state = self.memory(candidates.mean(dim=1), torch.stack([start if each is None else each for each in memories]))
        ids = self.tensor(observation["instruction"])
        text = self.words(ids) + self.places
        read = nn.functional.scaled_dot_product_attention(state[:, None], text, text, (ids != 0)[:, None])

        logits = (candidates * read).mean(dim=2).masked_fill(self.tensor(observation["action_mask"] == 0), -torch.inf)
        return Decisions(logits, self.critic(state)[:, 0]), list(state)
