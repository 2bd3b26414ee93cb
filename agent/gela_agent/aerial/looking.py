"""Looking for what the pointer's words name, which lets a small network learn long flights from few of them.

Only a step or two of each leg depend on its landmark's name, which is too rare a lesson for cross-attention on a
CPU. So words are also matched with patches directly, and the match is taught on every forward move: what they name
is then usually straight ahead. That needs no labels beyond the teacher's actions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.pointer import Place, Pointer
from gela_agent.backbone.recurrence import Recurrence
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.encoders.frame_encoder import CELLS, Eyes

_KEY = 32
_LOOKS = 2  # a phrase may name two things, such as those that the drone passes between


class Bearings(NamedTuple):
    """What a drone remembers of its search."""

    place: Place = Place()
    recurrent: Tensor | None = None


class Looking(NamedTuple):
    cue: Tensor  # (states, hidden) the words that it is on, and where in the frame they have matched
    belief: Tensor  # the pointer's
    not_ahead: Tensor  # (states,) −log of the match's share that lies straight ahead
    bearings: list[Bearings]


class Looker(nn.Module):
    def __init__(self, hidden: int, eyes: Eyes) -> None:
        super().__init__()
        self.keys = nn.Sequential(nn.Linear(sum(eyes.widths), 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, _KEY))
        self.scene, self.norm = nn.Linear(CELLS * _KEY, hidden), nn.LayerNorm(hidden)
        self.queries = nn.Linear(hidden, _LOOKS * _KEY)
        self.words, self.found = nn.Linear(2 * hidden, hidden), nn.Linear(_LOOKS * (CELLS + _KEY), hidden)
        self.mixed = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, hidden), nn.ReLU())
        self.memory = Recurrence(hidden, hidden)
        self._grid = eyes.grid

    def forward(
        self,
        pointer: Pointer,
        text: Tokens,
        patches: Tensor,
        reckoned: Tensor,
        per_episode: np.ndarray,
        before: Sequence[Bearings],
    ) -> Looking:
        """`patches` is (states, 16, width), and `reckoned` (states, hidden) what the drone knows of its own moves."""
        keys = self.keys(patches)
        states = self.norm(reckoned + self.scene(keys.flatten(1)))
        pointing = pointer(text, states, per_episode, [each.place for each in before])
        scores = self.queries(pointing.here).view(len(keys), _LOOKS, _KEY) @ keys.mT
        matches = functional.pad(scores, (0, 1)).log_softmax(dim=2)[..., :CELLS]  # the rest is "out of sight"
        shares = matches.exp()
        found = self.found(torch.cat([CELLS**0.5 * shares, shares @ keys], dim=2).flatten(1))
        cue = self.words(torch.cat([pointing.here, pointing.following], dim=1)) + found
        mixed = self.mixed(cue + states)
        remembered, recurrent = self.memory(
            mixed, Packing(per_episode, cue.device), [each.recurrent for each in before]
        )
        middle = self._grid[1] // 2
        ahead = matches[:, 0].view(-1, *self._grid)[:, :, middle - 1 : middle + 1].logsumexp(dim=(1, 2))
        return Looking(
            cue + mixed + 2 * remembered, pointing.belief, -ahead, list(map(Bearings, pointing.places, recurrent))
        )
